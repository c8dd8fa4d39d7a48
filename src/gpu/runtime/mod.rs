//! A device, and running work on it. Nothing here knows of tables or tokens.
//!
//! Work is a [`Recording`]. A [`Workspace`] encodes one into the app's encoder, and [`Gpu::round_trip`] submits the same
//! recording by itself, reads its output back and checks its seal.

mod buffer;
mod compile;
mod device;
mod encode;
pub(crate) mod matrices;
mod parameters;
mod pipelines;
mod profile;
mod program;
pub(crate) mod quirks;
mod readbacks;
mod receipts;
mod recording;
mod round_trip;
mod timer;
mod trial;
#[cfg(test)]
mod watch;
mod workspace;

pub(crate) use buffer::Buffer;
pub(crate) use device::Gpu;
#[cfg(test)]
pub(crate) use encode::{Sealing, seal_program};
#[cfg(test)]
pub(crate) use parameters::Layout;
pub(crate) use parameters::parameters;
pub(crate) use profile::{Abilities, BINDING_ALIGNMENT, MAX_WORKGROUPS, Profile, THREADS, Vendor};
pub(crate) use program::Program;
pub(crate) use readbacks::Readbacks;
pub(crate) use receipts::Receipts;
pub(crate) use recording::{Binding, Place, Recording, Scratch, Window};
pub(crate) use timer::Timer;
#[cfg(test)]
pub(crate) use trial::trials;
pub(crate) use workspace::{SEAL_BITS, Workspace};
