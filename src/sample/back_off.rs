//! Skipping bounds, from a sketch or from a rounded scan, while they cost more than they save. Costs are in the scans of
//! the same batch that would serve without them.

/// The most savings that are remembered.
const MOST_CREDIT: f64 = 2.0;
/// Calls skip the bounds once those are this far behind.
const MOST_LOSS: f64 = 0.25;
/// No one call counts for more.
const MOST_COST: f64 = 3.0;
/// The calls that skip them the first time. Each time that they lose again, there are four times as many, up to the most.
const FIRST_SKIPS: u32 = 4;
const MOST_SKIPS: u32 = 128;

#[derive(Default)]
pub(crate) struct BackOff {
    /// What the bounds have saved of late.
    balance: f64,
    last_skips: u32,
    skips_left: u32,
}

impl BackOff {
    /// Counts a call, and says whether it skips the bounds.
    pub fn skips(&mut self) -> bool {
        let skips = self.skips_left > 0;
        self.skips_left -= u32::from(skips);
        skips
    }

    /// Notes what a call with bounds cost.
    pub fn charge(&mut self, cost: f64) {
        self.balance += 1.0 - cost.min(MOST_COST);
        if self.balance >= MOST_CREDIT {
            self.balance = MOST_CREDIT;
            self.last_skips = 0;
        } else if self.balance < -MOST_LOSS {
            self.balance = -MOST_LOSS;
            self.last_skips = (4 * self.last_skips).clamp(FIRST_SKIPS, MOST_SKIPS);
            self.skips_left = self.last_skips;
        }
    }

    /// For a sketch that has learnt new directions.
    pub fn reset(&mut self) {
        *self = BackOff { balance: self.balance.max(0.0), ..BackOff::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_that_loses_is_skipped_for_longer_each_time_until_it_is_well_ahead() {
        let mut back_off = BackOff::default();
        let mut skips_after = |cost: f64| {
            back_off.charge(cost);
            (0..).take_while(|_| back_off.skips()).count()
        };
        assert_eq!([1.25, 1.125, 1.125, 1.125, 1.125, 1.0].map(&mut skips_after), [0, 4, 16, 64, 128, 0]);
        assert_eq!([0.125, 0.125, 0.125, 90.0, 1.25, 1.125].map(&mut skips_after), [0, 0, 0, 0, 0, 4]);
    }

    #[test]
    fn a_sketch_that_never_pays_costs_little_over_a_run() {
        for cost in [1.02, 1.4, 2.0] {
            let (mut back_off, mut lost) = (BackOff::default(), 0.0);
            for _ in 0..600 {
                if !back_off.skips() {
                    back_off.charge(cost);
                    lost += cost - 1.0;
                }
            }
            assert!(lost < 0.02 * 600.0, "{cost}: {lost}");
        }
    }
}
