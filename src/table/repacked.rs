//! A table's bytes in the order that the CPU's panel kernel reads them.

use std::ops::Range;

use super::fresh::COPY_STEP;
use super::{Fresh, Plane, Table};
use crate::error::{Result, error};
use crate::format::{PANEL, Words};
use crate::progress::Reporter;
use crate::ranges::cut;
use crate::threads::{Grain, Threads, take};

/// Panels of 16 rows, the last padded with zeros. A panel has the first word of each of its rows, then the second of each,
/// and so on.
#[derive(Clone)]
pub(super) struct Repacked {
    plane: Plane,
    words: Words,
    /// The row that a slice of the table starts at.
    first_row: usize,
}

#[derive(Clone, Copy)]
pub(super) struct RepackedView<'a> {
    bytes: &'a [u8],
    words: Words,
    first_row: usize,
}

/// Calls `each` with the place of every word in some whole blocks of a row.
#[inline(always)]
fn each_word(words: Words, bytes: Range<usize>, mut each: impl FnMut(usize, usize)) {
    let (lead, whole) = (words.lead, (words.block_bytes - words.lead) / 4);
    for block in bytes.step_by(words.block_bytes) {
        each(block, lead);
        (0..whole).for_each(|word| each(block + lead + 4 * word, 4));
        each(block + lead + 4 * whole, (words.block_bytes - lead) % 4);
    }
}

/// Copies a word. Nearly all are whole, and a known length needs no call.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8], len: usize) {
    match len {
        4 => to[..4].copy_from_slice(&from[..4]),
        _ => to.iter_mut().zip(from).take(len).for_each(|(to, from)| *to = *from),
    }
}

impl Repacked {
    pub(super) fn slice(&self, first_row: usize) -> Self {
        Repacked { first_row: self.first_row + first_row, ..self.clone() }
    }

    pub(super) fn view(&self, first_row: usize) -> RepackedView<'_> {
        RepackedView { bytes: self.plane.bytes(), words: self.words, first_row: self.first_row + first_row }
    }
}

impl<'a> RepackedView<'a> {
    pub fn after(self, rows: usize) -> Self {
        Self { first_row: self.first_row + rows, ..self }
    }

    /// The panel that holds a row, and its lane there.
    #[inline(always)]
    pub fn panel(self, row: usize, row_bytes: usize) -> (&'a [u8], usize) {
        let (row, len) = (self.first_row + row, PANEL * row_bytes);
        (&self.bytes[row / PANEL * len..][..len], row % PANEL)
    }

    /// Fills `out` with whole blocks of a row as its file has them, from the byte `start` on.
    pub fn restore(self, row: usize, row_bytes: usize, start: usize, out: &mut [u8]) {
        let (panel, lane) = self.panel(row, row_bytes);
        each_word(self.words, start..start + out.len(), |at, len| {
            copy(&mut out[at - start..], &panel[at * PANEL + lane * len..], len)
        });
    }
}

impl Table {
    /// Whether its bytes are a file's, which take no memory once they are released.
    pub(crate) fn is_mapped(&self) -> bool {
        self.weights.memory.is_mapped()
    }

    pub(crate) fn is_repacked(&self) -> bool {
        self.repacked.is_some()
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
                let source = source[panels.start * PANEL * row_bytes..].chunks(PANEL * row_bytes);
                for (panel, rows) in out.chunks_exact_mut(PANEL * row_bytes).zip(source) {
                    for (lane, row) in rows.chunks_exact(row_bytes).enumerate() {
                        each_word(words, 0..row_bytes, |at, len| {
                            copy(&mut panel[at * PANEL + lane * len..], &row[at..], len)
                        });
                    }
                }
            });
            // Reading a page maps its neighbours too, which may be in the step before.
            self.release(step.start.saturating_sub(step_rows)..step.end);
            reporter.report("repacking", self.bytes_of(step).end, self.layout.bytes())?;
        }
        Ok(Table { repacked: Some(Repacked { plane: fresh.into_plane(), words, first_row: 0 }), ..self.clone() })
    }
}
