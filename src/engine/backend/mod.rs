//! The one seam between the engine and a GPU. Without the `gpu` feature the same names stand for types that have no
//! values, so nothing else in the engine asks whether it is on.

#[cfg(not(feature = "gpu"))]
mod absent;
#[cfg(feature = "gpu")]
pub(crate) mod gpu;

#[cfg(not(feature = "gpu"))]
use absent as gpu;
pub(crate) use gpu::{Adapter, EmbeddingOnGpu, HeadOnGpu, Links, OpenGpu, TrainableOnGpu, adapters, load, race};

/// The processor that serves a part. The CPU stands behind a GPU too.
pub(crate) enum Backend<T> {
    Cpu,
    Gpu(T),
}

impl<T> Backend<T> {
    pub fn gpu(&self) -> Option<&T> {
        match self {
            Backend::Cpu => None,
            Backend::Gpu(gpu) => Some(gpu),
        }
    }
}
