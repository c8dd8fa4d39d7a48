//! The one decision on how a part of the head answers some requests, for the CPU, a host call and a recorded call alike.

use std::ops::Range;

use super::{Allowed, Filters, Goal, Query, Request, Want};
use crate::ranges::cut;

/// States are screened one by one, and a full scan of more than this many costs little more than one of this many.
const MOST_SCREENED: usize = 4;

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
    /// The most bytes of a row of its sketch, if the device has one.
    pub sketch_row_bytes: Option<u64>,
}

pub(crate) enum Plan {
    /// The sketch takes each request in turn.
    Screen(Vec<Screening>),
    Scan {
        slabs: Vec<Slab>,
        /// The sketch could serve them, but has not paid of late. It should still see their states.
        sketch_rests: bool,
    },
}

/// States that read the table together: every row, or with a mask the listed ones, which may be none.
pub(crate) struct Slab {
    pub states: Range<usize>,
    pub allowed: Allowed,
}

/// How one request is screened.
pub(crate) struct Screening {
    pub goal: Goal,
    pub allowed: Allowed,
    pub full_scan: FullScan,
}

/// What a request would cost without the sketch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct FullScan {
    /// The rows that it would read alone.
    pub rows: usize,
    /// Its share of the bytes that its whole batch would read.
    pub bytes: u64,
}

impl Scope {
    /// `sketch_rests` is asked only if the sketch could serve the requests.
    pub fn plan(&self, requests: &[Request<'_>], sketch_rests: impl FnOnce() -> bool) -> Plan {
        let screenings = self.screenings(requests);
        let sketch_rests = screenings.is_some() && sketch_rests();
        if let Some(screenings) = screenings.filter(|_| !sketch_rests) {
            return Plan::Screen(screenings);
        }
        let slab =
            |states: Range<usize>| Slab { allowed: Allowed::new(self.ids.clone(), &requests[states.clone()]), states };
        Plan::Scan { slabs: cut(0..requests.len(), self.states_at_once).map(slab).collect(), sketch_rests }
    }

    /// `None` unless the sketch can serve them all, for fewer bytes than their full scan.
    fn screenings(&self, requests: &[Request<'_>]) -> Option<Vec<Screening>> {
        let sketch_row_bytes = self.sketch_row_bytes.filter(|_| requests.len() <= MOST_SCREENED)?;
        let rows = Allowed::new(self.ids.clone(), requests).count;
        let bytes = (u128::from(self.bytes) * rows as u128 / self.ids.len() as u128) as u64;
        let screening = |request: &Request<'_>| {
            let allowed = Allowed::new(self.ids.clone(), std::slice::from_ref(request));
            let full_scan = FullScan { rows: allowed.count, bytes: bytes / requests.len() as u64 };
            Some(Screening { goal: Goal::of(request)?, allowed, full_scan })
        };
        let screenings: Vec<_> = requests.iter().map(screening).collect::<Option<_>>()?;
        let sketch_rows: usize = screenings.iter().map(|each| each.allowed.rows_of_words_in_use()).sum();
        (sketch_rows as u64 * sketch_row_bytes < bytes).then_some(screenings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sampler, Sampling};

    /// 640 rows of 100 bytes.
    fn scope(sketch_row_bytes: Option<u64>) -> Scope {
        Scope { ids: 64..704, bytes: 64_000, states_at_once: 2, sketch_row_bytes }
    }

    fn sampler(sampling: Sampling, mask: Option<&[u32]>) -> Sampler {
        let mut sampler = Sampler::new(sampling).unwrap();
        sampler.set_mask(mask).unwrap();
        sampler
    }

    fn planned(scope: &Scope, samplers: &[Sampler], rests: Option<bool>) -> Plan {
        let requests: Vec<_> = samplers.iter().map(|each| each.request(Want::Draw, [704; 2], 0).unwrap()).collect();
        scope.plan(&requests, || rests.expect("the sketch could not serve them"))
    }

    /// The states and the rows of each slab, and whether the sketch rests.
    fn scan(plan: Plan) -> (Vec<(Range<usize>, usize)>, bool) {
        let Plan::Scan { slabs, sketch_rests } = plan else { panic!("it is screened") };
        (slabs.into_iter().map(|slab| (slab.states, slab.allowed.count)).collect(), sketch_rests)
    }

    #[test]
    fn a_scan_goes_in_slabs_that_each_read_the_union_of_their_masks() {
        let masks: [Option<&[u32]>; 5] =
            [Some(&[0, 0, 0b11]), Some(&[0, 0, 0b110]), None, Some(&[0, 0, 1]), Some(&[1])];
        let samplers = masks.map(|mask| sampler(Sampling::greedy(), mask));
        assert_eq!(scan(planned(&scope(None), &samplers, None)), (vec![(0..2, 3), (2..4, 640), (4..5, 0)], false));
    }

    #[test]
    fn the_sketch_serves_up_to_four_states_while_it_reads_less_than_their_scan() {
        let greedy = vec![sampler(Sampling::greedy(), None); 5];
        let Plan::Screen(screenings) = planned(&scope(Some(24)), &greedy[..4], Some(false)) else { panic!() };
        assert_eq!(
            Vec::from_iter(screenings.iter().map(|each| each.full_scan)),
            [FullScan { rows: 640, bytes: 16_000 }; 4]
        );
        assert!(!scan(planned(&scope(Some(25)), &greedy[..4], None)).1);
        assert!(!scan(planned(&scope(Some(1)), &greedy, None)).1);
        assert_eq!(scan(planned(&scope(Some(24)), &greedy[..1], Some(true))), (vec![(0..1, 640)], true));
    }

    #[test]
    fn a_sparse_mask_or_a_need_for_every_score_takes_the_scan() {
        // One row in each of 20 words costs 32 rows of the sketch for each.
        let sparse = [sampler(Sampling::greedy(), Some(&[1; 22]))];
        assert_eq!(scan(planned(&scope(Some(4)), &sparse, None)).0, [(0..1, 20)]);
        assert!(matches!(planned(&scope(Some(3)), &sparse, Some(false)), Plan::Screen(_)));
        let mixed = [sampler(Sampling::greedy(), None), sampler(Sampling::default().top_p(0.9), None)];
        assert_eq!(scan(planned(&scope(Some(1)), &mixed, None)).0, [(0..2, 640)]);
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
