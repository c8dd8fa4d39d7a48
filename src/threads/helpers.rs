//! Threads of our own that help a caller with its work.
//!
//! Rayon's scopes do not serve for calls this short. One ends only when each of its jobs has been started, so a helper that
//! is asleep or has lost its core holds up a call that is already done. And a pool as large as the machine wakes one thread
//! too many beside the caller, which made a screened token half as slow again. Here a caller offers seats, and takes back
//! those that are still empty when the work runs out.
#![allow(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{JoinHandle, Thread};
use std::time::{Duration, Instant};

use crate::process::Process;

/// How long a thread looks for what it awaits before it sleeps. The parts of one token follow each other within this.
const SPIN: Duration = Duration::from_micros(50);

struct Offer {
    /// It is a borrow of the caller's, and may be used only from a seat.
    work: &'static (dyn Fn() + Sync),
    caller: Thread,
    /// The helpers that have taken a seat, and have not left it.
    seated: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

#[derive(Default)]
struct Queue {
    /// With the seats that each has left.
    offers: Vec<(Arc<Offer>, usize)>,
    sleepers: usize,
    is_closed: bool,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    woken: Condvar,
    /// It counts the offers, for threads that spin.
    offered: AtomicUsize,
}

/// They start at the first call that can use them. If the system refuses some, the rest do the work.
pub(crate) struct Helpers {
    pub count: usize,
    process: Process,
    shared: AssertUnwindSafe<Arc<Shared>>,
    threads: OnceLock<AssertUnwindSafe<Vec<JoinHandle<()>>>>,
}

/// Spins until `is_done`, or for [`SPIN`].
fn spin(is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < SPIN {
        std::hint::spin_loop();
    }
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` once the helpers are dropped.
    fn next_seat(&self) -> Option<Arc<Offer>> {
        let (mut queue, mut has_spun) = (self.queue(), false);
        while !queue.is_closed {
            if let Some((offer, seats)) = queue.offers.iter_mut().find(|(_, seats)| *seats > 0) {
                *seats -= 1;
                offer.seated.fetch_add(1, Ordering::Relaxed);
                return Some(offer.clone());
            }
            if std::mem::replace(&mut has_spun, true) {
                queue.sleepers += 1;
                queue = self.woken.wait(queue).unwrap_or_else(PoisonError::into_inner);
                queue.sleepers -= 1;
            } else {
                let seen = self.offered.load(Ordering::Relaxed);
                drop(queue);
                spin(|| self.offered.load(Ordering::Relaxed) != seen);
                queue = self.queue();
            }
        }
        None
    }

    fn help(&self) {
        while let Some(offer) = self.next_seat() {
            if let Err(panic) = catch_unwind(AssertUnwindSafe(offer.work)) {
                *offer.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
            }
            offer.seated.fetch_sub(1, Ordering::Release);
            offer.caller.unpark();
        }
    }
}

/// Dropping it takes an offer back, and waits for the helpers that are seated.
struct Offered<'a>(&'a Shared, &'a Arc<Offer>);

impl Drop for Offered<'_> {
    fn drop(&mut self) {
        let Offered(shared, offer) = *self;
        shared.queue().offers.retain(|(other, _)| !Arc::ptr_eq(other, offer));
        let is_empty = || offer.seated.load(Ordering::Acquire) == 0;
        spin(is_empty);
        while !is_empty() {
            std::thread::park();
        }
    }
}

impl Helpers {
    pub fn new(count: usize) -> Self {
        Helpers {
            count,
            process: Process::current(),
            shared: AssertUnwindSafe(Arc::default()),
            threads: OnceLock::new(),
        }
    }

    fn start(&self) -> AssertUnwindSafe<Vec<JoinHandle<()>>> {
        let start = |index: usize| {
            let shared = Arc::clone(&self.shared);
            let started = std::thread::Builder::new().name(format!("bookend-{index}")).spawn(move || shared.help());
            started
                .inspect_err(|cause| log::warn!("only {index} of {} helper threads started: {cause}", self.count))
                .ok()
        };
        AssertUnwindSafe((0..self.count).map_while(start).collect())
    }

    /// A forked child has none of its parent's threads, and may find their locks held.
    pub fn can_help(&self) -> bool {
        self.process.is_current()
    }

    /// Calls `work` on this thread, and on up to `seats` helpers that get to it before that call returns.
    pub fn run(&self, seats: usize, work: &(dyn Fn() + Sync)) {
        if seats == 0 || !self.can_help() {
            return work();
        }
        self.threads.get_or_init(|| self.start());
        // SAFETY: only the lifetime changes. A helper uses the borrow only while it is seated, it takes a seat only under
        // the queue's lock, and `offered` takes the offer out of the queue and waits for the seats to empty before this
        // function returns or unwinds.
        let work = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
        let offer = Arc::new(Offer { work, caller: std::thread::current(), seated: 0.into(), panic: Mutex::default() });
        let offered = Offered(&self.shared, &offer);
        let sleepers = {
            let mut queue = self.shared.queue();
            queue.offers.push((offer.clone(), seats));
            self.shared.offered.fetch_add(1, Ordering::Relaxed);
            queue.sleepers
        };
        if seats >= sleepers && sleepers > 0 {
            self.shared.woken.notify_all();
        } else {
            (0..seats.min(sleepers)).for_each(|_| self.shared.woken.notify_one());
        }
        work();
        drop(offered);
        if let Some(panic) = offer.panic.lock().unwrap_or_else(PoisonError::into_inner).take() {
            resume_unwind(panic);
        }
    }
}

impl Drop for Helpers {
    fn drop(&mut self) {
        let Some(AssertUnwindSafe(threads)) = self.threads.take() else { return };
        if !self.process.is_current() {
            return std::mem::forget(threads);
        }
        self.shared.queue().is_closed = true;
        self.shared.woken.notify_all();
        threads.into_iter().for_each(|thread| _ = thread.join());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_seat_is_taken_by_a_helper_that_is_free() {
        let (helpers, all) = (Helpers::new(3), Barrier::new(4));
        for _ in 0..50 {
            helpers.run(3, &|| _ = all.wait());
        }
    }

    #[test]
    fn a_call_does_not_wait_for_a_helper_that_is_busy_elsewhere() {
        let (helpers, seated, released) = (Helpers::new(1), Barrier::new(3), Barrier::new(3));
        std::thread::scope(|scope| {
            scope.spawn(|| helpers.run(1, &|| _ = [seated.wait(), released.wait()]));
            seated.wait();
            let calls = AtomicUsize::new(0);
            helpers.run(1, &|| _ = calls.fetch_add(1, Ordering::Relaxed));
            released.wait();
            assert_eq!(calls.into_inner(), 1);
        });
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller_and_the_helper_goes_on() {
        let (helpers, both, caller) = (Helpers::new(1), Barrier::new(2), std::thread::current().id());
        let work = || {
            both.wait();
            assert_eq!(std::thread::current().id(), caller);
        };
        assert!(catch_unwind(AssertUnwindSafe(|| helpers.run(1, &work))).is_err());
        helpers.run(1, &|| _ = both.wait());
    }
}
