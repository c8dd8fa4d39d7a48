//! The one way to get threads, and sharing a range of work among them.

use std::ops::Range;
use std::sync::Arc;

use rayon::ThreadPool;

use super::lock::Lock;
use super::pool::{MAX_THREADS, Pool};
use crate::error::{Result, ensure};
use crate::process::Process;

/// The threads that a call may use.
pub(crate) enum Threads {
    Caller,
    Pool(Pool),
    /// Up to this many that are not Rayon's: a C app's own, or web workers.
    Lent(usize, Lender),
}

/// Calls a function on up to some number of an app's threads, and waits for them.
pub(crate) type Runner = dyn Fn(usize, &(dyn Fn() + Sync)) + Send + Sync + std::panic::RefUnwindSafe;

#[derive(Clone)]
pub(crate) struct Lender(pub Arc<Runner>);

impl std::fmt::Debug for Lender {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Lender")
    }
}

/// The threads that an app has asked for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Wanted {
    pub count: Option<usize>,
    /// With the process whose threads it has.
    pub pool: Option<(Arc<ThreadPool>, Process)>,
    /// If those of the count are the app's.
    pub lender: Option<Lender>,
}

impl Wanted {
    pub fn start(&self) -> Result<Threads> {
        if let Some(count) = self.count {
            ensure!(
                (1..=MAX_THREADS).contains(&count),
                Input,
                "{count} threads were asked for; use 1 to {MAX_THREADS}"
            );
        }
        Ok(match self.clone() {
            Wanted { pool: Some((pool, process)), .. } => Threads::Pool(Pool::of_app(pool, process)),
            Wanted { count: Some(count), lender: Some(lender), .. } => Threads::Lent(count, lender),
            Wanted { count: Some(count), .. } => Threads::Pool(Pool::own(count)),
            Wanted { count: None, .. } => Threads::Pool(Pool::by_default()),
        })
    }
}

/// How to cut up a range of items.
#[derive(Clone, Copy)]
pub(crate) struct Grain {
    /// Every task but the last is a multiple of this. It should outlast a thread's wake-up.
    pub least: usize,
    /// The largest task, so that a thread that loses its core holds up little.
    pub most: usize,
}

impl Grain {
    /// Tasks shrink towards the end, so that the threads finish together even if some run at a third of the others' speed.
    fn next_task(self, left: usize, threads: usize) -> usize {
        (left / (3 * threads)).min(self.most).max(1).next_multiple_of(self.least).min(left)
    }
}

impl Threads {
    pub fn new(count: Option<usize>) -> Result<Self> {
        Wanted { count, ..Wanted::default() }.start()
    }

    pub fn count(&self) -> usize {
        match self {
            Threads::Caller => 1,
            Threads::Pool(pool) => pool.count(),
            Threads::Lent(count, _) => *count,
        }
    }

    /// Whether a thread of ours may work while the caller does something else. An app that lends its threads, or calls
    /// from inside its pool, wants no others.
    pub fn allow_background(&self) -> bool {
        matches!(self, Threads::Pool(pool) if !pool.is_callers())
    }

    /// Calls `work` on up to this many threads at once, and returns when all those calls have. Each call takes tasks until
    /// none is left.
    pub fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        match self {
            Threads::Pool(pool) if threads > 1 => pool.run(threads, work),
            Threads::Lent(_, Lender(run)) => {
                run(threads, work);
                // The app may have left some tasks, or all.
                work();
            }
            _ => work(),
        }
    }

    /// Covers `0..items` with tasks. `claim` splits off the output of each task, in order, and `work` runs it. Where
    /// wasm reaches them, neither may lock a `Mutex` or read a clock: see `web/workers.rs`.
    pub fn share<T>(
        &self,
        items: usize,
        grain: Grain,
        mut claim: impl FnMut(usize) -> T + Send,
        work: impl Fn(Range<usize>, T) + Sync,
    ) {
        if items < 2 * grain.least {
            return work(0..items, claim(items));
        }
        let threads = self.count().min(items / grain.least);
        let queue = Lock::new((0, claim));
        let next = || {
            queue.with(|(start, claim)| {
                let len = grain.next_task(items - *start, threads);
                *start += len;
                (len > 0).then(|| (*start - len..*start, claim(len)))
            })
        };
        self.run(threads, &|| {
            while let Some((range, output)) = next() {
                work(range, output);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Condvar, Mutex};

    use super::*;

    /// That of a head of width 2048.
    const GRAIN: Grain = Grain { least: 144, most: 4096 };
    const ROWS: usize = 49_152;

    #[test]
    fn a_call_ends_when_the_work_does_on_fast_and_slow_cores() {
        for [fast, slow] in [[1, 1], [4, 4], [2, 8], [8, 2]] {
            // The slow cores come first, and so get the largest tasks.
            let row_times = [vec![3; slow], vec![1; fast]].concat();
            let (mut free_at, mut left) = (vec![0; fast + slow], ROWS);
            while left > 0 {
                let core = (0..free_at.len()).min_by_key(|&core| free_at[core]).unwrap();
                let task = GRAIN.next_task(left, free_at.len());
                (free_at[core], left) = (free_at[core] + task * row_times[core], left - task);
            }
            let (end, ideal) = (free_at.into_iter().max().unwrap(), 3 * ROWS / (3 * fast + slow));
            // A slow core may have just begun the smallest task.
            assert!(end <= ideal + 3 * GRAIN.least, "{fast} fast and {slow} slow: {end}, for {ideal}");
        }
    }

    #[test]
    fn a_thread_that_stalls_keeps_one_task_and_the_others_do_the_rest() {
        let (done, changed) = (Mutex::new(0), Condvar::new());
        Threads::new(Some(3)).unwrap().share(ROWS, GRAIN, drop, |rows, ()| {
            let is_stalled = |done: &mut usize| rows.start == 0 && *done < ROWS - GRAIN.most - GRAIN.least;
            let patience = std::time::Duration::from_secs(60);
            let (mut done, waited) = changed.wait_timeout_while(done.lock().unwrap(), patience, is_stalled).unwrap();
            assert!(!waited.timed_out());
            *done += rows.len();
            changed.notify_all();
        });
        assert_eq!(done.into_inner().unwrap(), ROWS);
    }
}
