//! Reports from long tasks.

use std::sync::Arc;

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

/// The app's callback, if it gave one.
#[derive(Clone, Default)]
pub(crate) struct Reporter(Option<Arc<Callback>>);

type Callback = dyn Fn(Progress<'_>) + Send + Sync;

impl Reporter {
    pub fn new(callback: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        Reporter(Some(Arc::new(callback)))
    }

    pub fn report(&self, task: &str, done: u64, total: u64) {
        if let Some(callback) = &self.0 {
            callback(Progress { task, done, total });
        }
    }
}

impl std::fmt::Debug for Reporter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if self.0.is_some() { "Some(..)" } else { "None" })
    }
}
