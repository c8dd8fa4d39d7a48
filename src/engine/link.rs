//! A vocabulary's use of one GPU, which ends at the first failure.

use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use crate::gpu::Gpu;

pub(crate) struct Link {
    pub gpu: Arc<Gpu>,
    fault: OnceLock<Error>,
}

impl Link {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        Link { gpu, fault: OnceLock::new() }
    }

    /// The first failure. From then on, the CPU serves this GPU's rows.
    pub fn fault(&self) -> Option<&Error> {
        self.fault.get().or(self.gpu.lost.get())
    }

    /// The result of a call, or `None` if the CPU must make it instead.
    pub async fn attempt<T>(&self, call: impl Future<Output = Result<T>>) -> Option<T> {
        if self.fault().is_some() {
            return None;
        }
        call.await.map_err(|error| self.fail(error)).ok()
    }

    pub fn fail(&self, error: Error) {
        self.fault.get_or_init(|| {
            log::warn!("the CPU takes over, as the GPU failed: {error}");
            error
        });
    }
}
