//! The exact token for the cost of a fast scan. A kernel that rounds a state moves each product by at most the row's
//! norm times the norm of the rounding, so its logits bound the exact ones closely, and few rows need scoring again.

use std::ops::Range;

use web_time::Instant;

use super::Cpu;
use super::sample::adjust;
use super::scratch::at_least;
use super::sift::{Bounded, Bounds, Sift, Sifted};
use crate::memory;
use crate::sample::{EXACT_COST, Scores};
use crate::screen::{BLOCK, NORMS, ROUNDING, length};
use crate::simd::{Simd, vectorised, with_simd};
use crate::table::{Head, Table};
use crate::threads::{Grain, take};

/// Covers the rounding of the bias and the soft-cap, as a share of a logit.
pub(super) const FINISHING: f32 = 2e-6;
/// Weights in a task of finding norms.
const TASK_WEIGHTS: usize = 1 << 19;
/// One row in this many may be scored again before the exact scan costs less, and before a caller that does not need
/// exact tokens would be better off without them.
const BUDGETS: [usize; 2] = [3, 128];

/// How far a state's logits may be from the exact ones.
#[derive(Clone, Copy)]
struct Margin {
    /// For each unit of a row's norm.
    each: f32,
}

impl Margin {
    /// `error` is the norm of what rounding changed in the state.
    fn new<S: Simd>(s: S, head: &Head, state: &[f32], error: f32) -> Self {
        let norm = length(s, state);
        Margin { each: if NORMS.contains(&norm) { head.scale().abs() * (error + ROUNDING * norm) } else { f32::NAN } }
    }

    /// A lower and an upper bound. A soft-cap only brings logits closer.
    #[inline(always)]
    fn around(self, logit: f32, norm: f32) -> [f32; 2] {
        let margin = self.each * if norm < NORMS.end { norm.max(NORMS.start) } else { f32::NAN };
        let (lower, upper) = (logit - margin, logit + margin);
        let bounds = [lower * (1.0 - FINISHING.copysign(lower)), upper * (1.0 + FINISHING.copysign(upper))];
        if upper < f32::INFINITY { bounds } else { [f32::NEG_INFINITY, f32::INFINITY] }
    }
}

impl Sift<'_> {
    /// Lower and upper bounds on one state's scores of some ids.
    pub(super) fn narrow(&self, cpu: &Cpu, state: usize, ids: &[u32]) -> [Vec<f32>; 2] {
        let (width, first_id) = (self.head.table().width(), self.head.ids().start);
        let (hidden, mut lower) = (&self.hidden[state * width..][..width], memory::filled(0.0, ids.len()));
        let errors = cpu.project_rows((self.head, Some(ids)), hidden, &mut [&mut lower], false);
        let (margin, mut upper) =
            (with_simd!(cpu.isa, s => Margin::new(s, self.head, hidden, errors[0])), memory::copied(&lower));
        for ((lower, upper), &id) in lower.iter_mut().zip(&mut upper).zip(ids) {
            [*lower, *upper] = margin.around(*lower, self.norms[id as usize - first_id]);
        }
        [lower, upper].map(|mut bounds| {
            adjust(ids, &mut bounds, &self.requests[state], true);
            bounds
        })
    }
}

impl Cpu {
    /// The norm of each row. It reads the table once.
    pub fn norms(&self, table: &Table) -> Vec<f32> {
        let (mut norms, least) = (memory::filled(0.0, table.rows()), TASK_WEIGHTS.div_ceil(table.width()));
        let mut rest = &mut norms[..];
        let claim = |len| take(&mut rest, len);
        self.threads.share(table.rows(), Grain { least, most: 8 * least }, claim, |range, norms| {
            let (rows, mut weights) = (table.view(range), memory::filled(0.0, table.width()));
            for (row, norm) in norms.iter_mut().enumerate() {
                *norm = with_simd!(self.isa, s => {
                    rows.read(s, row, &mut weights);
                    length(s, &weights)
                });
            }
        });
        norms
    }

    /// Fills in the bounds of some blocks that a sketch does not have yet.
    pub fn bound_by_rounding(&self, sift: &Sift<'_>, blocks: Range<usize>, bounds: &mut [Bounds<'_>]) {
        let (norms, first_id, hidden) = (sift.norms, sift.head.ids().start, sift.distinct_states());
        let rows = blocks.start * BLOCK..norms.len().min(blocks.end * BLOCK);
        let head = sift.head.slice(first_id + rows.start..first_id + rows.end);
        let mut logits = Vec::from_iter(bounds.iter_mut().map(|[own, _]| &mut own.as_flattened_mut()[..rows.len()]));
        let errors = self.project_rows((&head, None), hidden, &mut logits, false);
        for (([guesses, bounds], state), error) in
            bounds.iter_mut().zip(hidden.chunks(head.table().width())).zip(errors)
        {
            let each = bounds.as_flattened_mut().iter_mut().zip(guesses.as_flattened()).zip(&norms[rows.clone()]);
            with_simd!(self.isa, s => {
                let margin = Margin::new(s, &head, state, error);
                vectorised!(s, each.for_each(|((bound, &logit), &norm)| *bound = margin.around(logit, norm)[1]));
            });
        }
    }

    /// Answers requests by a fast scan, and gives the seconds of that alone. Where exact answers would take many more
    /// rows, it leaves them to the exact scan if they `must_be_exact`, and otherwise gives the fast scan's.
    pub fn scan_rounded(&self, sift: &Sift<'_>, must_be_exact: bool) -> (Vec<Sifted>, f64) {
        let (start, scratch) = (Instant::now(), &mut self.scratch().memory);
        let (Sift { head, norms, allowed, hidden, requests }, width) = (*sift, sift.head.table().width());
        allowed.list(&mut scratch.ids);
        let (ids, logits) = (&scratch.ids[..], at_least(&mut scratch.values, requests.len() * allowed.count));
        let mut logits = Vec::from_iter(logits.chunks_exact_mut(allowed.count));
        let list = allowed.mask.is_some().then_some(ids);
        let errors = self.project_distinct((head, list), hidden, &mut logits, false);
        let seconds = start.elapsed().as_secs_f64();

        let listed_norms =
            list.map(|ids| memory::collected(ids.iter().map(|&id| norms[id as usize - allowed.ids.start])));
        let norms = listed_norms.as_deref().unwrap_or(norms);
        let budget = EXACT_COST * (allowed.count / BUDGETS[usize::from(!must_be_exact)]).max(4 * BLOCK);
        let sifted = self.each_state(logits, &|cpu, state, logits| {
            let (request, mut scratch) = (&requests[state], self.scratch());
            let (lower, upper) = scratch.floats(2 * ids.len()).split_at_mut(ids.len());
            let each = lower.iter_mut().zip(&mut *upper).zip(logits.iter().zip(norms));
            with_simd!(self.isa, s => {
                let margin = Margin::new(s, head, &hidden[state * width..][..width], errors[state]);
                vectorised!(s, each.for_each(|((lower, upper), (&logit, &norm))| [*lower, *upper] = margin.around(logit, norm)));
            });
            let is_masked = requests.len() == 1;
            adjust(ids, lower, request, is_masked);
            adjust(ids, upper, request, is_masked);
            let mut sifted = sift.answer(cpu, state, Bounded { ids, lower, upper, is_two_sided: true, budget });
            if sifted.found.is_none() && !must_be_exact {
                adjust(ids, logits, request, is_masked);
                sifted.found = Some(with_simd!(self.isa, s => Scores { ids, scores: logits }.find(s, request)));
            }
            sifted
        });
        (sifted, seconds)
    }
}
