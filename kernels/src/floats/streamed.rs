//! Streaming kernels that keep the states as floats.

use std::array::from_fn;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;

use crate::format::Elements;
use crate::rows::Rows;
use crate::simd::{GROUP, LINE, Line, Registers, Simd, keep_order, unroll, vectorised};
use crate::stream::{Ahead, Dot, Prefetch, parts, reduce};

/// Lines in a group.
pub(crate) const LINES: usize = GROUP / LINE;

/// Packs states times `scale` as `[column / 16][token]`, padded with zeros to whole groups. `column` orders each group.
pub(crate) fn pack(states: &[&[f32]], scale: f32, column: impl Fn(usize) -> usize) -> Vec<Line> {
    let mut packed = vec![Line::zeroed(); states[0].len().div_ceil(GROUP) * LINES * states.len()];
    for (token, state) in states.iter().enumerate() {
        let (groups, tail) = state.as_chunks::<GROUP>();
        let last = (!tail.is_empty()).then(|| from_fn(|i| tail.get(i).copied().unwrap_or(0.0)));
        for (group, values) in groups.iter().chain(&last).enumerate() {
            for line in 0..LINES {
                packed[(group * LINES + line) * states.len() + token].0 =
                    from_fn(|lane| scale * values[column(line * LINE + lane)]);
            }
        }
    }
    packed
}

#[inline(always)]
pub(crate) fn accumulate<S: Simd, W: Registers<S>, const B: usize>(
    s: S,
    sums: &mut [W::Floats; B],
    weights: W::Floats,
    (hidden, part): (&[Line; B], usize),
) {
    for b in 0..B {
        sums[b] = W::mul_add(s, weights, W::load(s, &hidden[b], part), sums[b]);
    }
}

/// Each row from byte `start` on, and then zeros.
#[inline(always)]
pub(crate) fn padded_ends<const R: usize, const N: usize>(rows: &[&[u8]; R], start: usize) -> [[u8; N]; R] {
    let mut padded = [[0; N]; R];
    for r in 0..R {
        let tail = &rows[r][start..];
        padded[r][..tail.len()].copy_from_slice(tail);
    }
    padded
}

/// Float formats: weights convert in registers.
pub(crate) struct FloatDot<F, W>(PhantomData<(F, W)>);

impl<F: Elements, W> FloatDot<F, W> {
    const GROUP_BYTES: usize = GROUP * F::SPEC.block_bytes;

    #[inline(always)]
    fn group<S: Simd, const R: usize, const B: usize>(
        s: S,
        sums: &mut [[W::Floats; B]; R],
        rows: &[&[u8]; R],
        start: usize,
        hidden: &[[Line; B]; LINES],
    ) where
        W: Registers<S>,
    {
        let mut groups = *rows;
        for group in &mut groups {
            *group = &group[start..start + Self::GROUP_BYTES];
        }
        let states = |index: usize| (&hidden[index / W::PARTS], index % W::PARTS);
        if F::SPEC.block_bytes == 1 || S::CRAMPED {
            // Bytes convert 32 at a time, and several rows of those would not fit the registers.
            unroll!(r in [0, 1, 2, 3] {
                if let (Some(group), Some(sums)) = (groups.get(r), sums.get_mut(r)) {
                    let weights = F::load_unordered(s, group);
                    for index in 0..LINES * W::PARTS {
                        accumulate::<S, W, B>(s, sums, W::of_vectors(s, weights, index), states(index));
                    }
                    keep_order();
                }
            });
            return;
        }
        unroll!(index in [0, 1, 2, 3] {
            if index < LINES * W::PARTS {
                for r in 0..R {
                    accumulate::<S, W, B>(s, &mut sums[r], F::load_register::<S, W>(s, groups[r], index), states(index));
                }
                keep_order();
            }
        });
    }
}

impl<S: Simd, F: Elements, W: Registers<S>> Dot<S> for FloatDot<F, W> {
    type Hidden = Vec<Line>;
    const VALUE_BYTES: usize = 4;
    const PASSES: &[usize] = match (W::PARTS, F::SPEC.block_bytes) {
        (1, 2..) => &[8, 6, 5, 4, 3, 2, 1],
        (_, 1) => &[8, 4, 3, 2, 1],
        _ => &[4, 3, 2, 1],
    };
    const ROOMY: bool = W::PARTS == 1 && F::SPEC.block_bytes > 1;

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<Line>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        vectorised!(s, {
            let size = F::SPEC.block_bytes;
            let rows = parts(table, rows, columns.start * size, columns.len() * size);
            let hidden = &hidden.as_chunks::<B>().0.as_chunks::<LINES>().0[columns.start / GROUP..];
            let whole = columns.len() / GROUP;
            let mut sums = [[W::splat(s, 0.0); B]; R];
            // The ragged end comes first: sums that lived across its calls would be kept in memory.
            if whole * GROUP < columns.len() {
                let padded = padded_ends::<R, { GROUP * size_of::<f32>() }>(&rows, whole * Self::GROUP_BYTES);
                Self::group(s, &mut sums, &padded.each_ref().map(|row| &row[..]), 0, &hidden[whole]);
            }
            let mut prefetch = Prefetch::new(ahead, Self::GROUP_BYTES);
            for (i, hidden) in hidden[..whole].iter().enumerate() {
                prefetch.turn(s, &rows);
                Self::group(s, &mut sums, &rows, i * Self::GROUP_BYTES, hidden);
            }
            reduce::<S, W, R, B>(s, sums)
        })
    }
}

/// Any format, exactly: a piece of each row is decoded to the stack first.
pub(crate) struct DecodedDot<W>(PhantomData<W>);

impl<S: Simd, W: Registers<S>> Dot<S> for DecodedDot<W> {
    type Hidden = Vec<Line>;
    const VALUE_BYTES: usize = 4;
    const PASSES: &[usize] = &[8, 4, 3, 2, 1];

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Vec<Line>,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        const PIECE: usize = 256;
        vectorised!(s, {
            let format = table.layout.format;
            let bytes = parts(table, rows, format.bytes_of(columns.start), 0);
            let mut prefetch = Prefetch::new(ahead, format.bytes_of(PIECE));
            let mut decoded = [[Line::zeroed(); PIECE / LINE]; R];
            let mut sums = [[W::splat(s, 0.0); B]; R];
            for start in columns.clone().step_by(PIECE) {
                prefetch.turn(s, &bytes);
                let len = PIECE.min(columns.end - start);
                for r in 0..R {
                    let (weights, padding) = bytemuck::cast_slice_mut(&mut decoded[r]).split_at_mut(len);
                    table.decode(s, rows[r], start, weights);
                    padding[..len.next_multiple_of(LINE) - len].fill(0.0);
                }
                // Summing each piece apart keeps the loop's sums in registers, which the calls above would spill.
                let mut piece = [[W::splat(s, 0.0); B]; R];
                let hidden = &hidden.as_chunks::<B>().0[start / LINE..][..len.div_ceil(LINE)];
                for (i, hidden) in hidden.iter().enumerate() {
                    for part in 0..W::PARTS {
                        for r in 0..R {
                            accumulate::<S, W, B>(s, &mut piece[r], W::load(s, &decoded[r][i], part), (hidden, part));
                        }
                        keep_order();
                    }
                }
                for r in 0..R {
                    for b in 0..B {
                        sums[r][b] = W::add(s, sums[r][b], piece[r][b]);
                    }
                }
            }
            reduce::<S, W, R, B>(s, sums)
        })
    }
}
