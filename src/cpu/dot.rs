//! The inner loops of [`stream`](super::stream).

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::Zeroable;

use super::hidden::Levels;
use super::stream::{Ahead, Dot};
use crate::format::{Blocks, Elements, Sink};
use crate::simd::{GROUP, LANES, Lanes, Packed, Simd, keep_order, unroll, vectorised};
use crate::table::Rows;

const CACHE_LINE: usize = 64;
/// Float vectors in a group.
const VECTORS: usize = GROUP / LANES;

/// Prefetches in step with a loop that reads `bytes` of each row a turn.
struct Prefetch {
    offset: usize,
    advance: usize,
    bytes: usize,
}

impl Prefetch {
    #[inline(always)]
    fn new(ahead: Ahead, bytes: usize) -> Self {
        Prefetch { offset: ahead.offset, advance: bytes / ahead.passes, bytes }
    }

    #[inline(always)]
    fn turn<S: Simd, const R: usize>(&mut self, s: S, rows: &[&[u8]; R]) {
        for row in rows {
            for line in 0..self.bytes.div_ceil(CACHE_LINE) {
                s.prefetch(row.as_ptr().wrapping_add(self.offset).wrapping_add(line * CACHE_LINE));
            }
        }
        self.offset = self.offset.wrapping_add(self.advance);
    }
}

#[inline(always)]
fn parts<'a, const R: usize>(table: &Rows<'a>, rows: [usize; R], start: usize, len: usize) -> [&'a [u8]; R] {
    let mut parts = [&[][..]; R];
    for r in 0..R {
        parts[r] = &table.bytes[rows[r] * table.row_bytes + start..][..len];
    }
    parts
}

#[inline(always)]
fn reduce<S: Simd, const R: usize, const B: usize>(s: S, sums: [[S::Floats; B]; R]) -> [[f32; B]; R] {
    let mut totals = [[0.0; B]; R];
    for r in 0..R {
        for b in 0..B {
            totals[r][b] = s.sum(sums[r][b]);
        }
    }
    totals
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
    const VECTOR_BYTES: usize = LANES * F::SPEC.block_bytes;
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
        unroll!(vector in [0, 1, 2, 3] {
                   let mut states = [s.splat(0.0); B];
                   for b in 0..B {
                       states[b] = s.load(&hidden[vector][b].0);
                   }
                   for r in 0..R {
                       let weights = F::load(s, &groups[r][vector * Self::VECTOR_BYTES..]);
                       for b in 0..B {
                           sums[r][b] = s.mul_add(weights, states[b], sums[r][b]);
                       }
        keep_order();
        }
               });
    }
}

impl<S: Simd, F: Elements> Dot<S> for FloatDot<F> {
    type Hidden = Vec<Lanes>;
    const VALUE_BYTES: usize = 4;
    const PASSES: &[usize] = &[4, 3, 2, 1];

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

/// Block formats: integer products of codes and levels, scaled group by group.
pub(super) struct IntegerDot<F>(PhantomData<F>);

struct Multiply<'a, S: Simd, F, const B: usize> {
    s: S,
    levels: &'a [[Packed; B]],
    negated_sums: &'a [[Lanes; B]],
    sums: &'a mut [S::Floats; B],
    format: PhantomData<F>,
}

impl<S: Simd, F: Blocks, const B: usize> Sink<S> for Multiply<'_, S, F, B> {
    #[inline(always)]
    fn mins(&mut self, mins: S::Floats) {
        accumulate(self.s, self.sums, mins, &self.negated_sums[0]);
    }

    #[inline(always)]
    fn group(&mut self, index: usize, codes: S::Bytes, [low, high]: [S::Floats; 2]) {
        let s = self.s;
        let (codes, scale) = (s.codes(s.minus(codes, F::ZERO)), if F::SPLIT { s.join(low, high) } else { low });
        for b in 0..B {
            let products = s.dot(s.no_sums(), codes, s.load_levels(&self.levels[index][b]));
            self.sums[b] = s.mul_add(s.total(products), scale, self.sums[b]);
        }
        if B > 1 {
            keep_order();
        }
    }
}

impl<S: Simd, F: Blocks> Dot<S> for IntegerDot<F> {
    type Hidden = Levels;
    const VALUE_BYTES: usize = 2;
    const PASSES: &[usize] = &[4, 2, 1];

    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Levels,
        ahead: Ahead,
    ) -> [[f32; B]; R] {
        vectorised!(s, {
            let (weights, size) = (F::SPEC.block_weights, F::SPEC.block_bytes);
            let (first, blocks) = (columns.start / weights, columns.len() / weights);
            let mut rows = parts(table, rows, first * size, blocks * size);
            let levels = &hidden.levels.as_chunks::<B>().0[columns.start / GROUP..columns.end / GROUP];
            let negated_sums = if F::MINS { &hidden.negated_sums.as_chunks().0[first..] } else { &[] };
            let mut sums = [[s.splat(0.0); B]; R];
            // Small blocks go two a turn, so as not to prefetch one cache line many times.
            let step = if size < CACHE_LINE && B < 4 { 2 } else { 1 };
            let mut prefetch = Prefetch::new(ahead, step * size);
            let (starts, mut turns) = (rows, levels.chunks_exact(step * weights / GROUP));
            for (turn, levels) in turns.by_ref().enumerate() {
                prefetch.turn(s, &starts);
                let negated_sums = if F::MINS { &negated_sums[turn..] } else { &[] };
                Self::blocks(s, &mut sums, &mut rows, step, levels, negated_sums);
            }
            if !turns.remainder().is_empty() {
                Self::blocks(s, &mut sums, &mut rows, 1, turns.remainder(), &[]);
            }
            reduce(s, sums)
        })
    }
}

impl<F: Blocks> IntegerDot<F> {
    /// Takes `count` blocks off the front of each row.
    #[inline(always)]
    fn blocks<S: Simd, const R: usize, const B: usize>(
        s: S,
        sums: &mut [[S::Floats; B]; R],
        rows: &mut [&[u8]; R],
        count: usize,
        levels: &[[Packed; B]],
        negated_sums: &[[Lanes; B]],
    ) {
        let (groups, size) = (F::SPEC.block_weights / GROUP, F::SPEC.block_bytes);
        unroll!(r in [0, 1, 2, 3] {
            if let (Some(row), Some(sums)) = (rows.get_mut(r), sums.get_mut(r)) {
                let (blocks, rest) = row.split_at(count * size);
                for i in 0..count {
                    let mut sink = Multiply::<S, F, B> { s, levels: &levels[i * groups..], negated_sums, sums, format: PhantomData };
                    F::unpack(s, &blocks[i * size..][..size], &mut sink);
                }
                *row = rest;
            }
        });
    }
}
