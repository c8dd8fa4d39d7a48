//! AVX-512's streaming kernel for blocks of 32. It has the 16-bit levels of `ShortDot`, and converts one sum and one
//! register of scales for two or four blocks.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Zeroable, must_cast};

use super::rounding::{most_change, to_shorts};
use super::shorts::{Rounds, SmallDot};
use crate::format::SmallBlocks;
use crate::rows::Rows;
use crate::simd::avx512::{Avx512, Zmm};
use crate::simd::avx512_blocks::Bundle;
use crate::simd::{GROUP, LINE, Line, Registers, Simd, keep_order, unroll, vectorised};
use crate::stream::{Ahead, Dot, Prefetch, parts, reduce};

pub(crate) struct BundleDot<F>(PhantomData<F>);

impl SmallDot<Avx512> for Zmm {
    type Of<F: SmallBlocks> = BundleDot<F>;
}

impl<F: SmallBlocks> BundleDot<F> {
    const BLOCKS: usize = if F::CODING.is_signed { 2 } else { 4 };
    const BYTES: usize = Self::BLOCKS * F::SPEC.block_bytes;
    /// For one bundle of one token: its levels, and then any sums that make the format's zero code add nothing.
    const LINES: usize = Self::BLOCKS + (F::CODING.zero != 0) as usize;

    /// Multiplies `len` bytes of each row, from `start`.
    #[inline(always)]
    fn bundles<const R: usize, const B: usize>(
        s: Avx512,
        sums: &mut [[<Zmm as Registers<Avx512>>::Floats; B]; R],
        rows: &[&[u8]; R],
        [start, len]: [usize; 2],
        hidden: &[Line],
    ) {
        // Two rows share each load of levels, and more would not fit the registers.
        unroll!(r in [0, 2] {
            if let (Some([first, second]), Some(sums)) = (rows.get(r..r + 2), sums.get_mut(r..r + 2)) {
                let bundles = [Self::unpack(s, &first[start..][..len]), Self::unpack(s, &second[start..][..len])];
                for b in 0..B {
                    let lines = &hidden[b * Self::LINES..][..Self::LINES];
                    for r in 0..2 {
                        sums[r][b] = bundles[r].multiply(s, sums[r][b], lines, lines.get(Self::BLOCKS));
                    }
                    if B > 1 {
                        keep_order();
                    }
                }
            }
        });
    }

    #[inline(always)]
    fn unpack(s: Avx512, bytes: &[u8]) -> Bundle {
        if F::CODING.is_signed { Bundle::of_bytes(s, bytes) } else { Bundle::of_nibbles(s, bytes) }
    }
}

impl<F: SmallBlocks> Rounds<Avx512> for BundleDot<F> {
    fn pack(s: Avx512, states: &[(&[f32], f32)], changes: &mut Vec<f32>) -> Vec<Line> {
        changes.extend(states.iter().map(most_change));
        let bundles = states[0].0.len().div_ceil(Self::BLOCKS * GROUP);
        let mut packed = vec![Line::zeroed(); bundles * states.len() * Self::LINES];
        for (at, lines) in packed.chunks_exact_mut(Self::LINES).enumerate() {
            let ((state, step), mut levels) = (states[at % states.len()], [[0; GROUP]; 4]);
            let groups = &state.as_chunks().0[at / states.len() * Self::BLOCKS..];
            vectorised!(s, {
                for (levels, values) in levels[..Self::BLOCKS].iter_mut().zip(groups) {
                    *levels = to_shorts(values, step);
                }
            });
            let mut starts = [0; LINE];
            for (register, line) in lines[..Self::BLOCKS].iter_mut().enumerate() {
                let ours: [i16; GROUP] =
                    from_fn(|lane| levels.as_flattened()[Bundle::column(Self::BLOCKS, register, lane)]);
                (0..GROUP).for_each(|lane| starts[lane / 2] -= i32::from(F::CODING.zero) * i32::from(ours[lane]));
                *line = must_cast(ours);
            }
            lines[Self::BLOCKS..].fill(must_cast(starts));
        }
        packed
    }
}

impl<F: SmallBlocks> Dot<Avx512> for BundleDot<F> {
    /// `[bundle][token][line]`.
    type Hidden = Vec<Line>;
    const VALUE_BYTES: usize = 2;
    const PASSES: &[usize] = if F::CODING.is_signed { &[8, 4, 3, 2, 1] } else { &[1] };
    const ROOMY: bool = true;

    fn dot<const R: usize, const B: usize>(
        s: Avx512,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<Line>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        vectorised!(s, {
            assert!(R.is_multiple_of(2));
            let (size, lines) = (F::SPEC.block_bytes, B * Self::LINES);
            let len = columns.len() / GROUP * size;
            let rows = parts(table, rows, columns.start / GROUP * size, len);
            let hidden = &hidden[columns.start / (Self::BLOCKS * GROUP) * lines..];
            let (whole, rest) = (len / Self::BYTES, len % Self::BYTES);
            let (mut sums, mut prefetch) = ([[Zmm::splat(s, 0.0); B]; R], Prefetch::new(ahead, Self::BYTES));
            for (at, hidden) in hidden[..whole * lines].chunks_exact(lines).enumerate() {
                prefetch.turn(s, &rows);
                Self::bundles(s, &mut sums, &rows, [at * Self::BYTES, Self::BYTES], hidden);
            }
            if rest > 0 {
                prefetch.turn(s, &rows);
                Self::bundles(s, &mut sums, &rows, [len - rest, rest], &hidden[whole * lines..]);
            }
            reduce::<Avx512, Zmm, R, B>(s, sums)
        })
    }
}
