//! Which scores a request depends on.

use super::{Filters, Request, Want};

/// The most tokens that the shaders find a threshold for. A draw with a larger top-k goes by mass.
const MOST_KEPT: usize = 256;
/// Past this many, every token of any head is needed.
const MOST_LISTED: usize = 1 << 30;
/// Up to this top-k, the rows that two bits leave a GPU cost less than a third bit.
const FEW: usize = 8;
/// The slack of a draw. About this share of a GPU's draws are left undecided by it, and take the full scan.
const DRAW_SLACK: f32 = 0.005;

/// A request that needs only the tokens from some threshold up, and perhaps enough others to nearly fill the
/// mass. Any tokens' exact scores give such a threshold.
/// On the host, a draw [needs less](super::Brackets).
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Goal {
    /// No token below this many others is needed.
    pub kept: Option<usize>,
    /// Nor one that is further than this below another.
    pub reach: Option<f32>,
    /// Scores count with their noise.
    pub has_noise: bool,
    /// The tokens that are left out may add no more than this share to the mass.
    pub slack: Option<f32>,
}

impl Goal {
    /// `None` if the request needs the exact normaliser of all tokens.
    pub fn of(request: &Request<'_>) -> Option<Goal> {
        match request.want {
            Want::Draw => Some(Goal::of_draw(request.filters)),
            Want::Top(count) if request.slack > 0.0 => {
                Some(Goal { kept: Some(count.clamp(1, MOST_LISTED)), slack: Some(request.slack), ..Goal::default() })
            }
            Want::Top(_) => Goal::of_filters(request.filters, MOST_LISTED),
            Want::Score(_) => None,
        }
    }

    fn of_draw(filters: Filters) -> Goal {
        let best = Goal { kept: Some(1), ..Goal::default() };
        match filters.top_k {
            _ if filters.is_greedy() => best,
            0 if !filters.are_relative() => Goal { has_noise: true, ..best },
            _ => Goal::of_filters(filters, MOST_KEPT).unwrap_or(Goal { slack: Some(DRAW_SLACK), ..best }),
        }
    }

    fn of_filters(filters: Filters, most_kept: usize) -> Option<Goal> {
        let kept = Some(filters.top_k).filter(|k| (1..=most_kept).contains(k));
        // Top-p needs the mass of all that top-k keeps, within min-p's reach or not.
        let reach = (filters.min_p > 0.0 && filters.top_p >= 1.0).then(|| filters.reach().abs());
        (kept.is_some() || reach.is_some()).then_some(Goal { kept, reach, ..Goal::default() })
    }

    pub fn suits_shaders(self) -> bool {
        self.kept.is_none_or(|kept| kept <= MOST_KEPT)
    }

    /// The bits of the sketch that reads least for a GPU's draws with these settings.
    pub fn bits_on_gpu(filters: Filters) -> u32 {
        let goal = Goal::of_draw(filters);
        if goal.slack.is_none() && goal.kept.is_some_and(|kept| kept <= FEW) { 2 } else { 3 }
    }

    /// The least score that is still needed, given the exact scores of some tokens. It is never NaN or plus infinity.
    /// `shaders/screen/rescore.wgsl` is the twin.
    pub fn threshold(self, mut scores: Vec<f32>) -> f32 {
        scores.retain(|score| score.is_finite());
        scores.sort_unstable_by(|a, b| b.total_cmp(a));
        let by_rank = self.kept.and_then(|kept| scores.get(kept - 1).copied());
        let by_reach = self.reach.zip(scores.first()).map(|(reach, best)| best - reach);
        by_rank.into_iter().chain(by_reach).fold(f32::NEG_INFINITY, f32::max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Sampler, Sampling};

    fn goal(sampling: Sampling, want: Want, slack: f32) -> Option<Goal> {
        Goal::of(&Request { slack, ..Sampler::new(sampling).unwrap().request(want, [9; 2], 0).unwrap() })
    }

    #[test]
    fn a_goal_needs_no_more_than_its_filters_keep() {
        let plain = || Sampling::default().temperature(0.5);
        let (reach, top) = (Some(0.5 * 4f32.ln()), |kept| Goal { kept: Some(kept), ..Goal::default() });
        let by_mass = Goal { slack: Some(DRAW_SLACK), ..top(1) };
        for (sampling, want, expected) in [
            (Sampling::greedy().top_p(0.5), Want::Draw, Some(top(1))),
            (plain(), Want::Draw, Some(Goal { has_noise: true, ..top(1) })),
            (plain().min_p(0.25), Want::Draw, Some(Goal { reach, ..Goal::default() })),
            (plain().top_k(300).min_p(0.25), Want::Top(300), Some(Goal { reach, ..top(300) })),
            (plain().top_k(3).top_p(0.9).min_p(0.25), Want::Draw, Some(top(3))),
            (plain().top_k(257), Want::Draw, Some(by_mass)),
            (plain().top_p(0.9), Want::Draw, Some(by_mass)),
            (plain(), Want::Top(2), None),
            (plain().top_k(2), Want::Score(1), None),
        ] {
            assert_eq!(goal(sampling, want, 0.0), expected);
        }
        assert_eq!(goal(plain(), Want::Top(2), 0.25), Some(Goal { slack: Some(0.25), ..top(2) }));
        let settings = [Sampling::greedy(), plain().top_k(8), plain().top_p(0.9), plain().top_k(9), plain().min_p(0.1)];
        assert_eq!(settings.map(|sampling| Goal::bits_on_gpu(sampling.filters)), [2, 2, 3, 3, 3]);
    }

    #[test]
    fn the_threshold_is_the_higher_of_the_kth_score_and_the_edge_of_the_reach() {
        let scores = vec![3.0, f32::NAN, 9.0, -1.0, f32::INFINITY, 7.0];
        let threshold = |kept, reach| Goal { kept, reach, ..Goal::default() }.threshold(scores.clone());
        assert_eq!([1, 2, 4, 5].map(|kept| threshold(Some(kept), None)), [9.0, 7.0, -1.0, f32::NEG_INFINITY]);
        assert_eq!(
            [threshold(None, Some(4.0)), threshold(Some(2), Some(4.0)), threshold(Some(3), Some(4.0))],
            [5.0, 7.0, 5.0]
        );
    }
}
