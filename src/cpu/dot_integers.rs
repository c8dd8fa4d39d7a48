//! Streaming kernels for block formats: integer products of codes and levels, scaled group by group.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::dot::{Ahead, Dot, Prefetch, parts, reduce};
use super::rounding::{Rounded, most_change, offsets, short_step, to_shorts};
use crate::format::{LargeBlocks, SmallBlocks};
use crate::memory;
use crate::simd::{
    GROUP, LANES, Lanes, Line, Packed, Registers, Simd, Vectors, in_memory, keep_order, unroll, vectorised,
};
use crate::table::Rows;

/// A kernel whose states are integers, in one unit for each state.
pub(super) trait Rounds<S: Simd>: Dot<S> {
    /// The unit for a state whose largest magnitude is `peak`.
    fn unit(peak: f32) -> f32;
    /// Packs states, each given with its unit. Adds to `changes` a bound on the norm of each one's rounding.
    fn pack(s: S, states: &[(&[f32], f32)], changes: &mut Vec<f32>) -> Self::Hidden;
}

/// Blocks of 32, with 16-bit levels. With a scale to convert for each group, bytes would be no faster.
pub(super) struct ShortDot<F>(PhantomData<F>);

/// The kernel that some registers have for blocks of 32.
pub(super) trait SmallDot<S: Simd>: Registers<S> {
    type Of<F: SmallBlocks>: Rounds<S>;
}

impl<S: Simd> SmallDot<S> for Vectors {
    type Of<F: SmallBlocks> = ShortDot<F>;
}

/// Both are `[group][token]`.
pub(super) struct Shorts {
    levels: Vec<Packed>,
    /// The products of the levels with the format's zero code.
    zeros: Vec<Lanes>,
}

impl<S: Simd, F: SmallBlocks> Rounds<S> for ShortDot<F> {
    fn unit(peak: f32) -> f32 {
        short_step(peak)
    }

    fn pack(s: S, states: &[(&[f32], f32)], changes: &mut Vec<f32>) -> Shorts {
        changes.extend(states.iter().map(most_change));
        let count = states[0].0.len() / GROUP * states.len();
        let mut packed =
            Shorts { levels: memory::filled(Packed::zeroed(), count), zeros: memory::filled(Lanes::zeroed(), count) };
        vectorised!(s, {
            let zero = s.load_codes(&[F::ZERO; GROUP]);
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
                    let products = if F::ZERO == 0 { products } else { s.sub(products, s.load(&zeros[i][b].0)) };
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
    const VALUE_BYTES: usize = if F::ZERO == 0 { 2 } else { 3 };
    const PASSES: &[usize] = &[8, 4, 3, 2, 1];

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

/// Blocks of 256, with levels of one byte and a step for each 32, where ggml has one for each 256.
pub(super) struct ByteDot<F, W>(PhantomData<(F, W)>);

/// 256 values of one state. A line is two groups.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct ByteBlock {
    levels: [Line; 4],
    /// Each group's step, in units.
    factors: [Line; 4],
    offsets: [Line; 4],
    /// The sum of each group's values in units, negated, to multiply by its min. Zeros follow.
    negated_sums: Line,
}

impl<S: Simd, F: LargeBlocks, W: Registers<S>> Rounds<S> for ByteDot<F, W> {
    /// The coarsest step, of a peak over 112, is then within 16 bits.
    fn unit(peak: f32) -> f32 {
        peak / (112.0 * 32_000.0)
    }

    fn pack(s: S, states: &[(&[f32], f32)], changes: &mut Vec<f32>) -> Vec<ByteBlock> {
        let mut blocks = memory::filled(ByteBlock::zeroed(), states[0].0.len() / (LANES * GROUP) * states.len());
        for (token, &(state, unit)) in states.iter().enumerate() {
            let mut change = 0.0;
            for (group, values) in state.as_chunks().0.iter().enumerate() {
                let (block, i) = (&mut blocks[group / LANES * states.len() + token], group % LANES);
                let rounded = Rounded::new(s, values, Some(unit));
                let (factor, levels) = ((rounded.step / unit + 0.5) as i16, bytemuck::must_cast(rounded.levels));
                block.levels[i / 2].halves_mut()[i % 2] = levels;
                block.factors[i / 2].halves_mut()[i % 2] = s.pack_factor(factor);
                block.offsets[i / 2].halves_mut()[i % 2] = vectorised!(s, offsets(s, F::ZERO, [levels]));
                block.negated_sums.0[i] = -f32::from(factor) * rounded.level_sum();
                change = rounded.with_change(change);
            }
            changes.push(change);
        }
        blocks
    }
}

#[inline(always)]
fn multiply_block<S: Simd, F: LargeBlocks, W: Registers<S>, const B: usize>(
    s: S,
    block: &[u8],
    hidden: &[ByteBlock; B],
    sums: &mut [W::Floats; B],
) {
    let (scales, mins) = F::factors(s, block);
    // A whole line of them is permuted in its register.
    let scales = if W::PARTS == 1 { &scales } else { in_memory(&scales) };
    if F::MINS {
        let mins = W::of_vectors(s, [mins, s.splat(0.0), mins, mins], 0);
        for b in 0..B {
            sums[b] = W::mul_add(s, mins, W::load(s, &hidden[b].negated_sums, 0), sums[b]);
        }
    }
    unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
        let (line, part) = (group / 2, group % 2);
        if part < W::PARTS {
            let picks = [F::scale_at(group, 0), F::scale_at(group, 1), F::scale_at(group | 1, 0), F::scale_at(group | 1, 1)];
            let (codes, scale) = (F::codes::<S, W>(s, block, group), W::pick(s, scales, picks));
            for b in 0..B {
                let ByteBlock { levels, factors, offsets, .. } = &hidden[b];
                let start = if F::ZERO == 0 { W::splat_quad(s, [0; 4]) } else { W::load_bytes(s, &offsets[line], part) };
                let products = W::byte_dot(s, false, start, codes, W::load_bytes(s, &levels[line], part));
                sums[b] = W::mul_add(s, W::byte_total_times(s, products, &factors[line], part), scale, sums[b]);
            }
            if B > 1 {
                keep_order();
            }
        }
    });
}

impl<S: Simd, F: LargeBlocks, W: Registers<S>> Dot<S> for ByteDot<F, W> {
    /// `[block][token]`.
    type Hidden = Vec<ByteBlock>;
    const VALUE_BYTES: usize = if F::ZERO == 0 { 2 } else { 3 };
    const PASSES: &[usize] = &[4, 3, 2, 1];
    const ROOMY: bool = W::PARTS == 1;

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<ByteBlock>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        vectorised!(s, {
            let (weights, size) = (F::SPEC.block_weights, F::SPEC.block_bytes);
            let blocks = columns.start / weights..columns.end / weights;
            let mut rows = parts(table, rows, blocks.start * size, blocks.len() * size);
            let mut sums = [[W::splat(s, 0.0); B]; R];
            let (starts, mut prefetch) = (rows, Prefetch::new(ahead, size));
            for hidden in &hidden.as_chunks::<B>().0[blocks] {
                prefetch.turn(s, &starts);
                unroll!(r in [0, 1, 2, 3] {
                    if let (Some(row), Some(sums)) = (rows.get_mut(r), sums.get_mut(r)) {
                        let (block, rest) = row.split_at(size);
                        // Otherwise the compiler would keep the state from row to row, by copying it to the stack.
                        multiply_block::<S, F, W, B>(s, block, std::hint::black_box(hidden), sums);
                        *row = rest;
                    }
                });
            }
            reduce::<S, W, R, B>(s, sums)
        })
    }
}
