//! Calls from host memory to host memory, as round trips of bounded size and time.

mod gather;
pub(crate) mod gather_proof;
mod head;
pub(crate) mod proof;
mod train;

pub(crate) use train::{GpuTrainable, add_terms};

/// The most results of one round trip: 32 MiB.
const OUTPUT_VALUES: usize = 8 << 20;
