//! The tile for any format, exactly: 6 rows by 16 tokens is 12 sums, two vectors of states and one of weights.

use std::ops::Range;

use bytemuck::Zeroable;

use super::tile::{CHUNK, Cursor, PANEL, PanelSums, Tile};
use crate::simd::{GROUP, LANES, Lanes, Simd, keep_order, unroll, vectorised};
use crate::table::Rows;

const ROWS: usize = 6;

/// Packs up to 16 states as `[column][token / 8]` with a token in each lane, padded with zeros to whole groups.
pub(super) fn pack(states: &[&[f32]]) -> Vec<Lanes> {
    let mut packed = vec![Lanes::zeroed(); 2 * states[0].len().next_multiple_of(GROUP)];
    for (token, state) in states.iter().enumerate() {
        for (column, &value) in state.iter().enumerate() {
            packed[2 * column + token / LANES].0[token % LANES] = value;
        }
    }
    packed
}

pub(super) struct FloatTile;

impl<S: Simd> Tile<S> for FloatTile {
    /// For each pair of vectors, from [`pack`].
    type Hidden = Vec<Vec<Lanes>>;
    type Row = [Lanes; CHUNK / LANES];
    const PREFETCHES: usize = PANEL / ROWS * CHUNK / LANES / 2;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Self::Row) {
        let (weights, padding) = bytemuck::cast_slice_mut(out).split_at_mut(columns.len());
        table.decode(s, row, columns.start, weights);
        if !columns.len().is_multiple_of(LANES) {
            padding.fill(0.0);
        }
    }

    fn multiply(
        s: S,
        panel: &[Self::Row; PANEL],
        columns: Range<usize>,
        hidden: &Self::Hidden,
        pair: usize,
        out: &mut [PanelSums],
        next: Cursor,
    ) {
        vectorised!(s, {
            let mut next = next;
            let hidden = &hidden[pair].as_chunks::<2>().0.as_chunks::<LANES>().0[columns.start / LANES..];
            let hidden = &hidden[..columns.len().div_ceil(LANES)];
            for (tile, rows) in panel.as_chunks::<ROWS>().0.iter().enumerate() {
                let mut sums = [[s.splat(0.0); 2]; ROWS];
                for (i, hidden) in (0..CHUNK / LANES).zip(hidden) {
                    next.prefetch(s);
                    unroll!(lane in [0, 1, 2, 3, 4, 5, 6, 7] {
                        let states = [s.load(&hidden[lane][0].0), s.load(&hidden[lane][1].0)];
                        for r in 0..ROWS {
                            let weight = s.splat(rows[r][i].0[lane]);
                            sums[r][0] = s.mul_add(weight, states[0], sums[r][0]);
                            sums[r][1] = s.mul_add(weight, states[1], sums[r][1]);
                        }
                        keep_order();
                    });
                }
                unroll!(vector in [0, 1] {
                    if let Some(out) = out.get_mut(vector) {
                        for (out, sums) in out[tile * ROWS..][..ROWS].iter_mut().zip(&sums) {
                            out.0 = s.lanes(s.add(s.load(&out.0), sums[vector]));
                        }
                    }
                });
            }
        });
    }
}
