//! The exact token for the cost of a fast scan. A kernel that rounds a state moves each product by at most the row's
//! norm times the norm of the rounding, so its logits bound the exact ones closely, and few rows need scoring again.

use kernels::ranges::take;
use kernels::select::Margin;
use kernels::vectors::length;

use super::device::{Cpu, at_least};
use super::rescore::{Bounded, Rescored, Rescorer};
use super::sample::adjust;
use crate::error::Result;
use crate::memory;
use crate::sample::{EXACT_COST, Scores};
use crate::table::Table;
use crate::threads::Grain;

/// Weights in a task of finding norms.
const TASK_WEIGHTS: usize = 1 << 19;
/// One row in this many may be scored again before the exact scan costs less, and before a caller that does not need
/// exact tokens would be better off without them.
const BUDGETS: [usize; 2] = [3, 128];
/// This many rows may always be scored again.
const LEAST_BUDGET: usize = 128;

impl Cpu {
    /// The norm of each row. It reads the table once.
    pub fn norms(&self, table: &Table) -> Result<Vec<f32>> {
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
        Ok(norms)
    }

    /// Answers requests by a fast scan. Where exact answers would take many more rows, it leaves them to the exact scan if
    /// they `must_be_exact`, and otherwise gives the fast scan's.
    pub fn scan_rounded(&self, rescorer: &Rescorer<'_>, must_be_exact: bool) -> Result<Vec<Rescored>> {
        let Rescorer { head, norms, allowed, hidden, requests } = *rescorer;
        let scratch = &mut self.scratch().memory;
        allowed.list(&mut scratch.ids);
        let ids = &scratch.ids[..];
        let logits = at_least(&mut scratch.values, requests.len() * allowed.count)?;
        let mut logits = Vec::from_iter(logits.chunks_exact_mut(allowed.count));
        let list = allowed.mask.is_some().then_some(ids);
        let errors = self.project_distinct(head, list, hidden, &mut logits, false);

        let listed_norms = list.map(|ids| rescorer.norms_of(ids));
        let norms = listed_norms.as_deref().unwrap_or(norms);
        let budget = EXACT_COST * (allowed.count / BUDGETS[usize::from(!must_be_exact)]).max(LEAST_BUDGET);
        self.each_state(logits, &|cpu, state, logits| {
            let (request, mut scratch) = (&requests[state], self.scratch());
            let (lower, upper) = scratch.floats(2 * ids.len())?.split_at_mut(ids.len());
            let margin = Margin::new(self.isa, rescorer.state(state), errors[state], head.scale());
            margin.bound(self.isa, logits, norms, lower, upper);
            let is_masked = requests.len() == 1;
            adjust(ids, lower, request, is_masked);
            adjust(ids, upper, request, is_masked);
            let mut answer = rescorer.answer(cpu, state, Bounded { ids, lower, upper, is_two_sided: true, budget });
            if answer.found.is_none() && !must_be_exact {
                adjust(ids, logits, request, is_masked);
                answer.found = Some(Scores { ids, scores: logits }.find(self.isa, request));
            }
            Ok(answer)
        })
    }
}
