//! The streaming kernel for f16 where no instruction converts it.
//!
//! Moving the sign and the other 15 bits into place makes an f32 that is 2^-112 times any finite f16, subnormals
//! included. The states and the results make up that factor between them. Infinities and NaNs are added afterwards.

use std::marker::PhantomData;
use std::ops::Range;

use super::streamed::{LINES, accumulate, padded_ends};
use crate::rows::Rows;
use crate::simd::portable::f16_to_f32;
use crate::simd::{GROUP, LANES, LINE, Line, Registers, Simd, keep_order, largest, unroll, vectorised};
use crate::stream::{Ahead, Dot, Prefetch, parts, reduce};

/// What the states are multiplied by, and what the results are.
pub(crate) const STATE_SCALE: f32 = (1u128 << 72) as f32;
pub(crate) const UNIT: f32 = (1u64 << 40) as f32;

const GROUP_BYTES: usize = 2 * GROUP;
/// The least that [`Simd::largest_halves`] gives for an infinity or a NaN.
pub(crate) const NOT_FINITE: u16 = 0x7C00 << 1;

/// Whether a state's products neither overflow nor lose bits at that scale.
pub(crate) fn suits(state: &[f32]) -> bool {
    let peak = largest(state);
    peak == 0.0 || (1e-12..1e15).contains(&peak)
}

/// The column at a position of a group: a line has its even columns, and then its odd ones.
pub(crate) fn column(position: usize) -> usize {
    position / LINE * LINE + position % LANES * 2 + position / LANES % 2
}

pub(crate) struct HalfDot<W>(PhantomData<W>);

#[inline(always)]
fn multiply<S: Simd, W: Registers<S>, const B: usize>(
    s: S,
    (sums, most): (&mut [W::Floats; B], &mut S::Bytes),
    group: &[u8; GROUP_BYTES],
    hidden: &[[Line; B]; LINES],
) {
    unroll!(line in [0, 1] {
        let halves = s.load_bytes(&group.as_chunks().0[line]);
        let [even, odd] = s.tiny_halves(halves);
        *most = s.largest_halves(*most, halves);
        for part in 0..W::PARTS {
            accumulate::<S, W, B>(s, sums, W::of_vectors(s, [even, odd, even, odd], part), (&hidden[line], part));
        }
    });
    keep_order();
}

/// The sum of the products with a row's infinities and NaNs. `hidden` is `[line][token]`.
#[cold]
#[inline(never)]
fn not_finite(row: &[u8], hidden: &[Line], token: usize, tokens: usize) -> f32 {
    let weights = row.as_chunks().0.iter().map(|&bytes| f16_to_f32(bytes)).enumerate();
    let state = |at: usize| hidden[at / LINE * tokens + token].0[at % 2 * LANES + at % LINE / 2];
    weights.filter(|(_, weight)| !weight.is_finite()).map(|(at, weight)| weight * state(at)).sum()
}

impl<S: Simd, W: Registers<S>> Dot<S> for HalfDot<W> {
    type Hidden = Vec<Line>;
    const VALUE_BYTES: usize = 4;
    const PASSES: &[usize] = &[4, 2, 1];

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<Line>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        vectorised!(s, {
            let rows = parts(table, rows, 2 * columns.start, 2 * columns.len());
            let lines = &hidden[columns.start / LINE * B..];
            let (hidden, whole) = (lines.as_chunks::<B>().0.as_chunks::<LINES>().0, columns.len() / GROUP);
            let (mut sums, mut most) = ([[W::splat(s, 0.0); B]; R], s.splat_quad([0; 4]));
            if whole * GROUP < columns.len() {
                let padded = padded_ends(&rows, whole * GROUP_BYTES);
                for r in 0..R {
                    multiply::<S, W, B>(s, (&mut sums[r], &mut most), &padded[r], &hidden[whole]);
                }
            }
            let mut prefetch = Prefetch::new(ahead, GROUP_BYTES);
            for (i, hidden) in hidden[..whole].iter().enumerate() {
                prefetch.turn(s, &rows);
                unroll!(r in [0, 1, 2, 3] {
                    if let (Some(row), Some(sums)) = (rows.get(r), sums.get_mut(r)) {
                        multiply::<S, W, B>(s, (sums, &mut most), &row.as_chunks().0[i], hidden);
                    }
                });
            }
            let mut totals = reduce::<S, W, R, B>(s, sums);
            if s.any_reaches(most, NOT_FINITE) {
                for (at, total) in totals.as_flattened_mut().iter_mut().enumerate() {
                    *total += not_finite(rows[at / B], lines, at % B, B);
                }
            }
            totals
        })
    }
}
