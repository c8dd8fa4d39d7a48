//! Running the CPU's kernels on the caller's own threads.

use std::any::Any;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex, PoisonError};

use super::boundary::{BookendStatus, given, guarded};
use super::options::BookendOptions;

/// Calls `work(task)` on up to `most` threads at once, and returns when all those calls have. Each call takes shares of
/// the work until none is left, so any number of them is right.
pub type BookendRunner = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        most: usize,
        work: unsafe extern "C" fn(task: *mut c_void),
        task: *mut c_void,
    ),
>;

struct CallersThreads {
    runner: BookendRunner,
    context: *mut c_void,
}

// SAFETY: the header says that the runner may be called with its context from any thread, and from several at once.
unsafe impl Send for CallersThreads {}
// SAFETY: the same.
unsafe impl Sync for CallersThreads {}

struct Task<'a> {
    drain: &'a (dyn Fn() + Sync),
    /// It may not unwind through the caller's code.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// # Safety
/// `task` points to a [`Task`].
unsafe extern "C" fn work(task: *mut c_void) {
    // SAFETY: the caller's duty.
    let task = unsafe { &*task.cast::<Task<'_>>() };
    if let Err(panic) = catch_unwind(AssertUnwindSafe(task.drain)) {
        *task.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
    }
}

impl CallersThreads {
    fn run(&self, most: usize, drain: &(dyn Fn() + Sync)) {
        let task = Task { drain, panic: Mutex::default() };
        if let Some(runner) = self.runner {
            // SAFETY: a runner returns only when its calls of `work` have, so the task outlives them.
            unsafe { runner(self.context, most, work, (&raw const task).cast_mut().cast()) };
        }
        if let Some(panic) = task.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            resume_unwind(panic);
        }
    }
}

/// Has the CPU's kernels run on up to `most` threads of the caller's, and start none. That suits an app whose own workers
/// spin between its tasks. `runner` may be called from any thread, and from several at once, until the vocabulary is
/// freed. The calling thread does any work that it leaves. Setting the option "threads" undoes this.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_options_lend_threads(
    options: Option<&mut BookendOptions>,
    most: usize,
    runner: BookendRunner,
    context: *mut c_void,
) -> BookendStatus {
    guarded(|| {
        let (options, threads) =
            (given("options", options)?, CallersThreads { runner: Some(given("runner", runner)?), context });
        options.engine =
            options.engine.clone().lent_threads(most, Arc::new(move |most, drain| threads.run(most, drain)));
        Ok(())
    })
}
