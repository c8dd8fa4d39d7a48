//! Screening's kernel for a GPU: the sketch's buffers, and the dispatches that read and extend them. `crate::screen` decides
//! when they run.

mod call;
pub(crate) mod learn;
pub(crate) mod record;
mod sketch;
mod trials;

pub(crate) use call::ScreenCall;
pub(crate) use sketch::{GpuLearnt, GpuSketch};
pub(crate) use trials::trials;
