//! The one decision on how a part of the head answers some requests, for the CPU, a host call and a recorded call alike.

use std::ops::Range;

use super::{Allowed, Filters, Goal, Query, Request, Want};
use kernels::ranges::cut;

/// The most states in one pass over a sketch. A larger batch is bound by arithmetic, of which a sketch saves little.
pub(crate) const MOST_SCREENED: usize = 16;

/// What a part must find for a query. `is_whole` says that no other part or rank has tokens to add.
pub(crate) fn want(query: Query, filters: Filters, is_whole: bool) -> Want {
    match query {
        Query::LogProb(id) => Want::Score(id),
        Query::Token if is_whole || filters.is_greedy() => Want::Draw,
        _ if filters.top_k > 0 => Want::Top(filters.top_k),
        _ if filters.are_relative() => Want::Top(usize::MAX),
        Query::Token => Want::Draw,
        Query::Candidates(count) => Want::Top(count),
    }
}

/// States that read the table together: every row, or with a mask the listed ones, which may be none.
pub(crate) struct Slab {
    pub states: Range<usize>,
    pub allowed: Allowed,
}

/// The full scans of `ids` that answer some requests.
pub(crate) fn slabs(ids: Range<usize>, requests: &[Request<'_>], states_at_once: usize) -> impl Iterator<Item = Slab> {
    let slab =
        move |states: Range<usize>| Slab { allowed: Allowed::new(ids.clone(), &requests[states.clone()]), states };
    cut(0..requests.len(), states_at_once).map(slab)
}

/// What a sketch on some device can serve.
pub(crate) struct SketchScope {
    /// The head's, less the padding. Not empty.
    pub ids: Range<usize>,
    /// The size of their rows in the table.
    pub table_bytes: u64,
    /// The most bytes of a row in the sketch.
    pub row_bytes: u64,
    /// The most states in one pass.
    pub states: usize,
    pub rescores_in_shaders: bool,
}

impl SketchScope {
    /// The tokens of one pass over the sketch, if that can serve all the requests for fewer bytes than their full scan.
    pub fn serves(&self, requests: &[Request<'_>]) -> Option<Allowed> {
        let suits = |goal: Goal| goal.suits_shaders() || !self.rescores_in_shaders;
        let fits = (1..=self.states.min(MOST_SCREENED)).contains(&requests.len());
        if !fits || !requests.iter().all(|request| Goal::of(request).is_some_and(suits)) {
            return None;
        }
        let allowed = Allowed::new(self.ids.clone(), requests);
        let bytes = (u128::from(self.table_bytes) * allowed.count as u128 / self.ids.len() as u128) as u64;
        (allowed.rows_of_words_in_use() as u64 * self.row_bytes < bytes).then_some(allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sampler, Sampling};

    const IDS: Range<usize> = 64..704;

    /// For rows of 100 bytes.
    fn scope(row_bytes: u64) -> SketchScope {
        SketchScope { ids: IDS, table_bytes: 64_000, row_bytes, states: 99, rescores_in_shaders: false }
    }

    fn greedy(mask: Option<&[u32]>) -> Sampler {
        let mut sampler = Sampler::new(Sampling::greedy()).unwrap();
        sampler.set_mask(mask).unwrap();
        sampler
    }

    fn draws(samplers: &[Sampler]) -> Vec<Request<'_>> {
        samplers.iter().map(|each| each.request(Want::Draw, [704; 2], 0).unwrap()).collect()
    }

    #[test]
    fn a_scan_goes_in_slabs_that_each_read_the_union_of_their_masks() {
        let masks: [Option<&[u32]>; 5] =
            [Some(&[0, 0, 0b11]), Some(&[0, 0, 0b110]), None, Some(&[0, 0, 1]), Some(&[1])];
        let found =
            Vec::from_iter(slabs(IDS, &draws(&masks.map(greedy)), 2).map(|slab| (slab.states, slab.allowed.count)));
        assert_eq!(found, [(0..2, 3), (2..4, 640), (4..5, 0)]);
    }

    #[test]
    fn the_sketch_serves_up_to_sixteen_states_while_it_reads_less_than_their_scan() {
        let samplers = vec![greedy(None); 17];
        assert!(scope(99).serves(&draws(&samplers[..16])).is_some());
        assert!(scope(100).serves(&draws(&samplers[..16])).is_none());
        assert!(scope(1).serves(&draws(&samplers)).is_none());
    }

    #[test]
    fn a_sparse_mask_or_a_need_for_every_score_takes_the_scan() {
        // One row in each of 20 words costs 32 rows of the sketch for each.
        let sparse = [greedy(Some(&[1; 22]))];
        assert_eq!([4, 3].map(|bytes| scope(bytes).serves(&draws(&sparse)).is_some()), [false, true]);
        let plain = Sampler::default();
        let mixed = [Want::Draw, Want::Score(70)].map(|want| plain.request(want, [704; 2], 0).unwrap());
        assert!(scope(1).serves(&mixed).is_none());
    }

    #[test]
    fn a_part_gives_as_little_as_an_exact_merge_needs() {
        let plain = Sampling::default;
        let cases = [
            (Query::Token, plain().top_p(0.5), true, Want::Draw),
            (Query::Token, Sampling::greedy().top_k(9), false, Want::Draw),
            (Query::Token, plain(), false, Want::Draw),
            (Query::Token, plain().top_k(9).top_p(0.5), false, Want::Top(9)),
            (Query::Token, plain().min_p(0.5), false, Want::Top(usize::MAX)),
            (Query::Candidates(3), Sampling::greedy(), true, Want::Top(3)),
            (Query::Candidates(3), plain().top_p(0.5), true, Want::Top(usize::MAX)),
            (Query::LogProb(7), plain().top_k(9), true, Want::Score(7)),
        ];
        for (query, sampling, is_whole, expected) in cases {
            assert_eq!(want(query, sampling.filters, is_whole), expected, "{query:?}, {sampling:?}");
        }
    }
}
