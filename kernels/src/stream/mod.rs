//! Small batches, with a row's columns along the lanes: the table streams through registers.

mod dot;
mod strips;

pub(crate) use dot::{Ahead, Dot, Prefetch, parts, reduce};
pub(crate) use strips::Streamed;
