//! Logits and tokens from a head on a GPU.

use std::ops::Range;
use std::sync::Arc;

use super::OUTPUT_VALUES;
use crate::error::Result;
use crate::gpu::memory::{Piece, Resident};
use crate::gpu::ops::answers::Answers;
use crate::gpu::ops::kernel::Kernels;
use crate::gpu::ops::project::{GpuHead, Taken};
use crate::gpu::ops::selection::read_results;
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{Gpu, Recording};
use crate::sample::{Allowed, Found, Request};
use crate::table::Head;
use kernels::ranges::cut;

/// The share of a projection that one round trip does.
pub(crate) struct Submission {
    pub tokens: Range<usize>,
    pub rows: Range<usize>,
}

impl GpuHead {
    /// Sends the head's bias after its rows.
    pub async fn new(gpu: &Gpu, head: &Head, table: Arc<Resident>, kernels: Kernels) -> Result<Self> {
        let bias_of = |Piece { rows, .. }: &Piece| {
            Some(gpu.filled(&format!("bias of rows {rows:?}"), bytemuck::cast_slice(&head.bias()?[rows.clone()])))
        };
        let bias = gpu.checked(|| table.pieces.iter().filter_map(bias_of).collect()).await?;
        Ok(GpuHead { profile: gpu.profile(), table, bias, scale: head.scale(), soft_cap: head.soft_cap(), kernels })
    }

    pub fn submissions(&self, batch: usize) -> impl Iterator<Item = Submission> {
        cut(0..batch, self.slab_tokens()).flat_map(move |tokens| {
            let most_rows = self.rows_in_time(tokens.len()).min(OUTPUT_VALUES / tokens.len());
            cut(0..self.table.layout.rows, most_rows).map(move |rows| Submission { tokens: tokens.clone(), rows })
        })
    }

    /// Its output is the logits of a submission, as `[token][row]`.
    pub fn logits_recording(&self, hidden: &[f32], Submission { tokens, rows }: &Submission) -> Recording {
        let mut recording = self.recording("project");
        let hidden = Hidden::sent(&mut recording, &hidden[tokens.start * self.width()..tokens.end * self.width()]);
        let logits = recording.output(tokens.len() * rows.len());
        self.record_logits(&mut recording, &hidden, tokens.len(), &Taken::rows(rows.clone()), &logits);
        recording
    }

    /// Writes `logits[token][row]`.
    pub async fn project(&self, gpu: &Gpu, hidden: &[f32], logits: &mut [&mut [f32]]) -> Result<()> {
        for submission in self.submissions(hidden.len() / self.width()) {
            let Submission { tokens, rows } = &submission;
            let scatter = |bytes: &[u8]| {
                for (token, bytes) in tokens.clone().zip(bytes.chunks_exact(rows.len() * 4)) {
                    bytemuck::cast_slice_mut(&mut logits[token][rows.clone()]).copy_from_slice(bytes);
                }
            };
            gpu.round_trip(self.logits_recording(hidden, &submission), scatter).await?;
        }
        Ok(())
    }

    /// Its output is the results of a full scan. The arguments are as for [`GpuHead::record_scan`].
    pub fn scan_recording(&self, states: &[f32], allowed: &Allowed, requests: &[Request<'_>]) -> Recording {
        let mut recording = self.recording("sample");
        let hidden = Hidden::sent(&mut recording, states);
        self.record_scan(&mut recording, &hidden, allowed, requests, &Answers::Results);
        recording
    }

    pub async fn scan(
        &self,
        gpu: &Gpu,
        states: &[f32],
        allowed: &Allowed,
        requests: &[Request<'_>],
    ) -> Result<Vec<Found>> {
        let read = |bytes: &[u8]| read_results(bytes, requests).into_iter().map(|picked| picked.found).collect();
        gpu.round_trip(self.scan_recording(states, allowed, requests), read).await
    }
}
