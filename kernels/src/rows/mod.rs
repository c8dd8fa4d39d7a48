//! Borrowed views of a table's rows, which is what every kernel reads.

mod layout;
mod repacked;
mod scales;
mod view;

pub use layout::{Layout, MAX_ROWS, MAX_WIDTH};
pub use repacked::{RepackedView, Repacking};
pub use scales::ScalesView;
pub use view::Rows;
