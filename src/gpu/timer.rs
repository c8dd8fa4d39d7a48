//! Timing dispatches by the GPU's own clock, or by the host's where there is none.

use web_time::Instant;
use wgpu::BufferUsages;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Dispatch, Place, encode, whole};
use super::gather::{Destination, GpuEmbedding};
use super::project::GpuHead;
use super::resident::Resident;
use super::sample::{Answers, result_stride};
use super::shader::{ARITHMETIC_TURNS, READ_LOADS, Shader, THREADS};
use super::workspace::Workspace;
use crate::error::Result;
use crate::lookup::Grid;
use crate::sample::{Allowed, Request};

/// Gives the milliseconds that kernels take. With timestamps, no upload, submission or readback is in them.
pub(crate) struct Timer<'a> {
    gpu: &'a Gpu,
    stamps: Option<wgpu::QuerySet>,
    resolved: wgpu::Buffer,
    readback: wgpu::Buffer,
}

const STAMP_BYTES: u64 = 16;

impl Drop for Timer<'_> {
    /// A browser has few query sets, and frees them late.
    fn drop(&mut self) {
        self.stamps.iter().for_each(wgpu::QuerySet::destroy);
    }
}

impl<'a> Timer<'a> {
    /// The flops of one workgroup of [`Timer::arithmetic`].
    pub const WORKGROUP_FLOPS: f64 = (THREADS * ARITHMETIC_TURNS * 128) as f64;

    pub async fn new(gpu: &'a Gpu) -> Result<Self> {
        let descriptor = wgpu::QuerySetDescriptor { label: Some("timer"), ty: wgpu::QueryType::Timestamp, count: 2 };
        let has_stamps = gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        gpu.checked(|| Timer {
            gpu,
            stamps: has_stamps.then(|| gpu.device.create_query_set(&descriptor)),
            resolved: gpu.buffer("timestamps", STAMP_BYTES, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            readback: gpu.readback(STAMP_BYTES),
        })
        .await
    }

    pub fn has_stamps(&self) -> bool {
        self.stamps.is_some()
    }

    /// A shader that only multiplies and adds.
    pub async fn arithmetic(&self, workgroups: usize) -> Result<f64> {
        let dispatch =
            |output: Place<'_>| self.gpu.dispatch(Shader::Arithmetic, [(3, whole(output.buffer))], [workgroups, 1]);
        self.call(&[0; 4], 1, |_, _, output| vec![dispatch(output)]).await
    }

    /// Reads of a table's first piece, each of which waits for the one before.
    pub async fn chase(&self, table: &Resident, reads: u32, seed: u32) -> Result<f64> {
        self.call(bytemuck::cast_slice(&[reads, seed]), 1, |_, input, output| {
            vec![table.chase(self.gpu, input, output)]
        })
        .await
    }

    /// A host call whose one dispatch does nothing, by the host's clock.
    pub async fn round_trip(&self, table: &Resident) -> Result<f64> {
        let start = Instant::now();
        self.gpu.round_trip(&[0; 8], 1, |_, input, output| vec![table.chase(self.gpu, input, output)], |_| ()).await?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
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

    /// A shader that only reads the table, this many times over.
    pub async fn read(&self, table: &Resident, passes: usize) -> Result<f64> {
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
            (0..passes).flat_map(|_| &table.pieces).map(dispatch).collect()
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
            let usage = BufferUsages::STORAGE | BufferUsages::COPY_DST | BufferUsages::COPY_SRC;
            let (source, output) =
                (gpu.buffer("input", input.len() as u64, usage), gpu.buffer("output", values as u64 * 4, usage));
            gpu.queue.write_buffer(&source, 0, input);
            let dispatches = dispatches(&mut Workspace::new(gpu), Place::start(&source), Place::start(&output));
            let mut encoder = gpu.encoder();
            // Otherwise wgpu would clear the new buffer at a time of its own choosing.
            encoder.clear_buffer(&output, 0, None);
            let writes = self.stamps.as_ref().map(|query_set| wgpu::ComputePassTimestampWrites {
                query_set,
                beginning_of_pass_write_index: Some(0),
                end_of_pass_write_index: Some(1),
            });
            encode(&mut encoder, &dispatches, writes);
            match &self.stamps {
                Some(stamps) => {
                    encoder.resolve_query_set(stamps, 0..2, &self.resolved, 0);
                    encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readback, 0, STAMP_BYTES);
                }
                None => encoder.copy_buffer_to_buffer(&output, 0, &self.readback, 0, 4),
            }
            (Instant::now(), gpu.submit_to_read(encoder, self.readback.clone(), STAMP_BYTES), output)
        };
        let (submitted, reading, output) = gpu.checked(submit).await?;
        let [start, end] = gpu.read(reading, bytemuck::pod_read_unaligned::<[u64; 2]>).await?;
        let waited = submitted.elapsed().as_secs_f64() * 1e3;
        output.destroy();
        let stamped = end.saturating_sub(start) as f64 * f64::from(gpu.queue.get_timestamp_period()) / 1e6;
        Ok(if self.has_stamps() { stamped } else { waited })
    }
}

impl Resident {
    fn chase(&self, gpu: &Gpu, request: Place<'_>, output: Place<'_>) -> Dispatch {
        let bindings = [(0, self.pieces[0].binding.clone()), (2, request.window(0, 2).0), (3, output.window(0, 1).0)];
        gpu.dispatch(Shader::Chase, bindings, [1, 1])
    }
}
