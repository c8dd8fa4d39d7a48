//! The GPU path: devices, pipelines and dispatch.
//!
//! [`gather`] and [`project`] turn a call on GPU buffers into a list of dispatches. The app records that list into its
//! own encoder, or [`host`] wraps it in an upload, a submission and a readback.

mod adapter;
mod device;
mod dispatch;
mod gather;
mod host;
mod pipelines;
mod probe;
mod project;
mod resident;
pub(crate) mod shader;
mod side;
pub(crate) mod timer;
pub(crate) mod tuning;
mod workspace;

pub(crate) use adapter::adapters;
pub(crate) use device::{BINDING_ALIGNMENT, Gpu};
pub(crate) use dispatch::{Place, encode};
pub(crate) use gather::GpuEmbedding;
pub(crate) use project::GpuHead;
pub(crate) use resident::Resident;
pub(crate) use workspace::Workspace;
