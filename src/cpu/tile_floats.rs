//! The tile for any format, exactly: two registers of tokens by as many rows as leave room for those and a weight.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;

use super::tile::{CHUNK, Cursor, PANEL, PanelSums, Tile, band_of};
use crate::memory;
use crate::simd::{LANES, LINE, Lanes, Line, Registers, Simd, keep_order, unroll, vectorised};
use crate::table::Rows;

pub(super) struct FloatTile<W>(PhantomData<W>);

/// Packs each band of states as `[column][token / 16]` with a token in each lane, padded with zeros to whole vectors.
pub(super) fn pack<S: Simd, W: Registers<S>>(states: &[&[f32]]) -> Vec<Vec<Line>> {
    let pack = |states: &[&[f32]]| {
        let lines = states.len().div_ceil(LINE);
        let mut packed = memory::filled(Line::zeroed(), lines * states[0].len().next_multiple_of(LANES));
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
    /// Two lines of states overflow the L1 cache anyway, so there it is the rows that stay in it.
    const DECODED: usize = if W::PARTS == 1 { 12 } else { PANEL };
    const PREFETCHES: usize = <Self as Tile<S>>::DECODED / 6 * CHUNK / LANES;

    fn decode(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Row) {
        let (weights, padding) = bytemuck::cast_slice_mut(out).split_at_mut(columns.len());
        table.decode(s, row, columns.start, weights);
        if !columns.len().is_multiple_of(LANES) {
            padding.fill(0.0);
        }
    }

    fn multiply(
        s: S,
        panel: (&[Row], usize),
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
    (panel, first): (&[Row], usize),
    hidden: &[Line],
    out: &mut [PanelSums],
    next: Cursor,
) {
    vectorised!(s, {
        let (mut next, hidden, out) = (next, hidden.as_chunks::<L>().0.as_chunks::<LANES>().0, &mut out[..L]);
        for (tile, rows) in (0..PANEL / R).zip(panel.as_chunks::<R>().0) {
            let rows: &[f32] = bytemuck::cast_slice(rows);
            let mut sums = [[W::splat(s, 0.0); V]; R];
            // wasm keeps no order, so its loop stays rolled, or it would spill.
            let (rolled, unrolled) = hidden.split_at(if S::CRAMPED { hidden.len() } else { 0 });
            for (i, hidden) in (0..CHUNK).zip(rolled.as_flattened()) {
                column::<S, W, R, V, L>(s, &mut sums, rows, i, hidden);
            }
            for (i, hidden) in (0..CHUNK / LANES).zip(unrolled) {
                for _ in 0..R / 6 {
                    next.prefetch(s);
                }
                // An address with an index would split each multiply-add that broadcasts its weight in two.
                let rows = if V == 1 { std::hint::black_box(&rows[i * LANES..]) } else { &rows[i * LANES..] };
                let rows = &rows[..(R - 1) * CHUNK + LANES];
                unroll!(lane in [0, 1, 2, 3, 4, 5, 6, 7] {
                    column::<S, W, R, V, L>(s, &mut sums, rows, lane, &hidden[lane]);
                    keep_order();
                });
            }
            for v in 0..V {
                for r in 0..R {
                    let (line, part) = (&mut out[v / W::PARTS][first + tile * R + r], v % W::PARTS);
                    W::store(s, line, part, W::add(s, W::load(s, line, part), sums[r][v]));
                }
            }
        }
    });
}

#[inline(always)]
fn column<S: Simd, W: Registers<S>, const R: usize, const V: usize, const L: usize>(
    s: S,
    sums: &mut [[W::Floats; V]; R],
    rows: &[f32],
    at: usize,
    hidden: &[Line; L],
) {
    let mut states = [W::splat(s, 0.0); V];
    for v in 0..V {
        states[v] = W::load(s, &hidden[v / W::PARTS], v % W::PARTS);
    }
    for r in 0..R {
        let weight = W::splat(s, rows[r * CHUNK + at]);
        for v in 0..V {
            sums[r][v] = W::mul_add(s, weight, states[v], sums[r][v]);
        }
    }
}
