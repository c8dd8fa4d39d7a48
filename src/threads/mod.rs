//! Sharing a range of work among threads.

mod feed;
mod helpers;
#[cfg(target_family = "wasm")]
mod lock;
#[cfg(all(feature = "web", target_family = "wasm"))]
mod workers;

use std::error::Error as _;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use feed::Feed;
use helpers::Helpers;
#[cfg(target_family = "wasm")]
pub(crate) use lock::Lock;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};
use web_time::Instant;

use crate::error::{Result, ensure};
use crate::process::Process;

const MAX_THREADS: usize = 1024;
/// The npm package has no threads but [`Threads::Workers`]. Saying so keeps Rayon out of its wasm.
const IS_ALONE: bool = cfg!(all(feature = "web", target_family = "wasm"));

/// The threads that a call may use. The caller's is always one of them: it starts at once, so a helper's wake-up
/// costs nothing but the helper's share.
pub(crate) enum Threads {
    Caller,
    /// The Rayon pool that the caller is running in. Outside one, the caller and these helpers.
    Ambient(Helpers, Feed),
    /// The caller and these helpers.
    Own(Helpers),
    /// As many as the app's pool has.
    App(Arc<ThreadPool>, Process),
    /// Up to this many that are not Rayon's.
    Lent(usize, Lender),
    /// The caller and web workers, this many in all. They serve only [`Threads::share`].
    #[cfg(all(feature = "web", target_family = "wasm"))]
    Workers(usize),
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
        match (self.pool.clone(), self.count.zip(self.lender.clone())) {
            (Some((pool, process)), _) => Ok(Threads::App(pool, process)),
            (None, Some((count, lender))) => Threads::lent(count, lender),
            (None, None) => Threads::new(self.count),
        }
    }
}

/// Natively, a mutex that does as wasm's lock does.
#[cfg(not(target_family = "wasm"))]
pub(crate) struct Lock<T>(std::sync::Mutex<T>);

#[cfg(not(target_family = "wasm"))]
impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Lock(value.into())
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner))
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

fn checked(count: usize) -> Result<usize> {
    ensure!((1..=MAX_THREADS).contains(&count), Input, "{count} threads were asked for; use 1 to {MAX_THREADS}");
    Ok(count)
}

fn is_in_pool() -> bool {
    rayon::current_thread_index().is_some()
}

/// The count that Rayon would choose by itself, with no pool started.
pub(crate) fn default_count() -> usize {
    let chosen = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok()).filter(|&count| count > 0);
    chosen.or_else(|| Some(std::thread::available_parallelism().ok()?.get())).unwrap_or(1).min(MAX_THREADS)
}

fn size_of_global_pool() -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    // Asking for its size would start it, and panic if a thread cannot be had. Only that failure has a source.
    let can_start = || ThreadPoolBuilder::new().build_global().err().is_none_or(|error| error.source().is_none());
    if is_in_pool() || cfg!(target_family = "wasm") {
        return default_count();
    }
    // It also panics if the app itself has tried to start it, and failed.
    let size = || can_start().then(|| std::panic::catch_unwind(rayon::current_num_threads).ok()).flatten();
    *SIZE.get_or_init(|| size().unwrap_or_else(default_count))
}

impl Threads {
    pub fn lent(count: usize, lender: Lender) -> Result<Self> {
        Ok(Threads::Lent(checked(count)?, lender))
    }

    /// By default there are as many as Rayon's global pool has, which is how a Rust app limits its libraries.
    pub fn new(count: Option<usize>) -> Result<Self> {
        Ok(match count.map(checked).transpose()? {
            #[cfg(all(feature = "web", target_family = "wasm"))]
            Some(count @ 2..) if workers::CAN_SHARE => Threads::Workers(count),
            _ if IS_ALONE => Threads::Caller,
            None => Threads::Ambient(Helpers::new(size_of_global_pool() - 1), Feed::default()),
            Some(1) => Threads::Caller,
            Some(count) => Threads::Own(Helpers::new(count - 1)),
        })
    }

    pub fn count(&self) -> usize {
        match self {
            #[cfg(all(feature = "web", target_family = "wasm"))]
            Threads::Workers(count) => *count,
            _ if IS_ALONE => 1,
            Threads::Caller => 1,
            Threads::Ambient(..) if is_in_pool() => rayon::current_num_threads(),
            Threads::Ambient(helpers, _) | Threads::Own(helpers) => helpers.count + 1,
            Threads::App(pool, _) => pool.current_num_threads(),
            Threads::Lent(count, _) => *count,
        }
    }

    /// Whether a thread of ours may work with these while the caller does something else. It could not use the pool that
    /// the caller is in, and may not be able to use lent threads.
    pub fn allow_background(&self) -> bool {
        match self {
            Threads::Ambient(..) => !is_in_pool(),
            Threads::Lent(..) => false,
            _ => true,
        }
    }

    /// Calls `scan` with the threads for one token's reading of this many bytes. Unless the app has chosen a count, that is
    /// no more than memory can feed.
    pub fn fed(&self, bytes: u64, scan: impl FnOnce(usize)) {
        match self {
            Threads::Ambient(helpers, feed) if !IS_ALONE && helpers.can_help() => {
                feed.scan(bytes, self.count(), |threads| {
                    let start = Instant::now();
                    scan(threads);
                    start.elapsed().as_secs_f64()
                })
            }
            _ => scan(self.count()),
        }
    }

    /// Covers `0..items` with tasks. `claim` splits off the output of each task, in order, and `work` runs it. Where
    /// wasm reaches them, neither may lock a `Mutex` or read a clock: see `workers.rs`.
    pub fn share<T>(
        &self,
        items: usize,
        grain: Grain,
        claim: impl FnMut(usize) -> T + Send,
        work: impl Fn(Range<usize>, T) + Sync,
    ) {
        self.share_among(usize::MAX, items, grain, claim, work);
    }

    /// The same on no more than `most_threads`.
    pub fn share_among<T>(
        &self,
        most_threads: usize,
        items: usize,
        grain: Grain,
        mut claim: impl FnMut(usize) -> T + Send,
        work: impl Fn(Range<usize>, T) + Sync,
    ) {
        if items < 2 * grain.least {
            return work(0..items, claim(items));
        }
        let threads = self.count().min(most_threads).min(items / grain.least);
        let queue = Lock::new((0, claim));
        let next = || {
            queue.with(|(start, claim)| {
                let len = grain.next_task(items - *start, threads);
                *start += len;
                (len > 0).then(|| (*start - len..*start, claim(len)))
            })
        };
        let drain = || {
            while let Some((range, output)) = next() {
                work(range, output);
            }
        };
        match self {
            #[cfg(all(feature = "web", target_family = "wasm"))]
            Threads::Workers(_) if workers::CAN_SHARE => workers::run(threads - 1, &drain),
            _ => self.on_each(threads, &drain),
        }
    }

    /// Calls `drain` on up to this many threads at once, and returns when all those calls have.
    pub fn on_each<'a>(&self, threads: usize, drain: &'a (dyn Fn() + Sync)) {
        let fan_out = |scope: &Scope<'a>| {
            (1..threads).for_each(|_| scope.spawn(move |_| drain()));
            drain();
        };
        match self {
            _ if IS_ALONE => drain(),
            #[cfg(all(feature = "web", target_family = "wasm"))]
            Threads::Workers(_) => drain(),
            Threads::Caller => drain(),
            Threads::Ambient(..) if is_in_pool() => rayon::in_place_scope(fan_out),
            Threads::Ambient(helpers, _) | Threads::Own(helpers) => helpers.run(threads - 1, drain),
            Threads::App(pool, process) if process.is_current() => pool.in_place_scope(fan_out),
            Threads::App(..) => drain(),
            Threads::Lent(_, Lender(run)) => {
                run(threads, drain);
                // It may have left some, or all.
                drain();
            }
        }
    }
}

/// Takes the first `len` items off `rest`.
pub(crate) fn take<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    rest.split_off_mut(..len).expect("tasks cover the output and no more")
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
