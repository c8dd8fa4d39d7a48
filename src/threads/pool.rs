//! The caller's thread and a Rayon pool, working together.

use std::error::Error as _;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use rayon::{Scope, ThreadPool, ThreadPoolBuilder};

use crate::process::Process;

pub(super) const MAX_THREADS: usize = 1024;
/// How often a caller that has run out of work looks whether the others have too, before it sleeps. Their last tasks are
/// shorter than a wake-up.
const LOOKS: usize = 100;

/// The caller is always one of the threads. It starts at once, so another's wake-up costs only that thread's share.
pub(crate) struct Pool {
    /// With the caller.
    count: usize,
    /// Whether a caller that is inside some Rayon pool uses that one instead.
    follows_caller: bool,
    /// A forked child has none of the threads, and may find their locks held.
    process: Process,
    /// `None` if the system would not start them.
    started: AssertUnwindSafe<OnceLock<Option<Started>>>,
}

struct Started {
    pool: Arc<ThreadPool>,
    /// Empty if the pool is the app's.
    threads: Vec<JoinHandle<()>>,
}

impl Pool {
    /// Its threads start at the first call that can use them.
    pub fn own(count: usize) -> Self {
        Pool { count, follows_caller: false, process: Process::current(), started: AssertUnwindSafe(OnceLock::new()) }
    }

    /// As large as Rayon's global pool, which is how a Rust app limits its libraries. That pool itself would wake one thread
    /// too many beside the caller, which makes a screened token half as slow again.
    pub fn by_default() -> Self {
        let mut pool = Pool::own(size_of_global_pool());
        pool.follows_caller = true;
        pool
    }

    /// `process` is the one that has its threads.
    pub fn of_app(pool: Arc<ThreadPool>, process: Process) -> Self {
        let count = pool.current_num_threads();
        let started = OnceLock::from(Some(Started { pool, threads: Vec::new() }));
        Pool { count, follows_caller: false, process, started: AssertUnwindSafe(started) }
    }

    pub fn is_callers(&self) -> bool {
        self.follows_caller && rayon::current_thread_index().is_some()
    }

    pub fn count(&self) -> usize {
        if self.is_callers() { rayon::current_num_threads() } else { self.count }
    }

    /// Calls `work` on this many threads, and returns when all those calls have.
    pub fn run(&self, threads: usize, work: &(dyn Fn() + Sync)) {
        let unfinished = AtomicUsize::new(threads - 1);
        let help = |_: &Scope<'_>| {
            work();
            unfinished.fetch_sub(1, Ordering::Relaxed);
        };
        if self.is_callers() {
            return rayon::in_place_scope(|scope| {
                (1..threads).for_each(|_| scope.spawn(help));
                work();
            });
        }
        let started = self.process.is_current().then(|| self.started.get_or_init(|| start(self.count - 1)));
        let Some(Some(Started { pool, .. })) = started else { return work() };
        pool.in_place_scope(|scope| {
            (1..threads).for_each(|_| scope.spawn(help));
            work();
            for _ in (0..LOOKS).take_while(|_| unfinished.load(Ordering::Relaxed) > 0) {
                std::thread::yield_now();
            }
        });
    }
}

fn start(count: usize) -> Option<Started> {
    let mut threads = Vec::new();
    let builder = ThreadPoolBuilder::new().num_threads(count).spawn_handler(|worker| {
        let name = format!("bookend-{}", worker.index());
        threads.push(std::thread::Builder::new().name(name).spawn(|| worker.run())?);
        Ok(())
    });
    let pool = builder.build().inspect_err(|cause| log::warn!("the caller's thread works alone: {cause}")).ok()?;
    Some(Started { pool: Arc::new(pool), threads })
}

/// It waits for its threads, so that an app can unload the library.
impl Drop for Pool {
    fn drop(&mut self) {
        match self.started.take().flatten() {
            Some(Started { pool, threads }) if self.process.is_current() => {
                drop(pool);
                threads.into_iter().for_each(|thread| _ = thread.join());
            }
            of_parent => std::mem::forget(of_parent),
        }
    }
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
    if rayon::current_thread_index().is_some() || cfg!(target_family = "wasm") {
        return default_count();
    }
    // It also panics if the app itself has tried to start it, and failed.
    let size = || can_start().then(|| std::panic::catch_unwind(rayon::current_num_threads).ok()).flatten();
    *SIZE.get_or_init(|| size().unwrap_or_else(default_count))
}
