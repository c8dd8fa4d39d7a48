//! Locks. bookend's stay consistent after a panic, so none counts as poisoned.

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(target_family = "wasm")]
pub(crate) use super::spin::Lock;

pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A lock that the tasks of [`Threads::share`](super::Threads::share) may take, on web workers too.
#[cfg(not(target_family = "wasm"))]
pub(crate) struct Lock<T>(Mutex<T>);

#[cfg(not(target_family = "wasm"))]
impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Lock(value.into())
    }

    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        work(&mut locked(&self.0))
    }
}
