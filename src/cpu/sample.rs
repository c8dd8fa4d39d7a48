//! Answering sampling requests: a projection of the allowed rows into scratch memory, and the selection there.

use kernels::ranges::take;

use super::device::{Cpu, at_least};
use super::project;
use crate::error::Result;
use crate::sample::{Adjustment, Allowed, Found, Request, Scores};
use crate::table::Head;
use crate::threads::Grain;

/// The most scores that are held at once, unless one state has more: 32 MiB.
const SLAB_SCORES: usize = 8 << 20;
/// Scores in the smallest task of selection, which outlasts a thread's wake-up.
const TASK_SCORES: usize = 1 << 16;

/// How many states to score at once over this many rows. A power of two is whole tiles.
pub(crate) fn states_at_once(rows: usize) -> usize {
    1 << (SLAB_SCORES / rows).clamp(1, project::SLAB).ilog2()
}

impl Cpu {
    /// Answers a request for each state, by scoring every allowed row exactly. `allowed` starts at the head's first row and
    /// is not empty, and [`states_at_once`] bounds `requests`.
    pub fn scan(&self, head: &Head, hidden: &[f32], allowed: &Allowed, requests: &[Request<'_>]) -> Result<Vec<Found>> {
        let scratch = &mut self.scratch().memory;
        allowed.list(&mut scratch.ids);
        let scores = at_least(&mut scratch.values, requests.len() * allowed.count)?;
        let mut scores: Vec<_> = scores.chunks_exact_mut(allowed.count).collect();
        let list = allowed.mask.is_some().then_some(&scratch.ids[..]);
        self.project_distinct(head, list, hidden, &mut scores, true);
        Ok(self.select(&scratch.ids, &mut scores, requests, requests.len() == 1))
    }

    /// As [`Cpu::project_listed`], but one state that has several requests is multiplied once.
    pub(super) fn project_distinct(
        &self,
        head: &Head,
        list: Option<&[u32]>,
        hidden: &[f32],
        logits: &mut [&mut [f32]],
        exact: bool,
    ) -> Vec<f32> {
        let (width, states) = (head.table().width(), logits.len());
        let hidden = distinct(hidden, width);
        let (logits, repeats) = logits.split_at_mut(hidden.len() / width);
        let mut errors = self.project_listed(head, list, hidden, logits, exact);
        repeats.iter_mut().for_each(|repeat| repeat.copy_from_slice(logits[0]));
        errors.resize(states, errors[0]);
        errors
    }

    /// Answers requests from the logits of `ids`, which it changes. If `masked`, they are all allowed.
    pub fn select(
        &self,
        ids: &[u32],
        mut logits: &mut [&mut [f32]],
        requests: &[Request<'_>],
        masked: bool,
    ) -> Vec<Found> {
        let mut found = vec![Found::default(); requests.len()];
        let (least, mut rest) = (TASK_SCORES.div_ceil(ids.len()), &mut found[..]);
        let claim = |len| (take(&mut logits, len), take(&mut rest, len));
        self.threads.share(requests.len(), Grain { least, most: least }, claim, |range, (logits, found)| {
            for ((scores, found), request) in logits.iter_mut().zip(found).zip(&requests[range]) {
                adjust(ids, scores, request, masked);
                *found = Scores { ids, scores }.find(self.isa, request);
            }
        });
        found
    }
}

/// The first of some states if all are the same, and otherwise all.
pub(super) fn distinct(hidden: &[f32], width: usize) -> &[f32] {
    if hidden[width..] == hidden[..hidden.len() - width] { &hidden[..width] } else { hidden }
}

/// From logits to scores. `shaders/sample/scores.wgsl` is the twin.
pub(super) fn adjust(ids: &[u32], scores: &mut [f32], request: &Request<'_>, masked: bool) {
    let (Some(&first), Some(&last)) = (ids.first(), ids.last()) else { return };
    let adjustments = request.adjustments_in(first as usize..last as usize + 1);
    let mut apply = |at: usize, each: &Adjustment| {
        if scores[at].is_finite() {
            scores[at] = request.penalties.apply(scores[at] + each.bias, each.count);
        }
    };
    if (last - first) as usize == ids.len() - 1 {
        adjustments.iter().for_each(|each| apply((each.id - first) as usize, each));
    } else if adjustments.len() < ids.len() {
        adjustments.iter().for_each(|each| _ = ids.binary_search(&each.id).map(|at| apply(at, each)));
    } else {
        for (at, id) in ids.iter().enumerate() {
            _ = adjustments.binary_search_by_key(id, |each| each.id).map(|found| apply(at, &adjustments[found]));
        }
    }
    if !masked && request.mask.is_some() {
        let forbidden = scores.iter_mut().zip(ids).filter(|(_, id)| !request.allows(**id));
        forbidden.for_each(|(score, _)| *score = f32::NEG_INFINITY);
    }
}
