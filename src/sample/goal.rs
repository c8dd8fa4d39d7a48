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
