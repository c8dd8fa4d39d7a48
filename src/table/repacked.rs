//! A table's bytes in the order that the CPU's panel kernel reads them.

use kernels::format::Words;
use kernels::rows::RepackedView;

use super::Plane;

#[derive(Clone)]
pub(super) struct Repacked {
    plane: Plane,
    words: Words,
    /// The row that a slice of the table starts at.
    first_row: usize,
}

impl Repacked {
    pub(super) fn new(plane: Plane, words: Words) -> Self {
        Repacked { plane, words, first_row: 0 }
    }

    pub(super) fn slice(&self, first_row: usize) -> Self {
        Repacked { first_row: self.first_row + first_row, ..self.clone() }
    }

    pub(super) fn view(&self, first_row: usize) -> RepackedView<'_> {
        RepackedView { bytes: self.plane.bytes(), words: self.words, first_row: self.first_row + first_row }
    }
}
