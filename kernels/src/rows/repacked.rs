//! A table's bytes in the order that the panel kernel reads them: panels of 16 rows, the last padded with zeros. A panel has
//! the first word of each of its rows, then the second of each, and so on.

use std::ops::Range;

use crate::format::{PANEL, Words};

#[derive(Clone, Copy)]
pub struct RepackedView<'a> {
    pub bytes: &'a [u8],
    pub words: Words,
    /// The row of the panels that the rows start at.
    pub first_row: usize,
}

/// Fills whole panels from rows as a file has them.
pub fn repack(words: Words, rows: &[u8], row_bytes: usize, panels: &mut [u8]) {
    for (panel, rows) in panels.chunks_exact_mut(PANEL * row_bytes).zip(rows.chunks(PANEL * row_bytes)) {
        for (lane, row) in rows.chunks_exact(row_bytes).enumerate() {
            each_word(words, 0..row_bytes, |at, len| copy(&mut panel[at * PANEL + lane * len..], &row[at..], len));
        }
    }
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

impl<'a> RepackedView<'a> {
    pub(crate) fn after(self, rows: usize) -> Self {
        Self { first_row: self.first_row + rows, ..self }
    }

    /// The panel that holds a row, and its lane there.
    #[inline(always)]
    pub(crate) fn panel(self, row: usize, row_bytes: usize) -> (&'a [u8], usize) {
        let (row, len) = (self.first_row + row, PANEL * row_bytes);
        (&self.bytes[row / PANEL * len..][..len], row % PANEL)
    }

    /// Fills `out` with whole blocks of a row as its file has them, from the byte `start` on.
    pub(crate) fn restore(self, row: usize, row_bytes: usize, start: usize, out: &mut [u8]) {
        let (panel, lane) = self.panel(row, row_bytes);
        each_word(self.words, start..start + out.len(), |at, len| {
            copy(&mut out[at - start..], &panel[at * PANEL + lane * len..], len)
        });
    }
}
