//! The tile for any format, exactly: two registers of tokens by as many rows as leave room for those and a weight.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;

use super::tile::{CHUNK, Cursor, PANEL, PanelSums, Tile, band_of};
use crate::simd::{LANES, LINE, Lanes, Line, Registers, Simd, keep_order, unroll, vectorised};
use crate::table::Rows;

pub(super) struct FloatTile<W>(PhantomData<W>);

/// Packs each band of states as `[column][token / 16]` with a token in each lane, padded with zeros to whole vectors.
pub(super) fn pack<S: Simd, W: Registers<S>>(states: &[&[f32]]) -> Vec<Vec<Line>> {
    let pack = |states: &[&[f32]]| {
        let lines = states.len().div_ceil(LINE);
        let mut packed = vec![Line::zeroed(); lines * states[0].len().next_multiple_of(LANES)];
        for (token, state) in states.iter().enumerate() {
            for (column, &value) in state.iter().enumerate() {
                packed[lines * column + token / LINE].0[token % LINE] = value;
            }
        }
        packed
    };
    states.chunks(band_of::<S, W>()).map(pack).collect()
}

type Row = [Lanes; CHUNK / LANES];

impl<S: Simd, W: Registers<S>> Tile<S> for FloatTile<W> {
    type Hidden = Vec<Vec<Line>>;
    type Row = Row;
    const BAND: usize = band_of::<S, W>();
    const PREFETCHES: usize = PANEL / 12 * 2 * CHUNK / LANES;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Row) {
        let (weights, padding) = bytemuck::cast_slice_mut(out).split_at_mut(columns.len());
        table.decode(s, row, columns.start, weights);
        if !columns.len().is_multiple_of(LANES) {
            padding.fill(0.0);
        }
    }

    fn multiply(
        s: S,
        panel: &[Row; PANEL],
        columns: Range<usize>,
        hidden: &Self::Hidden,
        tokens: Range<usize>,
        out: &mut [PanelSums],
        next: Cursor,
    ) {
        let lines = out.len();
        let hidden = &hidden[tokens.start / Self::BAND][columns.start * lines..];
        let hidden = &hidden[..columns.len().next_multiple_of(LANES) * lines];
        match lines {
            _ if const { S::CRAMPED } => tiles::<S, W, 2, 2, 1>(s, panel, hidden, out, next),
            _ if const { W::PARTS == 2 } => tiles::<S, W, 6, 2, 1>(s, panel, hidden, out, next),
            1 => tiles::<S, W, 12, 1, 1>(s, panel, hidden, out, next),
            _ => tiles::<S, W, 12, 2, 2>(s, panel, hidden, out, next),
        }
    }
}

/// Multiplies a panel, `R` rows at a time, by `V` registers of tokens, which are `L` lines.
fn tiles<S: Simd, W: Registers<S>, const R: usize, const V: usize, const L: usize>(
    s: S,
    panel: &[Row; PANEL],
    hidden: &[Line],
    out: &mut [PanelSums],
    next: Cursor,
) {
    vectorised!(s, {
        let (mut next, hidden, out) = (next, hidden.as_chunks::<L>().0.as_chunks::<LANES>().0, &mut out[..L]);
        for (tile, rows) in (0..PANEL / R).zip(panel.as_chunks::<R>().0) {
            let mut sums = [[W::splat(s, 0.0); V]; R];
            for (i, hidden) in (0..CHUNK / LANES).zip(hidden) {
                for _ in 0..R / 6 {
                    next.prefetch(s);
                }
                unroll!(lane in [0, 1, 2, 3, 4, 5, 6, 7] {
                    let mut states = [W::splat(s, 0.0); V];
                    for v in 0..V {
                        states[v] = W::load(s, &hidden[lane][v / W::PARTS], v % W::PARTS);
                    }
                    for r in 0..R {
                        let weight = W::splat(s, rows[r][i].0[lane]);
                        for v in 0..V {
                            sums[r][v] = W::mul_add(s, weight, states[v], sums[r][v]);
                        }
                    }
                    keep_order();
                });
            }
            for v in 0..V {
                for r in 0..R {
                    let (line, part) = (&mut out[v / W::PARTS][tile * R + r], v % W::PARTS);
                    W::store(s, line, part, W::add(s, W::load(s, line, part), sums[r][v]));
                }
            }
        }
    });
}
