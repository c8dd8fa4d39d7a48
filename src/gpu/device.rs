//! An open device, and waiting on it without a panic.

use std::sync::{Mutex, OnceLock};

use futures_channel::oneshot;

use super::adapter::describe;
use super::host::Transfer;
use super::pipelines::Pipelines;
use super::quirks::Quirks;
use super::tuning::Abilities;
use super::winners::Winner;
use super::{import, matrices};
use crate::device::DeviceInfo;
use crate::error::{Error, Result, ensure, error};

/// Shaders address a binding with 32 bits, and some drivers take offsets as signed.
const LARGEST_BINDING: u64 = 1 << 30;
const SMALLEST_BINDING: u64 = 1 << 10;
/// Every binding of a caller's buffer starts on a multiple of this: the largest alignment that a device may ask for.
pub(crate) const BINDING_ALIGNMENT: u64 = 256;
/// The most workgroups along one dimension of a dispatch, on every device.
pub(super) const MAX_WORKGROUPS: usize = 65_535;

pub(crate) struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: DeviceInfo,
    /// The most bytes in a binding. A multiple of [`BINDING_ALIGNMENT`].
    pub max_binding: u64,
    pub abilities: Abilities,
    /// The kernels that tuning found fastest.
    pub winners: Vec<Winner>,
    pub quirks: Quirks,
    pub(super) import_alignment: Option<usize>,
    /// Set once the device is known to be lost.
    pub lost: OnceLock<Error>,
    pub(super) pipelines: Pipelines,
    /// Buffers of finished host calls, for the next ones.
    pub(super) idle: Mutex<Vec<Transfer>>,
}

/// Bytes on their way back from a submission.
pub(crate) struct Reading {
    buffer: wgpu::Buffer,
    len: u64,
    submission: Option<wgpu::SubmissionIndex>,
    mapped: oneshot::Receiver<bool>,
}

impl Gpu {
    /// Opens a device of our own with the optional features and the large bindings that the adapter has.
    pub async fn open(adapter: &wgpu::Adapter, max_binding: Option<u64>, with_matrices: bool) -> Result<Gpu> {
        let mut descriptor = wgpu::DeviceDescriptor {
            label: Some("bookend"),
            required_features: adapter.features() & (wgpu::Features::SUBGROUP | wgpu::Features::TIMESTAMP_QUERY),
            required_limits: adapter.limits(),
            // Tables get allocations of their own, and large blocks for the rest would only be wasted.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let matrices = with_matrices.then(|| matrices::request(adapter, &mut descriptor)).flatten();
        let opened = import::request_device(adapter, &descriptor).await;
        let (device, queue) =
            opened.map_err(|cause| error!(Device, "could not open {}: {cause}", adapter.get_info().name))?;
        let mut gpu = Gpu::adopt(device, queue, max_binding).await?;
        gpu.abilities.matrices = matrices;
        Ok(gpu)
    }

    /// Uses a device as it is, and leaves its callbacks alone.
    pub async fn adopt(device: wgpu::Device, queue: wgpu::Queue, max_binding: Option<u64>) -> Result<Gpu> {
        let memory = import::device_memory(&device);
        let info = describe(&device.adapter_info(), &device.limits(), device.features(), memory);
        check_limits(&device.limits()).map_err(|error| error.within(&info.name))?;
        let max_binding = [info.max_binding, max_binding].into_iter().flatten().fold(LARGEST_BINDING, u64::min);
        ensure!(
            max_binding >= SMALLEST_BINDING,
            Input,
            "a binding limit of {max_binding} bytes is below the least, {SMALLEST_BINDING}"
        );
        let mut gpu = Gpu {
            device,
            queue,
            info,
            max_binding: max_binding - max_binding % BINDING_ALIGNMENT,
            abilities: Abilities::BASELINE,
            winners: Vec::new(),
            quirks: Quirks::default(),
            import_alignment: memory.import_alignment,
            lost: OnceLock::new(),
            pipelines: Pipelines::default(),
            idle: Mutex::default(),
        };
        gpu.abilities = gpu.try_abilities().await?;
        Ok(gpu)
    }

    pub fn buffer(&self, label: &str, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: Some(label),
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    /// A storage buffer whose write is queued.
    pub(super) fn filled(&self, label: &str, bytes: &[u8]) -> wgpu::Buffer {
        let buffer = self.buffer(label, bytes.len() as u64, wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST);
        self.queue.write_buffer(&buffer, 0, bytes);
        buffer
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&wgpu::CommandEncoderDescriptor { label: Some("bookend") })
    }

    /// Runs `calls`, and returns wgpu's errors from them, which would otherwise go to the device's handler and panic.
    pub async fn checked<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        let (value, outcomes) = {
            let filters = [wgpu::ErrorFilter::Validation, wgpu::ErrorFilter::Internal, wgpu::ErrorFilter::OutOfMemory];
            let [outer, middle, inner] = filters.map(|filter| self.device.push_error_scope(filter));
            // Lack of memory comes first, as it causes validation errors in the calls after it.
            (calls(), [inner.pop(), middle.pop(), outer.pop()])
        };
        for outcome in outcomes {
            match outcome.await {
                Some(wgpu::Error::OutOfMemory { .. }) => return Err(Error::out_of_memory(&self.info.name)),
                Some(other) => return Err(self.fault(other)),
                None => {}
            }
        }
        Ok(value)
    }

    /// [`Gpu::checked`] for a caller that cannot wait. Natively, errors are known at once. In a browser they come late,
    /// and go to the device's handler.
    pub fn checked_now<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        #[cfg(not(target_family = "wasm"))]
        return pollster::block_on(self.checked(calls));
        #[cfg(target_family = "wasm")]
        Ok(calls())
    }

    /// Starts the queued writes, and does not wait.
    pub fn start_writes(&self) -> Result<()> {
        let submission = self.checked_now(|| self.queue.submit([]))?;
        if submission.is_none() && !cfg!(target_family = "wasm") { Err(self.lose()) } else { Ok(()) }
    }

    /// Submits an encoder that fills the first `len` bytes of a mappable buffer, and asks for them. In a browser, any
    /// wait between the two would cost a trip to the GPU's process.
    pub fn submit_to_read(&self, encoder: wgpu::CommandEncoder, buffer: wgpu::Buffer, len: u64) -> Reading {
        let ((sender, mapped), submission) = (oneshot::channel(), self.queue.submit([encoder.finish()]));
        buffer.map_async(wgpu::MapMode::Read, ..len, |outcome| _ = sender.send(outcome.is_ok()));
        Reading { buffer, len, submission, mapped }
    }

    /// Waits for those bytes, and hands them to `take`.
    pub async fn read<T>(&self, reading: Reading, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let Reading { buffer, len, submission, mapped } = reading;
        self.wait(submission)?;
        if mapped.await != Ok(true) {
            return Err(self.lose());
        }
        let value = take(&buffer.get_mapped_range(..len).map_err(|cause| self.fault(cause))?);
        self.checked_now(|| buffer.unmap())?;
        Ok(value)
    }

    /// Submits the queued writes and waits for them, which frees their staging memory.
    pub async fn flush(&self) -> Result<()> {
        let (sender, done) = oneshot::channel();
        let submission = self.checked(|| self.queue.submit([])).await?;
        self.queue.on_submitted_work_done(|| _ = sender.send(()));
        self.wait(submission)?;
        done.await.map_err(|_| self.lose())
    }

    /// Natively, blocks until a submission is done. A browser calls back by itself.
    fn wait(&self, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
        if cfg!(target_family = "wasm") {
            return Ok(());
        }
        if submission.is_none() {
            return Err(self.lose());
        }
        let poll = || self.device.poll(wgpu::PollType::Wait { submission_index: submission, timeout: None });
        // wgpu 31 panics when the driver reports a lost device during the wait.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(poll));
        outcome.map_err(|_| self.lose())?.map(drop).map_err(|cause| self.fault(cause))
    }

    /// Notes that the device is lost, for every vocabulary on it.
    pub(super) fn lose(&self) -> Error {
        self.lost.get_or_init(|| self.fault("the device was lost")).clone()
    }

    fn fault(&self, cause: impl std::fmt::Display) -> Error {
        error!(Device, "{}: {cause}", self.info.name)
    }
}

/// The shaders need WebGPU's default limits, in these respects.
fn check_limits(limits: &wgpu::Limits) -> Result<()> {
    let needs = [
        ("storage buffers in a shader", limits.max_storage_buffers_per_shader_stage, 8),
        ("bytes of workgroup memory", limits.max_compute_workgroup_storage_size, 16 << 10),
        ("threads in a workgroup", limits.max_compute_invocations_per_workgroup, 256),
        ("threads along a workgroup", limits.max_compute_workgroup_size_x, 256),
        ("workgroups along a dispatch", limits.max_compute_workgroups_per_dimension, MAX_WORKGROUPS as u32),
    ];
    for (what, found, needed) in needs {
        ensure!(found >= needed, Device, "the device allows {found} {what}, and bookend needs {needed}");
    }
    Ok(())
}
