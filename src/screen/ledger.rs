//! Whether a sketch has paid of late, and so whether the next call should use it.
//!
//! Costs are in full scans of the same batch.

use crate::sample::plan::{MOST_SCREENED, Pause};

/// The most that a sketch can be ahead of full scans. A timed one starts there, as its first calls find it half built.
const MOST_CREDIT: f64 = 2.0;
/// It rests once it is this far behind.
const MOST_LOSS: f64 = 0.25;
/// A call that took longer was interrupted.
const MOST_COST: f64 = 3.0;
/// The calls in the first rest and in the longest.
const RESTS: [u32; 2] = [4, 128];
/// The first full scan of a batch pays for cold pages and pipelines, so it takes two to know its time.
const FIRST_TIMINGS: u32 = 2;
/// Machines drift, so the full scan is timed again after screening has cost this much.
const BETWEEN_TIMINGS: f64 = 100.0;

/// The full scan of one size of batch.
#[derive(Clone, Copy, Default)]
struct Timing {
    seconds_a_row: f64,
    count: u32,
    screened_since: f64,
}

#[derive(Default)]
pub(crate) struct Ledger {
    timings: [Timing; MOST_SCREENED],
    /// What the sketch has saved of late.
    balance: f64,
    last_rest: u32,
    resting: u32,
}

impl Ledger {
    /// `None` if a call of this many states should be screened. Unless it `is_timed`, its bytes will be its cost.
    pub fn pause(&mut self, states: usize, is_timed: bool) -> Option<Pause> {
        if self.resting > 0 {
            self.resting -= 1;
            return Some(Pause::Rest);
        }
        let Timing { count, screened_since, .. } = self.timings[states - 1];
        (is_timed && (count < FIRST_TIMINGS || screened_since >= BETWEEN_TIMINGS)).then_some(Pause::NotYet)
    }

    /// Notes the time of a full scan. Other work can only have slowed it, so a slow one counts for less.
    pub fn time_scan(&mut self, states: usize, rows: usize, seconds: f64) {
        if self.timings.iter().all(|timing| timing.count == 0) {
            self.balance = MOST_CREDIT;
        }
        let (Some(timing), new) = (self.timings.get_mut(states - 1), seconds / rows as f64) else { return };
        let seconds_a_row = if timing.count == 0 { new } else { new.min(0.75 * timing.seconds_a_row + 0.25 * new) };
        *timing = Timing { seconds_a_row, count: timing.count.saturating_add(1), screened_since: 0.0 };
    }

    /// The time that a full scan would take, if one of this batch has been timed.
    pub fn scan_seconds(&self, states: usize, rows: usize) -> Option<f64> {
        let timing = self.timings.get(states - 1).filter(|timing| timing.count > 0)?;
        Some(timing.seconds_a_row * rows as f64)
    }

    /// Notes what a screened call cost.
    pub fn charge(&mut self, states: usize, cost: f64) {
        let cost = cost.min(MOST_COST);
        self.timings[states - 1].screened_since += cost;
        self.balance += 1.0 - cost;
        if self.balance >= MOST_CREDIT {
            (self.balance, self.last_rest) = (MOST_CREDIT, 0);
        } else if self.balance < -MOST_LOSS {
            self.last_rest = (4 * self.last_rest).clamp(RESTS[0], RESTS[1]);
            (self.balance, self.resting) = (-MOST_LOSS, self.last_rest);
        }
    }

    /// A sketch that has learnt gets a new chance.
    pub fn forgive(&mut self) {
        (self.balance, self.resting, self.last_rest) = (self.balance.max(0.0), 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_that_loses_rests_for_longer_each_time_until_it_is_well_ahead() {
        let mut ledger = Ledger::default();
        let mut rest_after = |cost: f64| {
            ledger.charge(2, cost);
            std::iter::from_fn(|| ledger.pause(2, false)).count()
        };
        assert_eq!([1.25, 1.125, 1.125, 1.125, 1.125, 1.0].map(&mut rest_after), [0, 4, 16, 64, 128, 0]);
        assert_eq!([0.125, 0.125, 0.125, 90.0, 1.25, 1.125].map(&mut rest_after), [0, 0, 0, 0, 0, 4]);
    }

    #[test]
    fn a_sketch_that_never_pays_costs_little_over_a_run() {
        for cost in [1.02, 1.4, 2.0] {
            let (mut ledger, mut total) = (Ledger::default(), 0.0);
            for _ in 0..600 {
                match ledger.pause(1, true) {
                    Some(_) => ledger.time_scan(1, 1, 1.0),
                    None => {
                        ledger.charge(1, cost);
                        total += cost - 1.0;
                    }
                }
            }
            assert!(total < 0.02 * 600.0, "{cost}: {total}");
        }
    }

    #[test]
    fn each_batch_is_timed_twice_at_first_and_now_and_then_afterwards() {
        let mut ledger = Ledger::default();
        for seconds in [9.0, 2.0] {
            assert_eq!(ledger.pause(3, true), Some(Pause::NotYet));
            ledger.time_scan(3, 100, seconds);
        }
        assert_eq!([3, 4].map(|states| ledger.scan_seconds(states, 50)), [Some(1.0), None]);
        let screened = std::iter::from_fn(|| ledger.pause(3, true).is_none().then(|| ledger.charge(3, 0.25)));
        assert_eq!(screened.count(), 400);
    }
}
