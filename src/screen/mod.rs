//! Screening: bounding every logit from a small sketch of the head, so that few rows need an exact score.
//!
//! This module builds a sketch, decides when it serves, and teaches it directions from the states. The kernels are in
//! `kernels::sketch` for the CPU and in `gpu::screen` for a GPU. `docs/screening.md` has the method.

mod build;
mod directions;
#[cfg(feature = "gpu")]
mod fill;
mod learner;
#[cfg(feature = "gpu")]
mod on_gpu;
mod on_host;
mod part;
mod read;
#[cfg(feature = "gpu")]
mod recorded;

#[cfg(feature = "gpu")]
pub(crate) use on_gpu::GpuScreening;
pub(crate) use part::{Admission, Screen};
#[cfg(feature = "gpu")]
pub(crate) use recorded::RecordedDraws;
