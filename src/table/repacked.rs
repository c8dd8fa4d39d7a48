//! A table's bytes in the order that the CPU's panel kernel reads them.

use kernels::rows::{RepackedView, Repacking};

use super::Plane;

#[derive(Clone)]
pub(super) struct Repacked {
    plane: Plane,
    repacking: Repacking,
    /// The row that a slice of the table starts at.
    first_row: usize,
}

impl Repacked {
    pub(super) fn new(plane: Plane, repacking: Repacking) -> Self {
        Repacked { plane, repacking, first_row: 0 }
    }

    pub(super) fn panel_rows(&self) -> usize {
        self.repacking.panel_rows
    }

    pub(super) fn slice(&self, first_row: usize) -> Self {
        Repacked { first_row: self.first_row + first_row, ..self.clone() }
    }

    pub(super) fn view(&self, first_row: usize) -> RepackedView<'_> {
        RepackedView { bytes: self.plane.bytes(), repacking: self.repacking, first_row: self.first_row + first_row }
    }
}
