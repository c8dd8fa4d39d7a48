//! A lock for wasm. A page's own thread may not sleep, and wasm's standard library is built for one thread.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};

/// Set once a worker has trapped. It may hold a lock or a task for ever, so whoever waits gives up.
pub(crate) static HAS_FAILED: AtomicBool = AtomicBool::new(false);

pub(crate) fn spin_until(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        // A panic would allocate.
        if HAS_FAILED.load(Ordering::Relaxed) {
            std::process::abort();
        }
    }
}

/// It spins, so it is for short work. Panics abort on wasm, so none can leave it held and go on.
pub(crate) struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `with` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Lock { is_held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        spin_until(|| !self.is_held.swap(true, Ordering::Acquire));
        // SAFETY: this thread has just taken the flag, and nothing else touches the value until it is cleared.
        let result = work(unsafe { &mut *self.value.get() });
        self.is_held.store(false, Ordering::Release);
        result
    }
}
