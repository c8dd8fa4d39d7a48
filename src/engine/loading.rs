//! The placements that a vocabulary goes through. All but an automatic load have only the first.

use std::sync::Arc;

use super::parts::Parts;
use crate::error::Result;
use crate::model::Model;
use crate::placement::Placement;
use crate::threads::Background;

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
}

impl From<Loaded> for Loading {
    fn from(first: Loaded) -> Self {
        Loading { first, later: None }
    }
}

/// A forked child must not call its parent's GPU driver, even to free.
#[cfg(unix)]
impl Drop for Loading {
    fn drop(&mut self) {
        let has_gpu = self.later.is_some() || self.first.parts.links.count() > 0;
        if has_gpu && !crate::process::may_use_gpus() {
            std::mem::forget(self.clone());
        }
    }
}

impl Loading {
    /// Those so far, in order.
    pub fn stages(&self) -> impl Iterator<Item = &Loaded> {
        let later = self.later.as_ref().and_then(|later| later.outcome()?.as_ref().ok());
        [Some(&self.first), later].into_iter().flatten()
    }

    /// The placement as it will stay. No CPU can stand in for a recorded call, so that waits for the compiler.
    pub fn settled(&self) -> &Loaded {
        self.later.iter().for_each(|later| _ = later.wait());
        self.current()
    }

    pub fn current(&self) -> &Loaded {
        self.stages().last().unwrap_or(&self.first)
    }
}
