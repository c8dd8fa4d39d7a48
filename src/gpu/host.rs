//! Calls from host memory to host memory, as submissions of bounded size and time.

use std::ops::Range;
use std::sync::PoisonError;

use wgpu::BufferUsages;

use super::device::Gpu;
use super::dispatch::{Dispatch, Place, encode};
use super::gather::{Destination, GpuEmbedding};
use super::project::GpuHead;
use super::sample::{Answers, read_results, result_stride};
use super::workspace::{Growing, Workspace};
use crate::error::Result;
use crate::lookup::{Bags, Grid, cut};
use crate::sample::{Allowed, Found, Request};

/// The most results of one submission: 32 MiB.
const OUTPUT_VALUES: usize = 8 << 20;
const READBACK: BufferUsages = BufferUsages::MAP_READ.union(BufferUsages::COPY_DST);

/// The buffers of one host call. They are kept for the next, so a steady loop creates none.
pub(super) struct Transfer {
    workspace: Workspace,
    input: Growing,
    output: Growing,
    readback: Growing,
}

impl Gpu {
    pub(super) fn readback(&self, size: u64) -> wgpu::Buffer {
        self.buffer("readback", size, READBACK)
    }

    #[cfg(test)]
    pub fn has_made_a_trip(&self) -> bool {
        !self.idle.lock().unwrap().is_empty()
    }

    /// Uploads `input`, runs the dispatches from it to `values` results, and hands those to `take`.
    pub(super) async fn round_trip<T>(
        &self,
        input: &[u8],
        values: usize,
        dispatches: impl FnOnce(&mut Workspace, Place<'_>, Place<'_>) -> Vec<Dispatch>,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Result<T> {
        let size = values as u64 * 4;
        let submit = || {
            let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
            let mut transfer = idle.unwrap_or_else(|| Transfer {
                workspace: Workspace::new(self),
                input: Growing::new("input", BufferUsages::STORAGE | BufferUsages::COPY_DST),
                output: Growing::new("output", BufferUsages::STORAGE | BufferUsages::COPY_SRC),
                readback: Growing::new("readback", READBACK),
            });
            let source = transfer.input.at_least(self, input.len() as u64);
            let (output, readback) = (transfer.output.at_least(self, size), transfer.readback.at_least(self, size));
            if !input.is_empty() {
                self.queue.write_buffer(&source, 0, input);
            }
            transfer.workspace.reset();
            let mut encoder = self.encoder();
            encode(
                &mut encoder,
                &dispatches(&mut transfer.workspace, Place::start(&source), Place::start(&output)),
                None,
            );
            encoder.copy_buffer_to_buffer(&output, 0, &readback, 0, size);
            (transfer, self.submit_to_read(encoder, readback, size))
        };
        let (transfer, reading) = self.checked(submit).await?;
        let taken = self.read(reading, take).await?;
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push(transfer);
        Ok(taken)
    }
}

impl GpuEmbedding {
    /// `out` is the bytes of the array that `grid` describes.
    pub async fn gather(&self, gpu: &Gpu, bags: Bags<'_>, grid: Grid, out: &mut [u8]) -> Result<()> {
        let size = grid.value_bytes();
        if !self.can_gather(bags) {
            gpu.check_stages(bags, grid.width)?;
        }
        for tokens in cut(0..grid.tokens, OUTPUT_VALUES / (grid.width * bags.ways)) {
            let (bags, ours) = (bags.part(tokens.clone()), grid.part(tokens.clone()));
            let packed = Grid::packed(grid.channel_first, grid.format, tokens.len(), grid.width);
            let dispatches = |workspace: &mut Workspace, _: Place<'_>, place: Place<'_>| {
                self.of_host_ids(gpu, workspace, bags, Destination { place, grid: packed })
            };
            let scatter = |bytes: &[u8]| {
                for line in 0..ours.lines()[0] {
                    let [to, from] =
                        [ours, packed].map(|grid| grid.line(line).start * size..grid.line(line).end * size);
                    out[to].copy_from_slice(&bytes[from]);
                }
            };
            gpu.round_trip(&[], (tokens.len() * grid.width * size).div_ceil(4), dispatches, scatter).await?;
        }
        Ok(())
    }
}

impl GpuHead {
    /// The tokens and rows of each submission.
    pub fn submissions(&self, gpu: &Gpu, batch: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        cut(0..batch, self.slab_tokens(gpu)).flat_map(move |tokens| {
            let most_rows = self.rows_in_time(gpu, tokens.len()).min(OUTPUT_VALUES / tokens.len());
            cut(0..self.table.layout.rows, most_rows).map(move |rows| (tokens.clone(), rows))
        })
    }

    /// Answers each slab of requests, for its states, among `ids`. Returns the number of rows read.
    pub async fn sample<'a>(
        &self,
        gpu: &Gpu,
        ids: Range<usize>,
        mut hidden: &[f32],
        slabs: std::slice::Chunks<'a, Request<'a>>,
        found: &mut Vec<Found>,
    ) -> Result<u64> {
        let mut rows_read = 0;
        for requests in slabs {
            let states = hidden.split_off(..requests.len() * self.table.layout.width).unwrap_or_default();
            let allowed = Allowed::new(ids.clone(), requests);
            if allowed.count == 0 {
                found.extend(requests.iter().map(|_| Found::default()));
                continue;
            }
            let stride = result_stride(allowed.count, requests);
            gpu.round_trip(
                bytemuck::cast_slice(states),
                requests.len() * stride,
                |workspace, input, output| {
                    self.sample_dispatches(gpu, workspace, input.into(), (&allowed, requests), Answers::Results(output))
                },
                |bytes| found.extend(read_results(bytes, stride)),
            )
            .await?;
            rows_read += allowed.count as u64;
        }
        Ok(rows_read)
    }

    /// Writes `logits[token][row]`.
    pub async fn project(&self, gpu: &Gpu, hidden: &[f32], logits: &mut [&mut [f32]]) -> Result<()> {
        let layout = self.table.layout;
        for (tokens, rows) in self.submissions(gpu, hidden.len() / layout.width) {
            let scatter = |bytes: &[u8]| {
                for (token, bytes) in tokens.clone().zip(bytes.chunks_exact(rows.len() * 4)) {
                    bytemuck::cast_slice_mut(&mut logits[token][rows.clone()]).copy_from_slice(bytes);
                }
            };
            gpu.round_trip(
                bytemuck::cast_slice(&hidden[tokens.start * layout.width..tokens.end * layout.width]),
                tokens.len() * rows.len(),
                |workspace, input, output| {
                    self.dispatches(gpu, workspace, input.into(), tokens.len(), (rows.clone(), None), output)
                },
                scatter,
            )
            .await?;
        }
        Ok(())
    }
}
