//! The backward pass of a gather, and an optimiser's step.

mod gradients;
mod step;

pub use gradients::{SKIPPED, Terms};
pub use step::Step;
