//! When to learn directions from the states, and when to give the sketch a rest. Neither changes a result.
//!
//! Costs are in full scans.

use std::collections::VecDeque;

use super::directions::{leading, length, take_out};
use super::{Basis, LEARNT_DIRECTIONS};
use crate::simd::Simd;

/// The latest states that are kept to learn from.
const MEMORY: usize = 64;
/// After how many states to consider learning. From then on, it is after each [`LATER_REVIEWS`] more.
const REVIEWS: [u64; 5] = [1, 8, 32, 128, 512];
const LATER_REVIEWS: u64 = 2048;
/// Learning reads the table once, so it waits until rescoring has cost this much since the last review.
const WORTH_LEARNING: f64 = 0.25;
/// This cost, over this many states or more, brings a review forward: the states have changed.
const ALARM: (f64, u64) = (8.0, 32);
/// New directions must leave no more than this share of what the old ones do, of states that they did not see.
const GAIN: f32 = 0.97;
/// The sketch rests once it is this far behind full scans. It can be at most one scan ahead.
const MOST_LOSS: f64 = 0.25;
/// The states in the first rest and in the longest.
const RESTS: [u32; 2] = [4, 64];

#[derive(Default)]
pub(crate) struct Learner {
    states: VecDeque<Vec<f32>>,
    seen: u64,
    reviewed_at: u64,
    /// The rows read since then.
    spent: f64,
    /// Reviews in a row that found nothing better. Each doubles the alarm's cost.
    fruitless: i32,
    /// What the sketch has saved of late.
    balance: f64,
    last_rest: u32,
    resting: u32,
}

impl Learner {
    /// Whether the next states should go to the full scan, as the sketch has not paid.
    pub fn rests(&mut self, states: usize) -> bool {
        let rests = self.resting > 0;
        self.resting = self.resting.saturating_sub(states as u32);
        rests
    }

    /// Notes what a screened state cost, with the sketch's own bytes.
    pub fn charge(&mut self, cost: f64) {
        self.balance += 1.0 - cost;
        if self.balance >= 1.0 {
            (self.balance, self.last_rest) = (1.0, 0);
        } else if self.balance < -MOST_LOSS {
            self.last_rest = (4 * self.last_rest).clamp(RESTS[0], RESTS[1]);
            (self.balance, self.resting) = (-MOST_LOSS, self.last_rest);
        }
    }

    /// Notes a state, and the share of the rows that were read for it.
    pub fn observe(&mut self, state: &[f32], share: f64) {
        let mut kept =
            if self.states.len() == MEMORY { self.states.pop_front().unwrap_or_default() } else { Vec::new() };
        state.clone_into(&mut kept);
        self.states.push_back(kept);
        (self.seen, self.spent) = (self.seen + 1, self.spent + share.min(1.0));
    }

    /// Gives new directions, if it is time and they are better than the current ones.
    pub fn review<S: Simd>(&mut self, s: S, basis: &Basis, current: &[f32]) -> Option<Vec<f32>> {
        let next = REVIEWS.into_iter().find(|&at| at > self.reviewed_at).unwrap_or(self.reviewed_at + LATER_REVIEWS);
        let alarmed = self.spent >= ALARM.0 * 2f64.powi(self.fruitless) && self.seen >= self.reviewed_at + ALARM.1;
        if self.seen < next && !alarmed {
            return None;
        }
        self.reviewed_at = self.seen;
        if std::mem::take(&mut self.spent) < WORTH_LEARNING {
            return None;
        }
        let learn =
            |states: usize| leading(s, self.states.range(..states).cloned(), &basis.directions, LEARNT_DIRECTIONS);
        let older = self.states.len() - self.states.len() / 4;
        // The mean logarithm of what directions leave of the newest states. One that cannot be screened has none.
        let left = |directions: &[f32]| {
            let logs = self.states.range(older..).cloned().map(|mut state| {
                let norm = length(s, &state);
                take_out(s, &mut state, &basis.directions);
                take_out(s, &mut state, directions);
                (length(s, &state) / norm + f32::EPSILON).ln()
            });
            logs.filter(|log| log.is_finite()).sum::<f32>() / (self.states.len() - older) as f32
        };
        let is_better = older == self.states.len() || left(&learn(older)) < left(current) + GAIN.ln();
        let directions = if is_better { learn(self.states.len()) } else { Vec::new() };
        if directions.is_empty() {
            self.fruitless = (self.fruitless + 1).min(16);
            return None;
        }
        (self.fruitless, self.balance, self.resting, self.last_rest) = (0, 0.0, 0, 0);
        Some(directions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::random::{self, Random};
    use crate::simd::Baseline;
    use crate::{Format, Head};

    const WIDTH: usize = 256;

    /// A learner, and the directions that it has given.
    struct Student(Learner, Basis, Vec<f32>, Random);

    impl Student {
        fn new() -> Self {
            let head = Head::new(random::table(Format::F32, 64, WIDTH, 1).unwrap());
            Student(Learner::default(), Basis::new(Baseline, &head, head.table(), 2), Vec::new(), Random::new(2))
        }

        /// Shows it states of noise over an offset in one column, and gives the counts at which it reviewed and learnt.
        fn study(&mut self, states: usize, share: f64, (column, offset): (usize, f32)) -> [Vec<u64>; 2] {
            let (Student(learner, basis, directions, random), mut events) = (self, [Vec::new(), Vec::new()]);
            for _ in 0..states {
                let mut state = random.normals(WIDTH);
                state[column] += offset;
                learner.observe(&state, share);
                let learnt = learner.review(Baseline, basis, directions).map(|new| *directions = new).is_some();
                events[0].extend((learner.reviewed_at == learner.seen).then_some(learner.seen));
                events[1].extend(learnt.then_some(learner.seen));
            }
            events
        }
    }

    #[test]
    fn it_reviews_ever_more_rarely_and_learns_nothing_while_rescoring_is_cheap() {
        let mut student = Student::new();
        assert_eq!(student.study(2600, 1e-5, (0, 100.0)), [vec![1, 8, 32, 128, 512, 2560], Vec::new()]);
        assert_eq!(student.0.states.len(), MEMORY);
    }

    #[test]
    fn costly_states_bring_a_review_forward_and_it_learns_only_what_helps() {
        let mut student = Student::new();
        assert_eq!(student.study(128, 0.0, (0, 100.0))[1], [0u64; 0]);
        // The alarm needs 32 states. Each review that finds nothing then doubles its cost, from 8 to 64 full scans.
        assert_eq!(student.study(250, 1.0, (0, 100.0)), [vec![160, 192, 224, 256, 320], vec![160]]);
        let mut student = Student::new();
        student.study(128, 0.0, (0, 100.0));
        assert_eq!(student.study(64, 0.125, (0, 100.0)), [[192]; 2]);
        assert_eq!(student.study(32, 1.0, (9, 100.0)), [[224]; 2]);
    }

    #[test]
    fn a_sketch_that_loses_rests_for_longer_each_time_until_it_is_a_scan_ahead() {
        let mut learner = Learner::default();
        let mut rest_after = |cost: f64| {
            learner.charge(cost);
            std::iter::repeat_with(|| learner.rests(2)).take_while(|&rests| rests).count() * 2
        };
        assert_eq!([1.25, 1.125, 1.125, 1.125, 1.125, 1.0].map(&mut rest_after), [0, 4, 16, 64, 64, 0]);
        assert_eq!([0.125, 0.125, 0.125, 2.25, 1.125].map(&mut rest_after), [0, 0, 0, 0, 4]);
    }
}
