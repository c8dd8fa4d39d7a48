//! When to learn directions from the states, and which. That changes no result.
//!
//! Costs are in readings of all the rows.

use std::collections::VecDeque;

use kernels::Isa;
use kernels::sketch::{Basis, LEARNT_DIRECTIONS};
use kernels::vectors::{length, take_out};

use super::directions::Leading;

/// The latest states that are kept to learn from.
const MEMORY: usize = 64;
/// After how many states to consider learning. From then on, it is after each [`LATER_REVIEWS`] more.
const REVIEWS: [u64; 5] = [1, 8, 32, 128, 512];
const LATER_REVIEWS: u64 = 2048;
/// Learning reads the table once, in about a third of a full scan's time for each direction and one more scan. For each
/// such third, it must have been able to save this much rescoring since the last review; the time until the next is three
/// times as long, and a rescored row costs more than a scanned one.
const WORTH_A_THIRD: f64 = 0.06;
/// This cost, over this many states or more, brings a review forward: the states have changed.
const ALARM: (f64, u64) = (8.0, 32);
/// The rows that need rescoring go with about this power of what the directions leave of a state.
const STEEPNESS: f32 = 5.0;
/// New directions must leave no more than this share of what the old ones do, of states that they did not see.
const LEAST_GAIN: f32 = 0.97;
/// The steps of the power iteration on the older states, and then on all.
const STEPS: [usize; 2] = [3, 2];

#[derive(Default)]
pub(super) struct Learner {
    states: VecDeque<Vec<f32>>,
    seen: u64,
    reviewed_at: u64,
    /// The rows read since then.
    spent: f64,
    /// Reviews in a row that found nothing better. Each doubles the alarm's cost.
    fruitless: i32,
}

impl Learner {
    /// Notes a state, and the share of the rows that were read for it.
    pub fn observe(&mut self, state: &[f32], share: f64) {
        let mut kept =
            if self.states.len() == MEMORY { self.states.pop_front().unwrap_or_default() } else { Vec::new() };
        state.clone_into(&mut kept);
        self.states.push_back(kept);
        (self.seen, self.spent) = (self.seen + 1, self.spent + share.min(1.0));
    }

    /// Gives new directions, if it is time and they are better than the current ones.
    pub fn review(&mut self, isa: Isa, basis: &Basis, current: &[f32]) -> Option<Vec<f32>> {
        let next = REVIEWS.into_iter().find(|&at| at > self.reviewed_at).unwrap_or(self.reviewed_at + LATER_REVIEWS);
        let alarmed = self.spent >= ALARM.0 * 2f64.powi(self.fruitless) && self.seen >= self.reviewed_at + ALARM.1;
        if self.seen < next && !alarmed {
            return None;
        }
        self.reviewed_at = self.seen;
        let thirds = self.states.len().min(LEARNT_DIRECTIONS) + 3;
        let to_save = WORTH_A_THIRD * thirds as f64 / std::mem::take(&mut self.spent);
        if to_save >= 1.0 {
            return None;
        }
        let gain = ((1.0 - to_save as f32).ln() / STEEPNESS).min(LEAST_GAIN.ln());
        let new = self.better_directions(isa, basis, current, gain);
        self.fruitless = if new.is_some() { 0 } else { (self.fruitless + 1).min(16) };
        new
    }

    /// Directions from the older states must beat the `current` ones on the latest, by `gain` in the logarithm of what they
    /// leave. Then the latest join the rest.
    fn better_directions(&self, isa: Isa, basis: &Basis, current: &[f32], gain: f32) -> Option<Vec<f32>> {
        let (fixed, older) = (&basis.directions, self.states.len() - self.states.len() / 4);
        let mut leading = Leading::new(LEARNT_DIRECTIONS, basis.shape.width);
        self.states.range(..older).for_each(|state| leading.add(isa, state.clone(), fixed));
        (0..STEPS[0]).for_each(|_| leading.step(isa, fixed));

        let latest = self.states.range(older..);
        // The mean logarithm of what directions leave of them. One that cannot be screened has none.
        let left = |directions: &[f32]| {
            let logs = latest.clone().cloned().map(|mut state| {
                let norm = length(isa, &state);
                take_out(isa, &mut state, fixed);
                take_out(isa, &mut state, directions);
                (length(isa, &state) / norm + f32::EPSILON).ln()
            });
            logs.filter(|log| log.is_finite()).sum::<f32>() / latest.len() as f32
        };
        if latest.len() > 0 && left(&leading.directions) >= left(current) + gain {
            return None;
        }
        latest.for_each(|state| leading.add(isa, state.clone(), fixed));
        (0..STEPS[1]).for_each(|_| leading.step(isa, fixed));
        Some(leading.directions).filter(|directions| !directions.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::super::directions::basis_of;
    use super::*;
    use crate::bench::random::{self, Random};
    use crate::{Format, Head};

    const WIDTH: usize = 256;

    /// A learner, and the directions that it has given.
    struct Run(Learner, Basis, Vec<f32>, Random);

    impl Run {
        fn new() -> Self {
            let head = Head::new(random::table(Format::F32, 64, WIDTH, 1).unwrap());
            Run(Learner::default(), basis_of(Isa::Baseline, &head, head.table(), 2), Vec::new(), Random::new(2))
        }

        /// Shows the learner states of noise over an offset in one column, and gives the counts at which it reviewed and learnt.
        fn show(&mut self, states: usize, share: f64, (column, offset): (usize, f32)) -> [Vec<u64>; 2] {
            let (Run(learner, basis, directions, random), mut events) = (self, [Vec::new(), Vec::new()]);
            for _ in 0..states {
                let mut state = random.normals(WIDTH);
                state[column] += offset;
                learner.observe(&state, share);
                let learnt = learner.review(Isa::Baseline, basis, directions).map(|new| *directions = new).is_some();
                events[0].extend((learner.reviewed_at == learner.seen).then_some(learner.seen));
                events[1].extend(learnt.then_some(learner.seen));
            }
            events
        }
    }

    #[test]
    fn it_reviews_ever_more_rarely_and_learns_nothing_while_rescoring_is_cheap() {
        let mut run = Run::new();
        assert_eq!(run.show(2600, 1e-5, (0, 100.0)), [vec![1, 8, 32, 128, 512, 2560], Vec::new()]);
        assert_eq!(run.0.states.len(), MEMORY);
    }

    #[test]
    fn costly_states_bring_a_review_forward_and_it_learns_only_what_helps() {
        let mut run = Run::new();
        assert_eq!(run.show(128, 0.0, (0, 100.0))[1], [0u64; 0]);
        // The alarm needs 32 states. Each review that finds nothing then doubles its cost, from 8 to 64 full scans.
        assert_eq!(run.show(250, 1.0, (0, 100.0)), [vec![160, 192, 224, 256, 320], vec![160]]);
        let mut run = Run::new();
        run.show(128, 0.0, (0, 100.0));
        assert_eq!(run.show(64, 0.125, (0, 100.0)), [vec![192], vec![192]]);
        assert_eq!(run.show(36, 1.0, (9, 100.0)), [vec![224], vec![224]]);
    }
}
