//! Ids to rows, in any layout and float type.

mod shape;
mod tiles;
mod transpose;

pub use shape::{Bags, Grid};
pub(crate) use tiles::SIDE_BY_SIDE;
pub use tiles::{Source, gather};
