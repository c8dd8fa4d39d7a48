//! The GPU path: devices, pipelines and dispatch.
//!
//! [`gather`], [`project`] and [`sample`] turn a call on GPU buffers into a list of dispatches. The app records that list
//! into its own encoder, or [`host`] wraps it in an upload, a submission and a readback.

mod adapter;
mod backward;
mod clock;
mod device;
mod dispatch;
mod gather;
mod host;
mod import;
pub(crate) mod matrices;
mod pipelines;
mod project;
pub(crate) mod quirks;
mod resident;
mod row_cache;
mod sample;
pub(crate) mod screen;
pub(crate) mod shader;
#[cfg(not(target_family = "wasm"))]
mod share;
mod side;
pub(crate) mod timer;
mod trainable;
mod trial;
pub(crate) mod tuning;
pub(crate) mod winners;
mod workspace;

pub(crate) use adapter::adapters;
pub(crate) use device::{BINDING_ALIGNMENT, Gpu};
pub(crate) use dispatch::{Dispatch, Place, encode};
pub(crate) use gather::{Destination, GpuEmbedding, through_distinct_rows};
pub(crate) use import::request_device;
pub(crate) use project::{GpuHead, Hidden};
pub(crate) use resident::Resident;
pub(crate) use row_cache::RowCache;
pub use row_cache::RowCacheStats;
pub(crate) use sample::Answers;
pub(crate) use trainable::GpuTrainable;
pub(crate) use workspace::Workspace;
