//! Large batches: a panel of the table is decoded once into the cache, and multiplied in register tiles.
//!
//! Tokens lie along the lanes and weights are broadcast, so a tile needs no horizontal sums, and a block format's
//! scale is applied once for a whole vector of tokens.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::dot::CACHE_LINE;
use crate::ranges::cut;
use crate::simd::{LANES, LINE, Line, Registers, Simd, vectorised};
use crate::table::Rows;

/// Rows in a panel: a multiple of every kernel's tile.
pub(super) const PANEL: usize = 48;
/// Columns in a panel. Their states for one tile stay in the L1 cache.
pub(super) const CHUNK: usize = 256;

/// The rows ahead of its decoding that a chunk is asked for.
const DECODED_AHEAD: usize = 3;

/// The products of each row of a panel with one line of tokens.
pub(super) type PanelSums = [Line; PANEL];

/// The tokens in two registers, which is the most that a tile takes: a *band*.
pub(super) const fn band_of<S: Simd, W: Registers<S>>() -> usize {
    2 * LINE / W::PARTS
}

/// Walks through the next panel's bytes while this one is multiplied.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    address: *const u8,
    stride: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn prefetch<S: Simd>(&mut self, s: S) {
        s.prefetch_far(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// A kernel that multiplies decoded rows by a band of tokens.
pub(super) trait Tile<S: Simd> {
    /// The packed states of all tokens.
    type Hidden: Sync;
    /// A chunk of one row, decoded.
    type Row: Pod;
    /// Tokens in a whole band.
    const BAND: usize;
    /// The rows of a panel that are decoded at once, and then multiplied by every band.
    const DECODED: usize = PANEL;
    /// The times that it prefetches for each band, over those rows and a chunk.
    const PREFETCHES: usize;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Self::Row);

    /// The lanes whose sums add up to a token's, in a band of this many.
    fn lanes_each(_tokens: usize) -> usize {
        1
    }

    /// `rows` come with their place in the panel. Adds the products of some tokens over `columns` to `sums`, which has an entry for each line of them.
    fn multiply(
        s: S,
        rows: (&[Self::Row], usize),
        columns: Range<usize>,
        hidden: &Self::Hidden,
        tokens: Range<usize>,
        sums: &mut [PanelSums],
        next: Cursor,
    );
}

/// Writes the product of every row of `table` with every token to `out[token][row]`.
pub(super) fn tiled<S: Simd, T: Tile<S>>(s: S, table: &Rows<'_>, hidden: &T::Hidden, out: &mut [&mut [f32]]) {
    if out.is_empty() {
        return;
    }
    let (rows, width, tokens) = (table.layout.rows, table.layout.width, out.len());
    let mut decoded: Vec<T::Row> = bytemuck::zeroed_vec(T::DECODED);
    let mut sums = vec![PanelSums::zeroed(); tokens.div_ceil(LINE)];
    let stride =
        (T::DECODED * table.row_bytes).div_ceil(width.div_ceil(CHUNK) * tokens.div_ceil(T::BAND) * T::PREFETCHES);
    for first in (0..rows).step_by(PANEL) {
        // Past `count`, the panel holds earlier rows, whose sums are dropped.
        let count = PANEL.min(rows - first);
        let mut address =
            table.bytes.as_ptr().wrapping_add(table.source((first + PANEL).min(rows - 1)) * table.row_bytes);
        sums.as_flattened_mut().fill(Line::zeroed());
        for columns in cut(0..width, CHUNK) {
            let bytes = table.layout.format.bytes_of(columns.start)..table.layout.format.bytes_of(columns.end);
            for part in cut(0..count, T::DECODED) {
                vectorised!(
                    s,
                    for (row, out) in part.clone().zip(&mut decoded) {
                        // With wide registers, the cursor brought the rows only as far as the L2 cache.
                        if T::BAND > LINE {
                            let start = table.source((first + row + DECODED_AHEAD).min(rows - 1)) * table.row_bytes;
                            let ahead = table.bytes.as_ptr().wrapping_add(start);
                            bytes.clone().step_by(CACHE_LINE).for_each(|at| s.prefetch(ahead.wrapping_add(at)));
                        }
                        T::decode(s, table, first + row, columns.clone(), out);
                    }
                );
                for (band, sums) in cut(0..tokens, T::BAND).zip(sums.chunks_mut(T::BAND / LINE)) {
                    T::multiply(
                        s,
                        (&decoded, part.start),
                        columns.clone(),
                        hidden,
                        band,
                        sums,
                        Cursor { address, stride },
                    );
                    address = address.wrapping_add(stride * T::PREFETCHES);
                }
            }
        }
        for (out, sums) in out.chunks_mut(T::BAND).zip(sums.chunks(T::BAND / LINE)) {
            vectorised!(s, write(s, (sums, T::lanes_each(out.len())), first..first + count, out));
        }
    }
}

/// Turns a band's sums, eight rows by eight lanes at a time.
#[inline(always)]
fn write<S: Simd>(s: S, (sums, lanes_each): (&[PanelSums], usize), rows: Range<usize>, out: &mut [&mut [f32]]) {
    for (vector, out) in out.chunks_mut(if lanes_each == 1 { LANES } else { LANES / 2 }).enumerate() {
        for (first, sums) in rows.clone().step_by(LANES).zip(sums[vector / 2].as_chunks::<LANES>().0) {
            let mut vectors = [s.splat(0.0); LANES];
            for row in 0..LANES {
                vectors[row] = s.load(&sums[row].halves()[vector % 2]);
            }
            let mut vectors = s.transpose(vectors);
            if lanes_each == 2 {
                for token in 0..LANES / 2 {
                    vectors[token] = s.add(vectors[2 * token], vectors[2 * token + 1]);
                }
            }
            for (out, logits) in out.iter_mut().zip(vectors) {
                s.prefetch(out.as_ptr().wrapping_add(first + PANEL).cast());
                match out[first..rows.end].first_chunk_mut() {
                    Some(out) => *out = s.lanes(logits),
                    None => out[first..rows.end].copy_from_slice(&s.lanes(logits)[..rows.end - first]),
                }
            }
        }
    }
}
