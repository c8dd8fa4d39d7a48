//! Answering sampling requests: a projection of the allowed rows into scratch memory, and the selection there.

use super::scratch::at_least;
use super::threads::{Grain, take};
use super::{Cpu, project};
use crate::sample::{Allowed, Found, Request, Scores};
use crate::simd::with_simd;
use crate::table::Head;

/// The most scores that are held at once, unless one state has more: 32 MiB.
const SLAB_SCORES: usize = 8 << 20;
/// Scores in the smallest task of selection, which outlasts a thread's wake-up.
const TASK_SCORES: usize = 1 << 16;

/// How many states to score at once over this many rows. A power of two is whole tiles.
pub(crate) fn states_at_once(rows: usize) -> usize {
    1 << (SLAB_SCORES / rows).clamp(1, project::SLAB).ilog2()
}

impl Cpu {
    /// Answers a request for each state, by a full scan. `allowed` starts at the head's first row and is not empty, and
    /// [`states_at_once`] bounds `requests`.
    pub fn scan(
        &self,
        head: &Head,
        hidden: &[f32],
        allowed: &Allowed,
        requests: &[Request<'_>],
        exact: bool,
    ) -> Vec<Found> {
        let scratch = &mut self.scratch().memory;
        allowed.list(&mut scratch.ids);
        let scores = at_least(&mut scratch.values, requests.len() * allowed.count);
        let mut scores: Vec<_> = scores.chunks_exact_mut(allowed.count).collect();
        let list = allowed.mask.is_some().then_some(&scratch.ids[..]);
        self.project_rows((head, list), hidden, &mut scores, exact);
        self.select(&scratch.ids, &mut scores, requests, requests.len() == 1)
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
                *found = with_simd!(self.isa, s => Scores { ids, scores }.find(s, request));
            }
        });
        found
    }
}

/// From logits to scores. `shaders/sample/scores.wgsl` is the twin.
pub(super) fn adjust(ids: &[u32], scores: &mut [f32], request: &Request<'_>, masked: bool) {
    let (Some(&first), Some(&last)) = (ids.first(), ids.last()) else { return };
    for each in request.adjustments_in(first as usize..last as usize + 1) {
        if let Some(score) =
            ids.binary_search(&each.id).ok().map(|at| &mut scores[at]).filter(|score| score.is_finite())
        {
            *score = request.penalties.apply(*score + each.bias, each.count);
        }
    }
    if !masked && request.mask.is_some() {
        let forbidden = scores.iter_mut().zip(ids).filter(|(_, id)| !request.allows(**id));
        forbidden.for_each(|(score, _)| *score = f32::NEG_INFINITY);
    }
}
