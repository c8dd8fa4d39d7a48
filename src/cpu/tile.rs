//! Large batches: a panel of the table is decoded once into the cache, and multiplied in register tiles.
//!
//! Tokens lie along the lanes and weights are broadcast, so a tile needs no horizontal sums, and a block format's
//! scale is applied once for 16 tokens.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::hidden::Levels;
use crate::format::{Blocks, Sink};
use crate::simd::{GROUP, LANES, Lanes, Packed, Simd, unroll, vectorised};
use crate::table::Rows;

/// Tokens in a tile: two vectors.
pub(super) const TOKENS: usize = 2 * LANES;
/// Rows in a panel: a multiple of every kernel's tile.
pub(super) const PANEL: usize = 48;
/// Columns in a panel. Their states for one tile stay in the L1 cache.
const CHUNK: usize = 256;
const GROUPS: usize = CHUNK / GROUP;
/// The times that a tile prefetches in a whole chunk.
const PREFETCHES: usize = 32;

/// The products of one row with the tokens of a tile.
type RowSums = [Lanes; 2];

/// Walks through the next panel's bytes while this one is multiplied.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    address: *const u8,
    stride: usize,
}

impl Cursor {
    #[inline(always)]
    fn prefetch<S: Simd>(&mut self, s: S) {
        s.prefetch(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// A kernel that multiplies decoded rows by 16 tokens.
pub(super) trait Tile<S: Simd> {
    /// The packed states of one tile.
    type Hidden: Sync;
    /// A chunk of one row, decoded.
    type Row: Pod;
    const ROWS: usize;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Self::Row);
    /// Adds the products of `ROWS` rows over `columns` to `sums`.
    fn multiply(
        s: S,
        rows: &[Self::Row],
        columns: Range<usize>,
        hidden: &Self::Hidden,
        sums: &mut [RowSums],
        next: Cursor,
    );
}

/// Writes the product of every row of `table` with every token to `out[token][row]`.
pub(super) fn tiled<S: Simd, T: Tile<S>>(s: S, table: &Rows<'_>, tiles: &[T::Hidden], out: &mut [&mut [f32]]) {
    if tiles.is_empty() {
        return;
    }
    let (rows, width) = (table.layout.rows, table.layout.width);
    let mut panel: Vec<T::Row> = bytemuck::zeroed_vec(PANEL);
    let mut sums = vec![[RowSums::zeroed(); PANEL]; tiles.len()];
    let calls = width.div_ceil(CHUNK) * tiles.len() * PANEL / T::ROWS;
    let stride = (PANEL * table.row_bytes).div_ceil(calls * PREFETCHES);
    for first in (0..rows).step_by(PANEL) {
        let count = PANEL.min(rows - first);
        let mut address = table.bytes.as_ptr().wrapping_add((first + PANEL) * table.row_bytes);
        sums.as_flattened_mut().fill(RowSums::zeroed());
        for start in (0..width).step_by(CHUNK) {
            let columns = start..width.min(start + CHUNK);
            for (i, row) in panel[..count].iter_mut().enumerate() {
                T::decode(s, table, first + i, columns.clone(), row);
            }
            // Past `count`, the panel holds earlier rows, whose sums are dropped.
            let used = &panel[..count.next_multiple_of(T::ROWS)];
            for (hidden, sums) in tiles.iter().zip(&mut sums) {
                for (rows, sums) in used.chunks_exact(T::ROWS).zip(sums.chunks_exact_mut(T::ROWS)) {
                    T::multiply(s, rows, columns.clone(), hidden, sums, Cursor { address, stride });
                    address = address.wrapping_add(stride * PREFETCHES);
                }
            }
        }
        for (token, out) in out.iter_mut().enumerate() {
            for (logit, sums) in out[first..first + count].iter_mut().zip(&sums[token / TOKENS]) {
                *logit = sums[token / LANES % 2].0[token % LANES];
            }
        }
    }
}

/// Any format, exactly: 6 rows by 16 tokens is 12 sums, two vectors of states and one of weights.
pub(super) struct FloatTile;

impl<S: Simd> Tile<S> for FloatTile {
    type Hidden = Vec<Lanes>;
    type Row = [Lanes; CHUNK / LANES];
    const ROWS: usize = 6;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Self::Row) {
        let (weights, padding) = bytemuck::cast_slice_mut(out).split_at_mut(columns.len());
        table.decode(s, row, columns.start, weights);
        padding[..columns.len().next_multiple_of(LANES) - columns.len()].fill(0.0);
    }

    fn multiply(
        s: S,
        rows: &[Self::Row],
        columns: Range<usize>,
        hidden: &Vec<Lanes>,
        out: &mut [RowSums],
        mut next: Cursor,
    ) {
        const ROWS: usize = 6;
        vectorised!(s, {
            let (rows, out) = (&rows[..ROWS], &mut out[..ROWS]);
            let hidden = &hidden.as_chunks::<2>().0.as_chunks::<LANES>().0[columns.start / LANES..];
            let mut sums = [[s.splat(0.0); 2]; ROWS];
            for (i, hidden) in hidden[..columns.len().min(CHUNK).div_ceil(LANES)].iter().enumerate() {
                next.prefetch(s);
                unroll!(lane in [0, 1, 2, 3, 4, 5, 6, 7] {
                    let states = [s.load(&hidden[lane][0].0), s.load(&hidden[lane][1].0)];
                    for r in 0..ROWS {
                        let weight = s.splat(rows[r][i].0[lane]);
                        sums[r] = [s.mul_add(weight, states[0], sums[r][0]), s.mul_add(weight, states[1], sums[r][1])];
                    }
                });
            }
            for r in 0..ROWS {
                for half in 0..2 {
                    out[r][half].0 = s.lanes(s.add(s.load(&out[r][half].0), sums[r][half]));
                }
            }
        });
    }
}

/// Block formats: integer products of 4 rows by 16 tokens, scaled at the end of each run that shares a scale.
pub(super) struct IntegerTile<F>(PhantomData<F>);

/// A chunk of one row of a block format.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct CodeRow {
    codes: [Packed; GROUPS],
    /// For each half of each group.
    scales: [[f32; 2]; GROUPS],
    mins: [f32; GROUPS],
    padding: [f32; GROUPS],
}

struct Unpack<'a, S> {
    s: S,
    first_group: usize,
    row: &'a mut CodeRow,
}

impl<S: Simd> Sink<S> for Unpack<'_, S> {
    #[inline(always)]
    fn mins(&mut self, mins: S::Floats) {
        self.row.mins = self.s.lanes(mins);
    }

    #[inline(always)]
    fn group(&mut self, index: usize, codes: S::Bytes, [low, high]: [S::Floats; 2]) {
        let (s, group) = (self.s, (self.first_group + index) % GROUPS);
        self.row.codes[group] = s.pack_codes(s.codes(codes));
        self.row.scales[group] = [s.lanes(low)[0], s.lanes(high)[0]];
    }
}

impl<S: Simd, F: Blocks> Tile<S> for IntegerTile<F> {
    type Hidden = Levels;
    type Row = CodeRow;
    const ROWS: usize = 4;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut CodeRow) {
        vectorised!(s, {
            for (i, block) in table.part(row, columns).chunks_exact(F::SPEC.block_bytes).enumerate() {
                F::unpack(s, block, &mut Unpack { s, first_group: i * F::SPEC.block_weights / GROUP, row: out });
            }
        });
    }

    fn multiply(s: S, rows: &[CodeRow], columns: Range<usize>, hidden: &Levels, out: &mut [RowSums], mut next: Cursor) {
        const ROWS: usize = 4;
        /// Quads in a group.
        const QUADS: usize = GROUP / 4;
        vectorised!(s, {
            let (rows, out) = (&rows[..ROWS], &mut out[..ROWS]);
            let groups = columns.start / GROUP..columns.end / GROUP;
            let levels = &hidden.levels.as_chunks::<2>().0.as_chunks::<QUADS>().0[groups.clone()];
            let negated_sums = &hidden.negated_sums.as_chunks::<2>().0[groups];
            let runs = if F::SPLIT { 2 } else { 1 };
            for (group, (levels, negated_sums)) in (0..GROUPS).zip(levels.iter().zip(negated_sums)) {
                for _ in 0..PREFETCHES / GROUPS {
                    next.prefetch(s);
                }
                for run in 0..runs {
                    let mut sums = [[s.no_sums(); 2]; ROWS];
                    for quad in run * QUADS / runs..(run + 1) * QUADS / runs {
                        let states = [s.load_levels(&levels[quad][0]), s.load_levels(&levels[quad][1])];
                        for r in 0..ROWS {
                            let codes = s.splat_quad(&rows[r].codes[group], quad);
                            sums[r] = [s.dot(sums[r][0], codes, states[0]), s.dot(sums[r][1], codes, states[1])];
                        }
                    }
                    for r in 0..ROWS {
                        let scale = s.splat(rows[r].scales[group][run]);
                        for half in 0..2 {
                            let mut total = s.mul_add(s.total(sums[r][half]), scale, s.load(&out[r][half].0));
                            if F::MINS && run == 0 {
                                total = s.mul_add(s.splat(rows[r].mins[group]), s.load(&negated_sums[half].0), total);
                            }
                            out[r][half].0 = s.lanes(total);
                        }
                    }
                }
            }
        });
    }
}
