//! The tile for any format, exactly: two registers of tokens by as many rows as leave room for those and a weight.

use std::ops::Range;

use bytemuck::Zeroable;

use crate::rows::Rows;
use crate::simd::{LANES, LINE, Lanes, Line, Registers, Simd, keep_order, unroll, vectorised};

/// Rows in a step: a multiple of every tile, and of a panel.
pub(crate) const STEP: usize = 48;
/// Columns in a chunk. Their states for one tile stay in the L1 cache.
pub(crate) const CHUNK: usize = 256;

/// The products of each row of a step with one line of tokens.
pub(crate) type StepSums = [Line; STEP];

/// Walks through the next step's bytes while this one is multiplied.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub address: *const u8,
    pub stride: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn prefetch<S: Simd>(&mut self, s: S) {
        s.prefetch_far(self.address);
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// A chunk of one row, decoded.
pub(crate) type Row = [Lanes; CHUNK / LANES];

/// The tokens in two registers, which is the most that a tile takes: a *band*.
pub(crate) const fn band_of<S: Simd, W: Registers<S>>() -> usize {
    2 * LINE / W::PARTS
}

/// The rows that are decoded, and then multiplied by every band. Two lines of states overflow the L1 cache anyway, so there
/// it is the rows that stay in it.
pub(crate) const fn decoded_at_once<S: Simd, W: Registers<S>>() -> usize {
    if W::PARTS == 1 { 12 } else { STEP }
}

/// Over those rows and a chunk.
pub(crate) const fn prefetches_for_a_band<S: Simd, W: Registers<S>>() -> usize {
    decoded_at_once::<S, W>() / 6 * CHUNK / LANES
}

/// Packs each band of states as `[column][token / 16]` with a token in each lane, padded with zeros to whole vectors.
pub(crate) fn pack<S: Simd, W: Registers<S>>(states: &[&[f32]]) -> Vec<Vec<Line>> {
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

pub(crate) fn decode<S: Simd>(s: S, table: &Rows<'_>, row: usize, columns: Range<usize>, out: &mut Row) {
    let (weights, padding) = bytemuck::cast_slice_mut(out).split_at_mut(columns.len());
    table.decode(s, row, columns.start, weights);
    if !columns.len().is_multiple_of(LANES) {
        padding.fill(0.0);
    }
}

/// Adds the products of a band over `columns` to `out`, which has an entry for each of its lines. The rows come with their
/// place in the step.
pub(crate) fn multiply<S: Simd, W: Registers<S>>(
    s: S,
    decoded: (&[Row], usize),
    columns: Range<usize>,
    hidden: &[Line],
    out: &mut [StepSums],
    next: Cursor,
) {
    let lines = out.len();
    let hidden = &hidden[columns.start * lines..];
    let hidden = &hidden[..columns.len().next_multiple_of(LANES) * lines];
    match lines {
        _ if const { S::CRAMPED } => tiles::<S, W, 2, 2, 1>(s, decoded, hidden, out, next),
        _ if const { W::PARTS == 2 } => tiles::<S, W, 6, 2, 1>(s, decoded, hidden, out, next),
        1 => tiles::<S, W, 12, 1, 1>(s, decoded, hidden, out, next),
        _ => tiles::<S, W, 12, 2, 2>(s, decoded, hidden, out, next),
    }
}

/// Multiplies them, `R` rows at a time, by `V` registers of tokens, which are `L` lines.
fn tiles<S: Simd, W: Registers<S>, const R: usize, const V: usize, const L: usize>(
    s: S,
    (decoded, first): (&[Row], usize),
    hidden: &[Line],
    out: &mut [StepSums],
    next: Cursor,
) {
    vectorised!(s, {
        let (mut next, hidden, out) = (next, hidden.as_chunks::<L>().0.as_chunks::<LANES>().0, &mut out[..L]);
        for (tile, rows) in (0..STEP / R).zip(decoded.as_chunks::<R>().0) {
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
