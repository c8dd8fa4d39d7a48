//! The placements that a vocabulary goes through. All but an automatic load have only the first.

use std::sync::{Arc, OnceLock};

use super::Engine;
use super::background::Background;
use super::parts::Parts;
use crate::error::Result;
use crate::model::Model;
use crate::placement::Placement;

/// A model in one placement.
#[derive(Clone)]
pub(crate) struct Loaded {
    pub model: Model,
    pub parts: Arc<Parts>,
    pub placement: Arc<Placement>,
}

#[derive(Clone)]
pub(crate) struct Loading {
    pub first: Loaded,
    /// What takes over from it, once a slow shader compiler is done.
    pub later: Option<Arc<Background<Result<Loaded>>>>,
    pub for_recording: Option<Arc<ForRecording>>,
}

/// What takes over if the app records a call, where rows have stayed on the host only because that was cheaper.
pub(crate) struct ForRecording {
    pub engine: Engine,
    /// `None` inside if nothing had to move, or could.
    pub loaded: OnceLock<Option<Loaded>>,
}

impl From<Loaded> for Loading {
    fn from(first: Loaded) -> Self {
        Loading { first, later: None, for_recording: None }
    }
}

/// A forked child must not call its parent's GPU driver, even to free.
#[cfg(unix)]
impl Drop for Loading {
    fn drop(&mut self) {
        let has_gpu = self.for_recording.is_some() || self.first.parts.links.count() > 0;
        if has_gpu && !crate::process::may_use_gpus() {
            std::mem::forget(self.clone());
        }
    }
}

impl Loading {
    /// Those so far, in order.
    pub fn stages(&self) -> impl Iterator<Item = &Loaded> {
        let later = self.later.as_ref().and_then(|later| later.outcome()?.as_ref().ok());
        let for_recording = self.for_recording.as_ref().and_then(|stage| stage.loaded.get()?.as_ref());
        [Some(&self.first), later, for_recording].into_iter().flatten()
    }

    pub fn current(&self) -> &Loaded {
        self.stages().last().unwrap_or(&self.first)
    }
}
