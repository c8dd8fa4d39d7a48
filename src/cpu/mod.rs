//! The CPU as a device: each operation's kernel, from `bookend-kernels`, shared among threads.

mod device;
mod gather;
mod project;
mod rescore;
mod rounded;
mod sample;

pub(crate) use device::Cpu;
pub(crate) use rescore::{Rescored, Rescorer};
pub(crate) use rounded::{Norms, RoundedScan};
pub(crate) use sample::states_at_once;
