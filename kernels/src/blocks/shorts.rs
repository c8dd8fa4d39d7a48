//! Streaming kernels for block formats: integer products of codes and levels, scaled group by group.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;

use super::rounding::{most_change, safe_peak, short_step, to_shorts};
use crate::format::SmallBlocks;
use crate::products::Prepared;
use crate::rows::Rows;
use crate::simd::{GROUP, Lanes, Packed, Registers, Simd, Vectors, keep_order, vectorised};
use crate::stream::{Ahead, Dot, Prefetch, Streamed, parts, reduce};

/// `None` if a state is too extreme to round.
pub(crate) fn prepare<S: Simd, D: Rounds<S>>(s: S, states: &[&[f32]]) -> Option<Prepared> {
    let with_step = |&state| Some((state, short_step(safe_peak(s, state)?)));
    let states: Vec<(&[f32], f32)> = states.iter().map(with_step).collect::<Option<_>>()?;
    let mut errors = Vec::new();
    let products = Streamed::<S, D>::new(s, &states, |states| D::pack(s, states, &mut errors));
    Some(Prepared { products: Box::new(products), units: states.iter().map(|&(_, step)| step).collect(), errors })
}

/// A kernel whose states are 16-bit levels, with one step for each state.
pub(crate) trait Rounds<S: Simd>: Dot<S> {
    /// Packs states, each given with its step. Adds to `changes` a bound on the norm of each one's rounding.
    fn pack(s: S, states: &[(&[f32], f32)], changes: &mut Vec<f32>) -> Self::Hidden;
}

/// Blocks of 32, with 16-bit levels. With a scale to convert for each group, bytes would be no faster.
pub(crate) struct ShortDot<F>(PhantomData<F>);

/// The kernel that some registers have for blocks of 32.
pub(crate) trait SmallDot<S: Simd>: Registers<S> {
    type Of<F: SmallBlocks>: Rounds<S>;
}

impl<S: Simd> SmallDot<S> for Vectors {
    type Of<F: SmallBlocks> = ShortDot<F>;
}

/// Both are `[group][token]`.
pub(crate) struct Shorts {
    levels: Vec<Packed>,
    /// The products of the levels with the format's zero code.
    zeros: Vec<Lanes>,
}

impl<S: Simd, F: SmallBlocks> Rounds<S> for ShortDot<F> {
    fn pack(s: S, states: &[(&[f32], f32)], changes: &mut Vec<f32>) -> Shorts {
        changes.extend(states.iter().map(most_change));
        let count = states[0].0.len() / GROUP * states.len();
        let mut packed = Shorts { levels: vec![Packed::zeroed(); count], zeros: vec![Lanes::zeroed(); count] };
        vectorised!(s, {
            let zero = s.load_codes(&[F::CODING.zero; GROUP]);
            for (token, &(state, step)) in states.iter().enumerate() {
                for (group, values) in state.as_chunks().0.iter().enumerate() {
                    let (at, levels) = (group * states.len() + token, s.pack_levels(&to_shorts(values, step)));
                    packed.zeros[at].0 = s.lanes(s.total(s.dot(s.no_sums(), zero, s.load_levels(&levels))));
                    packed.levels[at] = levels;
                }
            }
        });
        packed
    }
}

impl<F: SmallBlocks> ShortDot<F> {
    /// Takes `N` blocks off the front of each row.
    #[inline(always)]
    fn blocks<S: Simd, const R: usize, const B: usize, const N: usize>(
        s: S,
        sums: &mut [[S::Floats; B]; R],
        rows: &mut [&[u8]; R],
        levels: &[[Packed; B]; N],
        zeros: &[[Lanes; B]; N],
    ) {
        let (size, mut blocks) = (F::SPEC.block_bytes, *rows);
        for r in 0..R {
            (blocks[r], rows[r]) = rows[r].split_at(N * size);
        }
        for i in 0..N {
            for r in 0..R {
                let block = &blocks[r][i * size..][..size];
                let (codes, scale) = (F::codes(s, block), s.splat_f16([block[0], block[1]]));
                for b in 0..B {
                    let products = s.total(s.dot(s.no_sums(), codes, s.load_levels(&levels[i][b])));
                    let products = if F::CODING.zero == 0 { products } else { s.sub(products, s.load(&zeros[i][b].0)) };
                    sums[r][b] = s.mul_add(products, scale, sums[r][b]);
                }
                if B > 1 {
                    keep_order();
                }
            }
        }
    }
}

impl<S: Simd, F: SmallBlocks> Dot<S> for ShortDot<F> {
    type Hidden = Shorts;
    const VALUE_BYTES: usize = if F::CODING.zero == 0 { 2 } else { 3 };
    const PASSES: &[usize] = if F::CODING.is_signed { &[8, 4, 3, 2, 1] } else { &[1] };

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Shorts,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        /// Blocks in a turn, so as not to prefetch one cache line many times.
        const STEP: usize = 2;
        vectorised!(s, {
            let (size, groups) = (F::SPEC.block_bytes, columns.start / GROUP..columns.end / GROUP);
            let mut rows = parts(table, rows, groups.start * size, groups.len() * size);
            let (levels, last_levels) = hidden.levels.as_chunks::<B>().0[groups.clone()].as_chunks::<STEP>();
            let (zeros, last_zeros) = hidden.zeros.as_chunks::<B>().0[groups].as_chunks::<STEP>();
            let mut sums = [[s.splat(0.0); B]; R];
            let (starts, mut prefetch) = (rows, Prefetch::new(ahead, STEP * size));
            for (levels, zeros) in levels.iter().zip(zeros) {
                prefetch.turn(s, &starts);
                Self::blocks(s, &mut sums, &mut rows, levels, zeros);
            }
            if let (Some(levels), Some(zeros)) = (last_levels.first_chunk::<1>(), last_zeros.first_chunk()) {
                Self::blocks(s, &mut sums, &mut rows, levels, zeros);
            }
            reduce::<S, Vectors, R, B>(s, sums)
        })
    }
}
