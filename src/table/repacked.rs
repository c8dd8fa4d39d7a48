//! A table's bytes in the order that the CPU's panel kernel reads them.

use kernels::rows::{RepackedView, repack};

use super::fresh::COPY_STEP;
use super::{Fresh, Plane, Table};
use crate::error::{Result, error};
use crate::progress::Reporter;
use crate::threads::{Grain, Threads};
use kernels::format::{PANEL, Words};
use kernels::ranges::cut;
use kernels::ranges::take;

#[derive(Clone)]
pub(super) struct Repacked {
    plane: Plane,
    words: Words,
    /// The row that a slice of the table starts at.
    first_row: usize,
}

impl Repacked {
    pub(super) fn slice(&self, first_row: usize) -> Self {
        Repacked { first_row: self.first_row + first_row, ..self.clone() }
    }

    pub(super) fn view(&self, first_row: usize) -> RepackedView<'_> {
        RepackedView { bytes: self.plane.bytes(), words: self.words, first_row: self.first_row + first_row }
    }
}

impl Table {
    /// Whether its bytes are a file's, which take no memory once they are released.
    pub(crate) fn is_mapped(&self) -> bool {
        self.weights.memory.is_mapped()
    }

    /// The same table, with a copy that the CPU reads in place of its own bytes. A mapped source leaves resident memory as
    /// it goes.
    pub(crate) fn repacked(&self, words: Words, threads: &Threads, reporter: &Reporter) -> Result<Table> {
        let (rows, row_bytes) = (self.rows(), self.layout.row_bytes());
        let fresh = Fresh::zeroed(rows.next_multiple_of(PANEL) as u64 * row_bytes as u64);
        let mut fresh =
            fresh.ok_or_else(|| error!(Unsupported, "there is no memory to repack a table of {}", self.layout))?;
        let (mut rest, step_rows) = (fresh.contents_mut(), COPY_STEP.div_ceil(row_bytes).next_multiple_of(PANEL));
        for step in cut(0..rows, step_rows) {
            let source = self.view(step.clone()).bytes;
            let claim = |panels: usize| take(&mut rest, panels * PANEL * row_bytes);
            threads.share(step.len().div_ceil(PANEL), Grain { least: 4, most: 16 }, claim, |panels, out| {
                repack(words, &source[panels.start * PANEL * row_bytes..], row_bytes, out);
            });
            // Reading a page maps its neighbours too, which may be in the step before.
            self.release(step.start.saturating_sub(step_rows)..step.end);
            reporter.report("repacking", self.bytes_of(step).end, self.layout.bytes())?;
        }
        Ok(Table { repacked: Some(Repacked { plane: fresh.into_plane(), words, first_row: 0 }), ..self.clone() })
    }
}
