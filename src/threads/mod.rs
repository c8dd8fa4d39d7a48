//! Sharing a range of work among threads.

mod helpers;

use std::error::Error as _;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use helpers::Helpers;
use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, ensure};
use crate::process::Process;

const MAX_THREADS: usize = 1024;
/// The npm package has one thread. Saying so keeps Rayon out of its wasm.
const IS_ALONE: bool = cfg!(all(feature = "web", target_family = "wasm"));

/// The threads that a call may use. The caller's is always one of them: it starts at once, so a helper's wake-up
/// costs nothing but the helper's share.
pub(crate) enum Threads {
    Caller,
    /// The Rayon pool that the caller is running in. Outside one, the caller and these helpers.
    Ambient(Helpers),
    /// The caller and these helpers.
    Own(Helpers),
    /// As many as the app's pool has.
    App(Arc<ThreadPool>, Process),
    /// Up to this many that are not Rayon's.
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
        match (self.pool.clone(), self.count.zip(self.lender.clone())) {
            (Some((pool, process)), _) => Ok(Threads::App(pool, process)),
            (None, Some((count, lender))) => Threads::lent(count, lender),
            (None, None) => Threads::new(self.count),
        }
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
            _ if IS_ALONE => Threads::Caller,
            None => Threads::Ambient(Helpers::new(size_of_global_pool() - 1)),
            Some(1) => Threads::Caller,
            Some(count) => Threads::Own(Helpers::new(count - 1)),
        })
    }

    pub fn count(&self) -> usize {
        match self {
            _ if IS_ALONE => 1,
            Threads::Caller => 1,
            Threads::Ambient(_) if is_in_pool() => rayon::current_num_threads(),
            Threads::Ambient(helpers) | Threads::Own(helpers) => helpers.count + 1,
            Threads::App(pool, _) => pool.current_num_threads(),
            Threads::Lent(count, _) => *count,
        }
    }

    /// Whether a thread of ours may work with these while the caller does something else. It could not use the pool that
    /// the caller is in, and may not be able to use lent threads.
    pub fn allow_background(&self) -> bool {
        match self {
            Threads::Ambient(_) => !is_in_pool(),
            Threads::Lent(..) => false,
            _ => true,
        }
    }

    /// Covers `0..items` with tasks. `claim` splits off the output of each task, in order, and `work` runs it.
    /// Tasks shrink towards the end, so that the threads finish together.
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
        let queue = Mutex::new((0, claim));
        let next = || {
            let (start, claim) = &mut *queue.lock().unwrap_or_else(PoisonError::into_inner);
            let left = items - *start;
            let len = (left / (2 * threads)).min(grain.most).max(1).next_multiple_of(grain.least).min(left);
            *start += len;
            (len > 0).then(|| (*start - len..*start, claim(len)))
        };
        self.on_each(threads, &|| {
            while let Some((range, output)) = next() {
                work(range, output);
            }
        });
    }

    /// Calls `drain` on up to this many threads at once, and returns when all those calls have.
    pub fn on_each<'a>(&self, threads: usize, drain: &'a (dyn Fn() + Sync)) {
        let fan_out = |scope: &Scope<'a>| {
            (1..threads).for_each(|_| scope.spawn(move |_| drain()));
            drain();
        };
        match self {
            _ if IS_ALONE => drain(),
            Threads::Caller => drain(),
            Threads::Ambient(_) if is_in_pool() => rayon::in_place_scope(fan_out),
            Threads::Ambient(helpers) | Threads::Own(helpers) => helpers.run(threads - 1, drain),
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
