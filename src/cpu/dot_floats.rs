//! Streaming kernels that keep the states as floats.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;

use super::dot::{Ahead, Dot, Prefetch, parts, reduce};
use crate::format::Elements;
use crate::simd::{GROUP, LANES, Lanes, Simd, keep_order, unroll, vectorised};
use crate::table::Rows;

/// Float vectors in a group.
const VECTORS: usize = GROUP / LANES;

/// Packs states as `[column / 8][token]`, padded with zeros to whole groups. `column` orders each group.
pub(super) fn pack(states: &[&[f32]], column: impl Fn(usize) -> usize) -> Vec<Lanes> {
    let mut packed = vec![Lanes::zeroed(); states[0].len().div_ceil(GROUP) * VECTORS * states.len()];
    for (token, state) in states.iter().enumerate() {
        let (groups, tail) = state.as_chunks::<GROUP>();
        let last = (!tail.is_empty()).then(|| from_fn(|i| tail.get(i).copied().unwrap_or(0.0)));
        for (group, values) in groups.iter().chain(&last).enumerate() {
            for vector in 0..VECTORS {
                packed[(group * VECTORS + vector) * states.len() + token].0 =
                    from_fn(|lane| values[column(vector * LANES + lane)]);
            }
        }
    }
    packed
}

#[inline(always)]
fn accumulate<S: Simd, const B: usize>(s: S, sums: &mut [S::Floats; B], weights: S::Floats, hidden: &[Lanes; B]) {
    for b in 0..B {
        sums[b] = s.mul_add(weights, s.load(&hidden[b].0), sums[b]);
    }
}

/// Float formats: weights convert in registers.
pub(super) struct FloatDot<F>(PhantomData<F>);

impl<F: Elements> FloatDot<F> {
    const GROUP_BYTES: usize = GROUP * F::SPEC.block_bytes;

    #[inline(always)]
    fn group<S: Simd, const R: usize, const B: usize>(
        s: S,
        sums: &mut [[S::Floats; B]; R],
        rows: &[&[u8]; R],
        start: usize,
        hidden: &[[Lanes; B]; VECTORS],
    ) {
        let mut groups = *rows;
        for group in &mut groups {
            *group = &group[start..start + Self::GROUP_BYTES];
        }
        if F::SPEC.block_bytes == 1 {
            // Bytes convert 32 at a time, and several rows of those would not fit the registers.
            unroll!(r in [0, 1, 2, 3] {
                if let (Some(group), Some(sums)) = (groups.get(r), sums.get_mut(r)) {
                    let weights = F::load_unordered(s, group);
                    for vector in 0..VECTORS {
                        accumulate(s, sums, weights[vector], &hidden[vector]);
                    }
                    keep_order();
                }
            });
            return;
        }
        unroll!(vector in [0, 1, 2, 3] {
            for r in 0..R {
                // The compiler drops the three vectors that are not used.
                accumulate(s, &mut sums[r], F::load_unordered(s, groups[r])[vector], &hidden[vector]);
            }
            keep_order();
        });
    }
}

impl<S: Simd, F: Elements> Dot<S> for FloatDot<F> {
    type Hidden = Vec<Lanes>;
    const VALUE_BYTES: usize = 4;
    const PASSES: &[usize] = if F::SPEC.block_bytes == 1 { &[8, 4, 3, 2, 1] } else { &[4, 3, 2, 1] };

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<Lanes>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        vectorised!(s, {
            let size = F::SPEC.block_bytes;
            let rows = parts(table, rows, columns.start * size, columns.len() * size);
            let hidden = &hidden.as_chunks::<B>().0.as_chunks::<VECTORS>().0[columns.start / GROUP..];
            let whole = columns.len() / GROUP;
            let mut sums = [[s.splat(0.0); B]; R];
            // The ragged end comes first: sums that lived across its calls would be kept in memory.
            if whole * GROUP < columns.len() {
                let mut padded = [[0; GROUP * size_of::<f32>()]; R];
                for r in 0..R {
                    let tail = &rows[r][whole * Self::GROUP_BYTES..];
                    padded[r][..tail.len()].copy_from_slice(tail);
                }
                Self::group(s, &mut sums, &padded.each_ref().map(|row| &row[..]), 0, &hidden[whole]);
            }
            let mut prefetch = Prefetch::new(ahead, Self::GROUP_BYTES);
            for (i, hidden) in hidden[..whole].iter().enumerate() {
                prefetch.turn(s, &rows);
                Self::group(s, &mut sums, &rows, i * Self::GROUP_BYTES, hidden);
            }
            reduce(s, sums)
        })
    }
}

/// Any format, exactly: a piece of each row is decoded to the stack first.
pub(super) struct DecodedDot;

impl<S: Simd> Dot<S> for DecodedDot {
    type Hidden = Vec<Lanes>;
    const VALUE_BYTES: usize = 4;
    const PASSES: &[usize] = &[8, 4, 3, 2, 1];

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<Lanes>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        const PIECE: usize = 256;
        vectorised!(s, {
            let format = table.layout.format;
            let bytes = parts(table, rows, format.bytes_of(columns.start), 0);
            let mut prefetch = Prefetch::new(ahead, format.bytes_of(PIECE));
            let mut decoded = [[Lanes::zeroed(); PIECE / LANES]; R];
            let mut sums = [[s.splat(0.0); B]; R];
            for start in columns.clone().step_by(PIECE) {
                prefetch.turn(s, &bytes);
                let len = PIECE.min(columns.end - start);
                for r in 0..R {
                    let (weights, padding) = bytemuck::cast_slice_mut(&mut decoded[r]).split_at_mut(len);
                    table.decode(s, rows[r], start, weights);
                    padding[..len.next_multiple_of(LANES) - len].fill(0.0);
                }
                // Summing each piece apart keeps the loop's sums in registers, which the calls above would spill.
                let mut piece = [[s.splat(0.0); B]; R];
                let hidden = &hidden.as_chunks::<B>().0[start / LANES..][..len.div_ceil(LANES)];
                for (i, hidden) in hidden.iter().enumerate() {
                    for r in 0..R {
                        accumulate(s, &mut piece[r], s.load(&decoded[r][i].0), hidden);
                    }
                }
                for r in 0..R {
                    for b in 0..B {
                        sums[r][b] = s.add(sums[r][b], piece[r][b]);
                    }
                }
            }
            reduce(s, sums)
        })
    }
}
