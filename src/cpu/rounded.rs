//! The exact token for the cost of a fast scan. A kernel that rounds a state moves each product by at most the row's
//! norm times the norm of the rounding, so its logits bound the exact ones closely, and few rows need scoring again.

use std::sync::Arc;

use kernels::ranges::take;
use kernels::select::Margin;
use kernels::vectors::length;

use super::device::{Cpu, at_least};
use super::rescore::{Bounded, Rescored, Rescorer};
use super::sample::adjust;
use crate::error::Result;
use crate::memory;
use crate::sample::{Allowed, BackOff, Batch, Found, Goal};
use crate::table::{Head, Table};
use crate::threads::{Grain, Lock};

/// Weights in a task of finding norms.
const TASK_WEIGHTS: usize = 1 << 19;
/// Bounds leave about this many rows to score anyway, so no more than this are simply all scored.
const FEW_ROWS: usize = 128;
/// Reading and unpacking a row takes about as long as multiplying it by this many layers of bytes.
const READING: f64 = 3.0;
/// The layers of an exact state. A rounded one has one.
const EXACT_LAYERS: f64 = 3.0;
/// Looking at one token's bounds, which one thread does, takes about as long as multiplying its row by this many layers.
const VISIT: f64 = 2.0;

/// The norm of each row of a table.
pub(crate) type Norms = Arc<Vec<f32>>;

/// What the rounded scans of one head keep between calls.
pub(crate) struct RoundedScan {
    norms: Lock<Option<Norms>>,
    back_off: Lock<BackOff>,
}

impl Default for RoundedScan {
    fn default() -> Self {
        RoundedScan { norms: Lock::new(None), back_off: Lock::new(BackOff::default()) }
    }
}

impl RoundedScan {
    /// The first call reads the table for them.
    pub fn norms(&self, cpu: &Cpu, table: &Table) -> Result<Norms> {
        if let Some(known) = self.norms.with(|known| known.clone()) {
            return Ok(known);
        }
        // Outside the lock: while a thread of Rayon waits for the others, it may take up a call that needs them too.
        let norms = cpu.norms(table)?;
        Ok(self.norms.with(|known| known.insert(norms).clone()))
    }

    /// Answers the requests that bounds can settle, and leaves the rest to the exact scan. `None` if it has not tried.
    /// The arguments are as for [`Cpu::scan`].
    pub fn answer(
        &self,
        cpu: &Cpu,
        head: &Head,
        Batch { hidden, requests }: Batch<'_>,
        allowed: &Allowed,
    ) -> Result<Option<Vec<Option<Found>>>> {
        let need_few_scores = requests.iter().all(|request| Goal::of(request).is_some());
        // A narrow mask is no reason to read every row for its norm.
        let has_norms = self.norms.with(|known| known.is_some());
        let least_rows = if has_norms { FEW_ROWS } else { FEW_ROWS.max(head.table().rows() / 4) };
        let could_pay = cpu.rounds(head.table()) && need_few_scores && allowed.count > least_rows;
        if !could_pay || self.back_off.with(BackOff::skips) {
            return Ok(None);
        }
        let norms = self.norms(cpu, head.table())?;
        // Costs are in products of a row and a layer.
        let scan = |layers: f64| allowed.count as f64 * (READING + layers * requests.len() as f64);
        let (rounded_scan, exact_scan) = (scan(1.0), scan(EXACT_LAYERS));
        let listed_row = cpu.cost_of_listed_row(head.table()) as f64 * (READING + 1.0);
        let most_rows = ((exact_scan - rounded_scan) / listed_row) as usize / requests.len();
        let answers =
            cpu.scan_rounded(&Rescorer { head, allowed, hidden, requests }, &norms, most_rows.max(FEW_ROWS))?;

        let rescoring: f64 = answers.iter().map(|own| own.rows as f64 * listed_row + own.visits as f64 * VISIT).sum();
        let needs_scan = answers.iter().any(|answer| answer.found.is_none());
        let cost = (rounded_scan + rescoring) / exact_scan + f64::from(needs_scan);
        self.back_off.with(|back_off| back_off.charge(cost));
        Ok(Some(answers.into_iter().map(|answer| answer.found).collect()))
    }
}

impl Cpu {
    fn norms(&self, table: &Table) -> Result<Norms> {
        let mut norms = memory::filled(0.0, table.rows())?;
        let least = TASK_WEIGHTS.div_ceil(table.width());
        let mut rest = &mut norms[..];
        let claim = |len| take(&mut rest, len);
        self.threads.share(table.rows(), Grain { least, most: 8 * least }, claim, |range, norms| {
            let (rows, mut weights) = (table.view(range), vec![0.0; table.width()]);
            for (row, norm) in norms.iter_mut().enumerate() {
                rows.read(self.isa, row, &mut weights);
                *norm = length(self.isa, &weights);
            }
        });
        Ok(Arc::new(norms))
    }

    /// It scores at most `budget` rows exactly for each state.
    fn scan_rounded(&self, rescorer: &Rescorer<'_>, norms: &[f32], budget: usize) -> Result<Vec<Rescored>> {
        let Rescorer { head, allowed, hidden, requests } = *rescorer;
        let scratch = &mut self.scratch().memory;
        allowed.list(&mut scratch.ids);
        let ids = &scratch.ids[..];
        let logits = at_least(&mut scratch.values, requests.len() * allowed.count)?;
        let mut logits = Vec::from_iter(logits.chunks_exact_mut(allowed.count));
        let list = allowed.mask.is_some().then_some(ids);
        let errors = self.project_distinct(head, list, hidden, &mut logits, false);

        let listed_norms = list.map(|ids| Vec::from_iter(ids.iter().map(|&id| norms[id as usize - head.ids().start])));
        let norms = listed_norms.as_deref().unwrap_or(norms);
        self.each_state(logits, &|cpu, state, logits| {
            let (request, mut scratch) = (&requests[state], self.scratch());
            let (lower, upper) = scratch.floats(2 * ids.len())?.split_at_mut(ids.len());
            let margin = Margin::new(self.isa, rescorer.state(state), errors[state], head.scale());
            margin.bound(self.isa, logits, norms, lower, upper);
            let is_masked = requests.len() == 1;
            adjust(ids, lower, request, is_masked);
            adjust(ids, upper, request, is_masked);
            Ok(rescorer.answer(cpu, state, Bounded { ids, lower, upper, is_two_sided: true, budget }))
        })
    }
}
