//! Screening's kernels for the CPU: making a sketch of a head, and bounding every logit from it.

mod encode;
mod layout;
mod probe;
mod rotation;
mod scan;

pub use encode::{Basis, coefficient_line, snap_to_levels};
pub use layout::{BAND, DEVIATIONS, DIRECTIONS, LEARNT_DIRECTIONS, Line, Shape, TABLE_DIRECTIONS};
pub use probe::Probe;
pub use rotation::ROUNDS;
pub use scan::{Bounds, Scan};
