//! Timing dispatches by the GPU's own clock.

use wgpu::BufferUsages;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Dispatch, Place, encode, whole};
use super::gather::{Destination, GpuEmbedding};
use super::project::GpuHead;
use super::resident::Resident;
use super::sample::{Answers, result_stride};
use super::shader::{READ_LOADS, Shader, THREADS};
use super::workspace::Workspace;
use crate::error::Result;
use crate::lookup::Grid;
use crate::sample::{Allowed, Request};

/// Gives the milliseconds that kernels take, with no upload, submission or readback in them.
pub(crate) struct Timer<'a> {
    gpu: &'a Gpu,
    stamps: wgpu::QuerySet,
    resolved: wgpu::Buffer,
    readback: wgpu::Buffer,
}

const STAMP_BYTES: u64 = 16;

impl<'a> Timer<'a> {
    /// `None` if the device has no timestamps.
    pub fn new(gpu: &'a Gpu) -> Option<Self> {
        let descriptor = wgpu::QuerySetDescriptor { label: Some("timer"), ty: wgpu::QueryType::Timestamp, count: 2 };
        gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY).then(|| Timer {
            gpu,
            stamps: gpu.device.create_query_set(&descriptor),
            resolved: gpu.buffer("timestamps", STAMP_BYTES, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            readback: gpu.readback(STAMP_BYTES),
        })
    }

    pub async fn gather(&self, embedding: &GpuEmbedding, ids: &[u32], grid: Grid) -> Result<f64> {
        let values = grid.tokens * grid.width;
        self.call(bytemuck::cast_slice(ids), values, |workspace, input, output| {
            embedding.dispatches(self.gpu, workspace, input, Destination { place: output, grid })
        })
        .await
    }

    pub async fn project(&self, head: &GpuHead, hidden: &[f32]) -> Result<f64> {
        let width = head.table.layout.width;
        let mut total = 0.0;
        for (tokens, rows) in head.submissions(self.gpu, hidden.len() / width) {
            let input = bytemuck::cast_slice(&hidden[tokens.start * width..tokens.end * width]);
            let dispatches = |workspace: &mut Workspace, input: Place<'_>, output: Place<'_>| {
                head.dispatches(self.gpu, workspace, input.into(), tokens.len(), (rows.clone(), None), output)
            };
            total += self.call(input, tokens.len() * rows.len(), dispatches).await?;
        }
        Ok(total)
    }

    /// Draws with no mask.
    pub async fn sample<'b>(
        &self,
        head: &GpuHead,
        ids: std::ops::Range<usize>,
        mut hidden: &[f32],
        slabs: std::slice::Chunks<'b, Request<'b>>,
    ) -> Result<f64> {
        let mut total = 0.0;
        for requests in slabs {
            let states = hidden.split_off(..requests.len() * head.table.layout.width).unwrap_or_default();
            let allowed = Allowed::new(ids.clone(), requests);
            let dispatches = |workspace: &mut Workspace, input: Place<'_>, output: Place<'_>| {
                head.sample_dispatches(
                    self.gpu,
                    workspace,
                    input.into(),
                    (&allowed, requests),
                    Answers::Results(output),
                )
            };
            let values = requests.len() * result_stride(allowed.count, requests);
            total += self.call(bytemuck::cast_slice(states), values, dispatches).await?;
        }
        Ok(total)
    }

    /// A shader that only reads the table.
    pub async fn read(&self, table: &Resident) -> Result<f64> {
        self.call(&[0; 4], 1, |_, _, output| {
            let dispatch = |piece: &super::resident::Piece| {
                let workgroups = (piece.binding.size as usize).div_ceil(THREADS * READ_LOADS * 16);
                debug_assert!(workgroups <= MAX_WORKGROUPS);
                self.gpu.dispatch(
                    Shader::Read,
                    [(0, piece.binding.clone()), (3, whole(output.buffer))],
                    [workgroups, 1],
                )
            };
            table.pieces.iter().map(dispatch).collect()
        })
        .await
    }

    async fn call(
        &self,
        input: &[u8],
        values: usize,
        dispatches: impl FnOnce(&mut Workspace, Place<'_>, Place<'_>) -> Vec<Dispatch>,
    ) -> Result<f64> {
        let gpu = self.gpu;
        let submit = || {
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_DST;
            let (source, output) =
                (gpu.buffer("input", input.len() as u64, usage), gpu.buffer("output", values as u64 * 4, usage));
            gpu.queue.write_buffer(&source, 0, input);
            let dispatches = dispatches(&mut Workspace::new(gpu), Place::start(&source), Place::start(&output));
            let mut encoder = gpu.encoder();
            // Otherwise wgpu would clear the new buffer at a time of its own choosing.
            encoder.clear_buffer(&output, 0, None);
            let writes = wgpu::ComputePassTimestampWrites {
                query_set: &self.stamps,
                beginning_of_pass_write_index: Some(0),
                end_of_pass_write_index: Some(1),
            };
            encode(&mut encoder, &dispatches, Some(writes));
            encoder.resolve_query_set(&self.stamps, 0..2, &self.resolved, 0);
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readback, 0, STAMP_BYTES);
            gpu.queue.submit([encoder.finish()])
        };
        let submission = gpu.checked(submit).await?;
        let [start, end] =
            gpu.read(&self.readback, STAMP_BYTES, submission, bytemuck::pod_read_unaligned::<[u64; 2]>).await?;
        Ok(end.saturating_sub(start) as f64 * f64::from(gpu.queue.get_timestamp_period()) / 1e6)
    }
}
