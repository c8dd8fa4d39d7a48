//! A vocabulary's use of one GPU, which ends at the first failure.

use std::sync::OnceLock;

use crate::error::Error;

pub(crate) struct Link {
    #[cfg(feature = "gpu")]
    pub gpu: std::sync::Arc<crate::gpu::Gpu>,
    pub(super) fault: OnceLock<Error>,
}

impl Link {
    /// The first failure. From then on, the CPU serves this GPU's rows.
    pub fn fault(&self) -> Option<&Error> {
        #[cfg(feature = "gpu")]
        return self.fault.get().or(self.gpu.lost.get());
        #[cfg(not(feature = "gpu"))]
        self.fault.get()
    }

    /// The result of a call, or `None` if it failed, which ends the GPU's use.
    #[cfg(feature = "gpu")]
    pub fn kept<T>(&self, outcome: crate::Result<T>) -> Option<T> {
        let note = |error| {
            self.fault.get_or_init(|| {
                log::warn!("the CPU takes over, as the GPU failed: {error}");
                error
            })
        };
        outcome.map_err(note).ok()
    }
}
