//! Sharing a range of work among threads.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use crate::error::{Result, ensure, error};

const MAX_THREADS: usize = 1024;
/// The npm package has one thread. Saying so keeps Rayon out of its wasm.
const IS_ALONE: bool = cfg!(all(feature = "web", target_family = "wasm"));

/// The threads that a call may use. The caller's is always one of them: it starts at once, so a helper's wake-up
/// costs nothing but the helper's share, and nothing of ours spins.
pub(crate) enum Threads {
    Caller,
    /// As many as Rayon's global pool has, or the pool that the caller is running in.
    Ambient,
    /// The caller and these helpers.
    Own(ThreadPool),
    /// As many as the app's pool has.
    App(Arc<ThreadPool>),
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

impl Threads {
    pub fn lent(count: usize, lender: Lender) -> Result<Self> {
        Ok(Threads::Lent(checked(count)?, lender))
    }

    pub fn new(count: Option<usize>) -> Result<Self> {
        let Some(count) = count else { return Ok(Threads::Ambient) };
        if checked(count)? == 1 || IS_ALONE {
            return Ok(Threads::Caller);
        }
        let pool = ThreadPoolBuilder::new().num_threads(count - 1).thread_name(|i| format!("bookend-{i}")).build();
        pool.map(Threads::Own).map_err(|cause| error!(Device, "could not start {count} threads").because(cause))
    }

    pub fn count(&self) -> usize {
        match self {
            _ if IS_ALONE => 1,
            Threads::Caller => 1,
            Threads::Ambient => rayon::current_num_threads(),
            Threads::Own(pool) => pool.current_num_threads() + 1,
            Threads::App(pool) => pool.current_num_threads(),
            Threads::Lent(count, _) => *count,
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

    fn on_each<'a>(&self, threads: usize, drain: &'a (dyn Fn() + Sync)) {
        let fan_out = |scope: &Scope<'a>| {
            (1..threads).for_each(|_| scope.spawn(move |_| drain()));
            drain();
        };
        match self {
            _ if IS_ALONE => drain(),
            Threads::Caller => drain(),
            Threads::Ambient => rayon::in_place_scope(fan_out),
            Threads::Own(pool) => pool.in_place_scope(fan_out),
            Threads::App(pool) => pool.in_place_scope(fan_out),
            Threads::Lent(_, Lender(run)) => {
                run(threads, drain);
                // It may have left some, or all.
                drain();
            }
        }
    }
}

/// Takes the first `len` items off `rest`.
pub(super) fn take<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    rest.split_off_mut(..len).expect("tasks cover the output and no more")
}
