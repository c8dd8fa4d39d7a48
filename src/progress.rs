//! Reports from long tasks.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use crate::error::{Result, ensure};

/// How far a download or a conversion has come.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// What is being done, such as `downloading model.safetensors`.
    pub task: &'a str,
    /// Bytes so far. The task's last report has `done == total`.
    pub done: u64,
    /// Bytes in all.
    pub total: u64,
}

/// The app's callbacks, if it gave any. They are only called, so a panic cannot leave them half changed.
#[derive(Clone, Default)]
pub(crate) struct Reporter {
    callback: Option<Arc<AssertUnwindSafe<Box<Callback>>>>,
    is_cancelled: Option<Arc<AssertUnwindSafe<Box<Test>>>>,
}

type Callback = dyn Fn(Progress<'_>) + Send + Sync;
type Test = dyn Fn() -> bool + Send + Sync;

impl Reporter {
    pub fn heard_by(self, callback: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Reporter { callback: Some(Arc::new(AssertUnwindSafe(Box::new(callback)))), ..self }
    }

    pub fn cancelled_by(self, is_cancelled: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Reporter { is_cancelled: Some(Arc::new(AssertUnwindSafe(Box::new(is_cancelled)))), ..self }
    }

    /// With the callbacks of `other` where it has none.
    #[cfg(not(target_family = "wasm"))]
    pub fn or(self, other: &Reporter) -> Self {
        let Reporter { callback, is_cancelled } = other.clone();
        Reporter { callback: self.callback.or(callback), is_cancelled: self.is_cancelled.or(is_cancelled) }
    }

    /// Fails if the app has cancelled the task.
    pub fn report(&self, task: &str, done: u64, total: u64) -> Result<()> {
        if let Some(callback) = &self.callback {
            (callback.0)(Progress { task, done, total });
        }
        ensure!(!self.is_cancelled.as_ref().is_some_and(|test| (test.0)()), Cancelled, "{task} was cancelled");
        Ok(())
    }
}

impl std::fmt::Debug for Reporter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.callback.is_some() { "Some(..)" } else { "None" })
    }
}
