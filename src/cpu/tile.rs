//! Large batches: a panel of the table is decoded once into the cache, and multiplied in register tiles.
//!
//! Tokens lie along the lanes and weights are broadcast, so a tile needs no horizontal sums, and a block format's
//! scale is applied once for a whole vector of tokens.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::simd::{LANES, Lanes, Simd, vectorised};
use crate::table::Rows;

/// Rows in a panel: a multiple of every kernel's tile.
pub(super) const PANEL: usize = 48;
/// Columns in a panel. Their states for one tile stay in the L1 cache.
pub(super) const CHUNK: usize = 256;

/// The products of each row of a panel with one vector of tokens.
pub(super) type PanelSums = [Lanes; PANEL];

/// Walks through the next panel's bytes while this one is multiplied.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    address: *const u8,
    stride: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn prefetch<S: Simd>(&mut self, s: S) {
        s.prefetch(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// A kernel that multiplies decoded rows by one or two vectors of tokens.
pub(super) trait Tile<S: Simd> {
    /// The packed states of all tokens.
    type Hidden: Sync;
    /// A chunk of one row, decoded.
    type Row: Pod;
    /// The times that it prefetches for each vector of tokens, over a whole panel and chunk.
    const PREFETCHES: usize;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Self::Row);

    /// Adds the products over `columns` to `sums`, which has an entry for vector `2 * pair`, and for the next if
    /// there is one.
    fn multiply(
        s: S,
        panel: &[Self::Row; PANEL],
        columns: Range<usize>,
        hidden: &Self::Hidden,
        pair: usize,
        sums: &mut [PanelSums],
        next: Cursor,
    );
}

/// Writes the product of every row of `table` with every token to `out[token][row]`.
pub(super) fn tiled<S: Simd, T: Tile<S>>(s: S, table: &Rows<'_>, hidden: &T::Hidden, out: &mut [&mut [f32]]) {
    if out.is_empty() {
        return;
    }
    let (rows, width) = (table.layout.rows, table.layout.width);
    let mut panel: Box<[T::Row; PANEL]> = bytemuck::zeroed_box();
    let mut sums = vec![PanelSums::zeroed(); out.len().div_ceil(LANES)];
    let stride = (PANEL * table.row_bytes).div_ceil(width.div_ceil(CHUNK) * sums.len() * T::PREFETCHES);
    for first in (0..rows).step_by(PANEL) {
        // Past `count`, the panel holds earlier rows, whose sums are dropped.
        let count = PANEL.min(rows - first);
        let mut address =
            table.bytes.as_ptr().wrapping_add(table.source((first + PANEL).min(rows - 1)) * table.row_bytes);
        sums.as_flattened_mut().fill(Lanes::zeroed());
        for start in (0..width).step_by(CHUNK) {
            let columns = start..width.min(start + CHUNK);
            vectorised!(
                s,
                for (i, row) in panel[..count].iter_mut().enumerate() {
                    T::decode(s, table, first + i, columns.clone(), row);
                }
            );
            for (pair, sums) in sums.chunks_mut(2).enumerate() {
                T::multiply(s, &panel, columns.clone(), hidden, pair, sums, Cursor { address, stride });
                address = address.wrapping_add(stride * sums.len() * T::PREFETCHES);
            }
        }
        for (token, out) in out.iter_mut().enumerate() {
            for (logit, sums) in out[first..first + count].iter_mut().zip(&sums[token / LANES]) {
                *logit = sums.0[token % LANES];
            }
            for line in 0..PANEL * size_of::<f32>() / 64 {
                s.prefetch(out.as_ptr().wrapping_add(first + PANEL + 16 * line).cast());
            }
        }
    }
}
