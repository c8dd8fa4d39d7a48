//! Work on a thread of its own, which a caller may stop waiting for.

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::process::Process;

/// How often a waiting caller looks.
const TICK: Duration = Duration::from_millis(1);

/// A browser's GPU handles stay on their thread.
#[cfg(not(target_family = "wasm"))]
pub(crate) use std::marker::Send as MaybeSend;
#[cfg(target_family = "wasm")]
pub(crate) use std::marker::Sized as MaybeSend;

/// Dropping it waits for the work: a thread that is inside a driver when the process exits can crash it.
pub(crate) struct Background<T> {
    outcome: Arc<OnceLock<T>>,
    /// Nothing but the drop changes it.
    thread: Option<std::panic::AssertUnwindSafe<JoinHandle<()>>>,
    process: Process,
}

impl<T> Background<T> {
    /// `None` if the system has no thread to spare.
    #[cfg(not(target_family = "wasm"))]
    pub fn start(work: impl FnOnce() -> T + Send + 'static) -> Option<Self>
    where
        T: Send + Sync + 'static,
    {
        let outcome = Arc::new(OnceLock::new());
        let slot = outcome.clone();
        let thread = std::thread::Builder::new().name("bookend-background".into()).spawn(move || _ = slot.set(work()));
        Some(Background {
            outcome,
            thread: Some(std::panic::AssertUnwindSafe(thread.ok()?)),
            process: Process::current(),
        })
    }

    /// A browser has none.
    #[cfg(target_family = "wasm")]
    pub fn start(_: impl FnOnce() -> T) -> Option<Self> {
        None
    }

    /// A forked child has none of its parent's threads.
    pub fn is_running(&self) -> bool {
        self.process.is_current() && self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// `None` until the work is done, and for ever if it panicked.
    pub fn outcome(&self) -> Option<&T> {
        self.outcome.get()
    }

    /// Waits until the work ends, or `is_held_up` has been true for as long as `patience` in all.
    pub fn wait_unless(&self, is_held_up: impl Fn() -> bool, mut patience: Duration) -> Option<&T> {
        while self.is_running() && !patience.is_zero() {
            let start = web_time::Instant::now();
            // The work may need the Rayon pool that the caller is a thread of.
            if rayon::yield_now() != Some(rayon::Yield::Executed) {
                std::thread::sleep(TICK);
            }
            if is_held_up() {
                patience = patience.saturating_sub(start.elapsed());
            }
        }
        self.outcome()
    }

    pub fn wait(&self) -> Option<&T> {
        self.wait_unless(|| false, Duration::MAX)
    }
}

impl<T> Drop for Background<T> {
    fn drop(&mut self) {
        if !self.process.is_current() {
            std::mem::forget(self.thread.take());
        } else {
            self.wait();
            // Its panic has been reported where it happened.
            _ = self.thread.take().map(|thread| thread.0.join());
        }
    }
}
