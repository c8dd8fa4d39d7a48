//! How many threads memory can feed.
//!
//! One token's scan is bound by memory on a machine with many cores, and further threads only take cores from the app. So
//! scans are timed at fewer and fewer threads, for as long as that costs nothing.

use std::sync::{Mutex, PoisonError};

/// No machine's memory is known to be saturated by fewer.
const LEAST: usize = 4;
/// The scans that a count is tried for. Other work can only slow one, so the fastest counts.
const TRIES: u32 = 5;
/// Fewer threads may take this many times as long.
const SLACK: f64 = 1.03;
/// The scans after which it starts again, as machines drift.
const TERM: u32 = 2000;

#[derive(Default)]
pub(crate) struct Feed(Mutex<Option<Search>>);

struct Search {
    /// The bytes of the scans that it is for.
    bytes: u64,
    scans: u32,
    /// The fewest threads that have kept up, and the best time of any.
    enough: usize,
    best_seconds: f64,
    /// The count on trial, and its best time.
    trial: Option<(usize, f64)>,
}

impl Search {
    fn threads(&self) -> usize {
        self.trial.map_or(self.enough, |(threads, _)| threads)
    }

    fn note(&mut self, seconds: f64) {
        self.scans += 1;
        let Some((threads, best)) = self.trial.map(|(threads, best)| (threads, best.min(seconds))) else { return };
        self.trial = Some((threads, best));
        if self.scans.is_multiple_of(TRIES) {
            let kept_up = best <= SLACK * self.best_seconds;
            if kept_up {
                (self.enough, self.best_seconds) = (threads, self.best_seconds.min(best));
            }
            self.trial = (kept_up && threads > LEAST).then(|| ((threads * 3 / 4).max(LEAST), f64::INFINITY));
        }
    }
}

impl Feed {
    /// Calls `scan` with the threads to use, of `all`. That gives its seconds.
    pub fn scan(&self, bytes: u64, all: usize, scan: impl FnOnce(usize) -> f64) {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if all <= LEAST {
            scan(all);
            return;
        }
        let threads = {
            let mut search = lock();
            search.take_if(|search| search.bytes != bytes || search.scans >= TERM);
            let trial = Some((all, f64::INFINITY));
            search.get_or_insert(Search { bytes, scans: 0, enough: all, best_seconds: f64::INFINITY, trial }).threads()
        };
        let seconds = scan(threads);
        // Another caller may have moved it on meanwhile.
        if let Some(search) = lock().as_mut().filter(|search| (search.bytes, search.threads()) == (bytes, threads)) {
            search.note(seconds);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The threads of each scan, where memory feeds `fed` of them, and every third scan is interrupted.
    fn run(feed: &Feed, [all, fed]: [usize; 2], scans: usize) -> Vec<usize> {
        let mut used = Vec::new();
        for scan in 0..scans {
            feed.scan(1, all, |threads| {
                used.push(threads);
                (if scan % 3 == 0 { 2.0 } else { 1.0 }) / threads.min(fed) as f64
            });
        }
        used
    }

    #[test]
    fn it_settles_on_the_fewest_threads_that_lose_nothing() {
        for (all, fed, settled) in [(64, 10, 11), (16, 6, 6), (16, 2, 4), (12, 100, 12), (4, 1, 4)] {
            let used = run(&Feed::default(), [all, fed], 100);
            assert_eq!((used[0], used[99]), (all, settled), "{fed} fed");
            assert!(used.iter().filter(|&&threads| threads < settled).count() <= TRIES as usize);
        }
    }

    #[test]
    fn it_takes_threads_back_when_the_machine_changes() {
        let feed = Feed::default();
        assert_eq!(run(&feed, [16, 4], 100)[99], 4);
        assert_eq!(run(&feed, [16, 16], TERM as usize).last(), Some(&16));
    }
}
