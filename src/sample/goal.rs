//! Which scores a request depends on.

use super::{Filters, Request, Want};
use crate::order;

/// The largest top-k that is screened for.
const MOST_KEPT: usize = 256;
/// Up to this top-k, the rows that two bits leave cost less than a third bit.
const FEW: usize = 8;

/// A request that needs only the tokens from some threshold up. Any tokens' exact scores give such a threshold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Goal {
    /// No token below this many others is needed.
    pub kept: Option<usize>,
    /// Nor one that is further than this below another.
    pub reach: Option<f32>,
    /// Scores count with this many times their noise.
    pub temperature: f32,
}

impl Goal {
    /// `None` if the request needs the normaliser of all tokens.
    pub fn of(request: &Request<'_>) -> Option<Goal> {
        match request.want {
            Want::Draw => Goal::of_draw(request.filters),
            Want::Top(_) => Goal::of_filters(request.filters),
            Want::Score(_) => None,
        }
    }

    fn of_draw(filters: Filters) -> Option<Goal> {
        let best = |temperature| Some(Goal { kept: Some(1), reach: None, temperature });
        match filters.top_k {
            _ if filters.is_greedy() => best(0.0),
            0 if !filters.are_relative() => best(filters.temperature),
            _ => Goal::of_filters(filters),
        }
    }

    fn of_filters(filters: Filters) -> Option<Goal> {
        let kept = Some(filters.top_k).filter(|k| (1..=MOST_KEPT).contains(k));
        // Top-p needs the mass of all that top-k keeps, within min-p's reach or not.
        let reach = (filters.min_p > 0.0 && filters.top_p >= 1.0).then(|| filters.reach().abs());
        (kept.is_some() || reach.is_some()).then_some(Goal { kept, reach, temperature: 0.0 })
    }

    /// The bits of the sketch that reads least for draws with these settings.
    pub fn bits_for(filters: Filters) -> u32 {
        if Goal::of_draw(filters).is_none_or(|goal| goal.kept.is_some_and(|kept| kept <= FEW)) { 2 } else { 3 }
    }

    /// The least score that is still needed, given the exact scores of some tokens. It is never NaN or plus infinity.
    /// `shaders/screen/rescore.wgsl` is the twin.
    pub fn threshold(self, mut scores: Vec<f32>) -> f32 {
        scores.retain(|score| score.is_finite());
        order::sort_by(&mut scores, |&score| order::descending(score));
        let by_rank = self.kept.and_then(|kept| scores.get(kept - 1).copied());
        let by_reach = self.reach.zip(scores.first()).map(|(reach, best)| best - reach);
        by_rank.into_iter().chain(by_reach).fold(f32::NEG_INFINITY, f32::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sampler, Sampling};

    fn goal(sampling: Sampling, want: Want) -> Option<(Option<usize>, Option<f32>, f32)> {
        let goal = Goal::of(&Sampler::new(sampling).unwrap().request(want, [9; 2], 0).unwrap())?;
        Some((goal.kept, goal.reach, goal.temperature))
    }

    #[test]
    fn a_goal_needs_no_more_than_its_filters_keep() {
        let plain = || Sampling::default().temperature(0.5);
        let reach = Some(0.5 * 4f32.ln());
        assert_eq!(goal(Sampling::greedy().top_p(0.5), Want::Draw), Some((Some(1), None, 0.0)));
        assert_eq!(goal(plain(), Want::Draw), Some((Some(1), None, 0.5)));
        assert_eq!(goal(plain().min_p(0.25), Want::Draw), Some((None, reach, 0.0)));
        assert_eq!(goal(plain().top_k(256).min_p(0.25), Want::Top(256)), Some((Some(256), reach, 0.0)));
        assert_eq!(goal(plain().top_k(3).top_p(0.9).min_p(0.25), Want::Draw), Some((Some(3), None, 0.0)));
        for (sampling, want) in [
            (plain().top_k(257), Want::Draw),
            (plain().top_p(0.9), Want::Draw),
            (plain(), Want::Top(2)),
            (plain().top_k(2), Want::Score(1)),
        ] {
            assert_eq!(goal(sampling, want), None);
        }
        let settings = [Sampling::greedy(), plain().top_k(8), plain().top_p(0.9), plain().top_k(9), plain().min_p(0.1)];
        assert_eq!(settings.map(|sampling| Goal::bits_for(sampling.filters)), [2, 2, 2, 3, 3]);
    }

    #[test]
    fn the_threshold_is_the_higher_of_the_kth_score_and_the_edge_of_the_reach() {
        let scores = vec![3.0, f32::NAN, 9.0, -1.0, f32::INFINITY, 7.0];
        let threshold = |kept, reach| Goal { kept, reach, temperature: 0.0 }.threshold(scores.clone());
        assert_eq!([1, 2, 4, 5].map(|kept| threshold(Some(kept), None)), [9.0, 7.0, -1.0, f32::NEG_INFINITY]);
        assert_eq!(
            [threshold(None, Some(4.0)), threshold(Some(2), Some(4.0)), threshold(Some(3), Some(4.0))],
            [5.0, 7.0, 5.0]
        );
    }
}
