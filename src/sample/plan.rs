//! The one decision on how a part of the head answers some requests, for the CPU, a host call and a recorded call alike.

use std::ops::Range;

use super::{Allowed, Filters, Goal, Query, Request, Want};
use crate::ranges::cut;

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

/// A part of the head, on the device that is to answer.
pub(crate) struct Scope {
    /// Its ids, less the padding. Not empty.
    pub ids: Range<usize>,
    /// The size of their rows.
    pub bytes: u64,
    /// The most states in one full scan.
    pub states_at_once: usize,
    pub sketch: Option<SketchScope>,
}

/// What the sketch on a device can serve.
#[derive(Clone, Copy)]
pub(crate) struct SketchScope {
    /// The most bytes of a row.
    pub row_bytes: u64,
    /// The most states in one pass.
    pub states: usize,
    pub rescores_in_shaders: bool,
}

/// Why a sketch is passed over for requests that it could serve. It should still see their states.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pause {
    /// It is being built, or the full scan is being timed.
    NotYet,
    /// It has not paid of late.
    Rest,
}

pub(crate) enum Plan {
    /// One pass over the sketch's rows of these tokens serves all the requests, each of which has a [`Goal`].
    Screen(Allowed),
    Scan {
        slabs: Vec<Slab>,
        pause: Option<Pause>,
    },
}

/// States that read the table together: every row, or with a mask the listed ones, which may be none.
pub(crate) struct Slab {
    pub states: Range<usize>,
    pub allowed: Allowed,
}

impl Scope {
    /// `pause` is asked only if the sketch could serve the requests.
    pub fn plan(&self, requests: &[Request<'_>], pause: impl FnOnce() -> Option<Pause>) -> Plan {
        let screenable = self.screenable(requests);
        let pause = screenable.as_ref().and_then(|_| pause());
        if let Some(allowed) = screenable.filter(|_| pause.is_none()) {
            return Plan::Screen(allowed);
        }
        let slab =
            |states: Range<usize>| Slab { allowed: Allowed::new(self.ids.clone(), &requests[states.clone()]), states };
        Plan::Scan { slabs: cut(0..requests.len(), self.states_at_once).map(slab).collect(), pause }
    }

    /// `None` unless the sketch can serve them all, for fewer bytes than their full scan.
    fn screenable(&self, requests: &[Request<'_>]) -> Option<Allowed> {
        let sketch = self.sketch.filter(|sketch| (1..=sketch.states.min(MOST_SCREENED)).contains(&requests.len()))?;
        let suits = |goal: Goal| goal.suits_shaders() || !sketch.rescores_in_shaders;
        if !requests.iter().all(|request| Goal::of(request).is_some_and(suits)) {
            return None;
        }
        let allowed = Allowed::new(self.ids.clone(), requests);
        let bytes = (u128::from(self.bytes) * allowed.count as u128 / self.ids.len() as u128) as u64;
        (allowed.rows_of_words_in_use() as u64 * sketch.row_bytes < bytes).then_some(allowed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sampler, Sampling};

    /// 640 rows of 100 bytes.
    fn scope(sketch_row_bytes: Option<u64>) -> Scope {
        let sketch =
            sketch_row_bytes.map(|row_bytes| SketchScope { row_bytes, states: 99, rescores_in_shaders: false });
        Scope { ids: 64..704, bytes: 64_000, states_at_once: 2, sketch }
    }

    fn sampler(sampling: Sampling, mask: Option<&[u32]>) -> Sampler {
        let mut sampler = Sampler::new(sampling).unwrap();
        sampler.set_mask(mask).unwrap();
        sampler
    }

    fn planned(scope: &Scope, samplers: &[Sampler], rests: Option<bool>) -> Plan {
        let requests: Vec<_> = samplers.iter().map(|each| each.request(Want::Draw, [704; 2], 0).unwrap()).collect();
        scope.plan(&requests, || rests.expect("the sketch could not serve them").then_some(Pause::Rest))
    }

    /// The states and the rows of each slab, and whether the sketch rests.
    fn scan(plan: Plan) -> (Vec<(Range<usize>, usize)>, bool) {
        let Plan::Scan { slabs, pause } = plan else { panic!("it is screened") };
        (slabs.into_iter().map(|slab| (slab.states, slab.allowed.count)).collect(), pause.is_some())
    }

    #[test]
    fn a_scan_goes_in_slabs_that_each_read_the_union_of_their_masks() {
        let masks: [Option<&[u32]>; 5] =
            [Some(&[0, 0, 0b11]), Some(&[0, 0, 0b110]), None, Some(&[0, 0, 1]), Some(&[1])];
        let samplers = masks.map(|mask| sampler(Sampling::greedy(), mask));
        assert_eq!(scan(planned(&scope(None), &samplers, None)), (vec![(0..2, 3), (2..4, 640), (4..5, 0)], false));
    }

    #[test]
    fn the_sketch_serves_up_to_sixteen_states_while_it_reads_less_than_their_scan() {
        let greedy = vec![sampler(Sampling::greedy(), None); 17];
        assert!(matches!(planned(&scope(Some(99)), &greedy[..16], Some(false)), Plan::Screen(_)));
        assert!(!scan(planned(&scope(Some(100)), &greedy[..16], None)).1);
        assert!(!scan(planned(&scope(Some(1)), &greedy, None)).1);
        assert_eq!(scan(planned(&scope(Some(24)), &greedy[..1], Some(true))), (vec![(0..1, 640)], true));
    }

    #[test]
    fn a_sparse_mask_or_a_need_for_every_score_takes_the_scan() {
        // One row in each of 20 words costs 32 rows of the sketch for each.
        let sparse = [sampler(Sampling::greedy(), Some(&[1; 22]))];
        assert_eq!(scan(planned(&scope(Some(4)), &sparse, None)).0, [(0..1, 20)]);
        assert!(matches!(planned(&scope(Some(3)), &sparse, Some(false)), Plan::Screen(_)));
        let plain = Sampler::default();
        let mixed = [Want::Draw, Want::Score(70)].map(|want| plain.request(want, [704; 2], 0).unwrap());
        assert_eq!(scan(scope(Some(1)).plan(&mixed, || None)).0, [(0..2, 640)]);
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
