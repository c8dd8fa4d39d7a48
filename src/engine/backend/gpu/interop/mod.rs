//! For apps that use wgpu themselves: their device, their encoder and their buffers.
//!
//! Nothing here submits or waits, apart from [`engine_on`] and loading, which test the device and place tables. Nothing
//! is read back, apart from what [`record_sample`] says of screening.
//!
//! Loading compiles and proves the kernels for one token and for [`Options::expected_batch`]. The first call in another
//! class of batch (2, 4, 8, 16, 32, more) compiles one more, as does the first mask, and cannot wait for its proof.
//! [`Workspace::sealed`] shows that calls have run. A recorded call has no fallback: on a lost device, or
//! with no memory for its scratch buffers, it returns an error and records nothing. In a browser, those errors go to
//! the device's own handler instead.
//!
//! ```
//! use bookend::interop::{self, Slice, Workspace, wgpu};
//!
//! fn record_step(
//!     vocab: &bookend::Vocabulary,
//!     workspace: &mut Workspace,
//!     encoder: &mut wgpu::CommandEncoder,
//!     activations: &wgpu::Buffer,
//!     logits: &wgpu::Buffer,
//! ) -> bookend::Result<()> {
//!     // The last step has been submitted, so its slots are free again.
//!     workspace.reset();
//!     interop::record_project(vocab, workspace, encoder, Slice::at(activations, 4096), 1, Slice::at(logits, 0))
//! }
//! ```

mod record;
mod scoring;
pub(super) mod screened;
mod slice;

use std::sync::atomic::Ordering;

use record::link;
pub use record::{record_embed, record_embed_ids, record_lookup, record_project, record_sample, row_cache_stats};
pub use scoring::{Scoring, record_scores};
pub use slice::Slice;
pub use wgpu;

use super::OpenGpu;
use crate::device::Device;
use crate::engine::{Engine, Options, Survey, Vocabulary};
use crate::error::{Result, ensure};
pub use crate::gpu::memory::RowCacheStats;
use crate::gpu::runtime::{self, Gpu};
use crate::gpu::{memory, open};

/// Opens a device as [`wgpu::Adapter::request_device`] does, and so that it can share a table that bookend has
/// compressed where that lies. On Vulkan that takes an extension that wgpu does not ask for; without it, the table
/// moves to memory that the driver allocates.
///
/// # Errors
/// As for wgpu's own function.
pub async fn request_device(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
) -> Result<(wgpu::Device, wgpu::Queue), wgpu::RequestDeviceError> {
    memory::api::request_device(adapter, descriptor).await
}

/// Makes an engine on the app's device, whatever device `options` names. The device needs WebGPU's default limits,
/// and is faster with `Features::SUBGROUP`. Its callbacks are left alone.
///
/// # Errors
/// If the device's limits are too low, or it fails.
pub async fn engine_on(device: &wgpu::Device, queue: &wgpu::Queue, options: Options) -> Result<Engine> {
    let gpu = open::adopt(device.clone(), queue.clone(), options.max_binding).await?;
    let mut engine = engine_around(gpu, options)?;
    engine.reasons.push("this is the app's own device".into());
    if !engine.options.spill_to.is_empty() {
        engine.open(&Survey::take(true).await, None).await?;
    }
    Ok(engine)
}

/// The same in a browser, which tells wgpu neither an adapter's name nor whether it is software.
#[cfg(all(feature = "web", target_family = "wasm"))]
pub(crate) async fn named_engine_on(
    (device, queue): (wgpu::Device, wgpu::Queue),
    name: String,
    is_software: bool,
    options: Options,
) -> Result<Engine> {
    let mut gpu = open::adopt(device, queue, options.max_binding).await?;
    gpu.info.name = name;
    gpu.info.kind = if is_software { crate::DeviceKind::Software } else { gpu.info.kind };
    gpu.info.subgroups = gpu.abilities.subgroups;
    engine_around(gpu, options)
}

fn engine_around(gpu: Gpu, options: Options) -> Result<Engine> {
    let mut engine = Engine::on_cpu(options.device(Device::Gpu))?;
    engine.options.records = true;
    engine.gpus.push(OpenGpu::around(gpu, &engine.options));
    Ok(engine)
}

/// The device and queue that an engine records on, which are those of its first GPU, or `None` on the CPU.
///
/// What the engine loads from then on goes to that GPU, even where [`Device::Auto`] would find the CPU faster.
pub fn device_of(engine: &Engine) -> Option<(wgpu::Device, wgpu::Queue)> {
    engine.has_lent_gpu.store(true, Ordering::Relaxed);
    engine.gpus.first().map(|open| (open.gpu.device.clone(), open.gpu.queue.clone()))
}

/// The parameters, scratch memory and status word of recorded calls. Each call takes slots of its own, so any number
/// can share an encoder or a submission.
pub struct Workspace {
    inner: runtime::Workspace,
    device: wgpu::Device,
}

impl Workspace {
    /// The bit of the status word that a gather or a log-probability sets for an id past the table's rows.
    pub const ID_OUT_OF_RANGE: u32 = 1;
    /// The bit that a draw or a scoring sets when a logit is NaN or plus infinity, or no token can be had.
    pub const NO_TOKEN: u32 = 2;
    /// The bits that hold the [seal](Workspace::seal). They stay zero unless the workspace is [sealed](Workspace::sealed).
    pub const SEAL_BITS: u32 = runtime::SEAL_BITS;

    /// Makes a workspace for the device of a vocabulary. It serves every vocabulary on that device.
    ///
    /// If [`Device::Auto`] has left a vocabulary's rows on the host, its first use here loads them on to the GPU.
    ///
    /// # Errors
    /// If the vocabulary is not on a GPU.
    pub fn new(vocab: &Vocabulary) -> Result<Self> {
        let gpu = &link(vocab)?.gpu;
        Ok(Workspace { inner: gpu.checked_now(|| runtime::Workspace::new(gpu, false))?, device: gpu.device.clone() })
    }

    /// Makes each call end by writing a fresh number to the status word, beside its flags.
    ///
    /// Some drivers report work that has failed as done, and buffers then hold what they held before. An app that reads
    /// the status word back with its results can tell, by `status & Workspace::SEAL_BITS == workspace.seal()`.
    #[must_use]
    pub fn sealed(mut self) -> Self {
        self.inner.seals = true;
        self
    }

    /// The number that the latest recorded call writes, in its place in the status word. It is zero before the first.
    pub fn seal(&self) -> u32 {
        self.inner.seal()
    }

    /// Frees the slots for new calls. Everything recorded with them must have been submitted, but need not be done.
    /// Without this, the workspace grows by about a kilobyte a call.
    pub fn reset(&mut self) {
        self.inner.reset();
    }

    /// A buffer of one `u32`, in which calls set flags. The app may copy it, bind it or clear it; bookend never
    /// clears it.
    pub fn status(&self) -> &wgpu::Buffer {
        self.inner.status()
    }

    /// Frees its buffers now. No call may follow.
    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub(crate) fn destroy(&self) {
        self.inner.destroy();
    }

    fn serving<'a>(&self, vocab: &'a Vocabulary) -> Result<&'a Gpu> {
        let gpu = &link(vocab)?.gpu;
        ensure!(gpu.device == self.device, Input, "the workspace was made for another device");
        Ok(gpu)
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workspace").finish_non_exhaustive()
    }
}
