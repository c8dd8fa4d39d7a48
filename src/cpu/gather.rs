//! A gather, its backward pass and an optimiser's step, shared among the threads.

use kernels::GROUP;
use kernels::gather::{Source, gather};
use kernels::ranges::take;

use super::device::Cpu;
use crate::lookup::{Bags, Grid, Step, Terms};
use crate::threads::Grain;

/// Weights in the smallest task, about 20 microseconds. It is more than half of the widest row, so a single token
/// wakes no thread.
const TASK_WEIGHTS: usize = 1 << 16;

/// For items of this many weights, of which a task takes a multiple of `step`.
fn grain(weights: usize, step: usize) -> Grain {
    let least = TASK_WEIGHTS.div_ceil(weights.max(1)).next_multiple_of(step);
    Grain { least, most: 16 * least }
}

impl Cpu {
    /// Writes each token's vector to its place in `out`, which is the bytes of the array that `grid` describes.
    pub fn gather(&self, source: Source<'_>, bags: Bags<'_>, grid: Grid, out: &mut [u8]) {
        if grid.tokens == 0 {
            return;
        }
        let [lines, each] = grid.lines();
        let size = grid.value_bytes();
        let mut rest = &mut out[grid.offset * size..grid.line(lines - 1).end * size];
        let claim = |lines: usize| {
            let bytes = lines.saturating_mul(grid.stride).saturating_mul(size).min(rest.len());
            take(&mut rest, bytes)
        };
        let work = |lines, out| gather(self.isa, source, bags, grid, lines, out);
        self.threads.share(lines, grain(each, source.line_step(grid)), claim, work);
    }

    /// Adds each term to its row of `sums`. Threads share the columns, and each goes through the tokens in order, so the
    /// sums are those of the plain loop.
    pub fn add_terms(&self, terms: Terms<'_>, sums: &mut [&mut [f32]]) {
        let mut rest = Vec::from_iter(sums.iter_mut().map(|row| &mut **row));
        let claim = |len| Vec::from_iter(rest.iter_mut().map(|rest| take(rest, len)));
        self.threads.share(terms.grid.width, grain(terms.slots.len(), 2 * GROUP), claim, |columns, mut sums| {
            terms.add_to(self.isa, columns, &mut sums);
        });
    }

    /// Each of `rows` is its weights and, for Adam, its two moments one after the other.
    pub fn update(&self, step: Step, mut rows: &mut [[&mut [f32]; 2]], gradients: &[f32], width: usize) {
        let count = rows.len();
        let claim = |len| take(&mut rows, len);
        self.threads.share(count, grain(width, 1), claim, |range, rows| {
            let gradients = gradients[range.start * width..].chunks_exact(width);
            for ([weights, moments], gradient) in rows.iter_mut().zip(gradients) {
                step.apply(self.isa, weights, moments, gradient);
            }
        });
    }
}
