//! Q4_K, Q5_K and Q6_K, with levels that are bytes. `format/` has their layouts.
//!
//! A *run* is 16 columns. Its products are summed in pairs, in 16 bits, and one `i32x4.dot_i16x8` then applies its scale.

use std::arch::wasm32::*;
use std::hint::black_box;

use bytemuck::{Pod, Zeroable, must_cast};

use super::scales::{Values, values_of};
use super::tiles::{Narrow, ROWS, Sums, Tiles, place, row_of, totals};
use crate::blocks::rounding::{Fineness, Layers, Rounded};
use crate::format::{Format, six_bit_factors};
use crate::products::Prepared;
use crate::rows::Rows;
use crate::simd::simd128::{IS_RELAXED, Simd128, multiply_add};
use crate::simd::{GROUP, unroll};

/// In a block.
const GROUPS: usize = 8;
const RUNS: usize = 16;

/// A run of bytes. Without relaxed SIMD, it is the even ones and then the odd ones, in 16-bit lanes.
type Run = [v128; if IS_RELAXED { 1 } else { 2 }];

/// A state's levels over one block.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Levels {
    runs: [Run; RUNS],
    steps: [f32; GROUPS],
    /// The sum of the rounded values of each run in Q6_K, and otherwise of each group.
    sums: [f32; RUNS],
}

struct KBlocks {
    /// The most that a state has. A step is a block of a layer, and a state with fewer has zeros for the rest.
    layers: usize,
    packed: Vec<Levels>,
    values: &'static Values,
}

pub(crate) fn prepare(format: Format, states: &[&[f32]]) -> Prepared {
    let Layers { rounded, counts, changes } = Layers::new(Simd128, states, Fineness::Bytes);
    let (groups, layers) = (states[0].len() / GROUP, counts.iter().copied().fold(1, usize::max));
    let (steps, mut rest) = (layers * groups / GROUPS, rounded.iter());
    let mut packed = vec![Levels::zeroed(); states.len() * steps];
    for (state, count) in counts.into_iter().enumerate() {
        for (group, rounded) in rest.by_ref().take(count * groups).enumerate() {
            packed[place(state, group / GROUPS, [states.len(), steps])].set(format, group % GROUPS, rounded);
        }
    }
    Prepared::new(Narrow(KBlocks { layers, packed, values: values_of(Format::F16) }), changes)
}

impl Levels {
    fn set(&mut self, format: Format, group: usize, rounded: &Rounded) {
        self.steps[group] = rounded.step;
        for (run, &levels) in (2 * group..).zip(rounded.levels.as_chunks::<16>().0) {
            let (sum, bytes): (i32, v128) = (levels.iter().map(|&level| i32::from(level)).sum(), must_cast(levels));
            self.sums[if format == Format::Q6_K { run } else { group }] += rounded.step * sum as f32;
            let halves = [i16x8_shr(i16x8_shl(bytes, 8), 8), i16x8_shr(bytes, 8)];
            self.runs[run] = std::array::from_fn(|half| if IS_RELAXED { bytes } else { halves[half] });
        }
    }
}

/// The sums of the products of each pair of codes, which are below 64, and levels.
#[inline(always)]
fn pair_sums(codes: v128, levels: &Run) -> v128 {
    if IS_RELAXED {
        return i16x8_relaxed_dot_i8x16_i7x16(levels[0], codes);
    }
    let even = i16x8_mul(u16x8_shr(i16x8_shl(codes, 8), 8), levels[0]);
    i16x8_add(even, i16x8_mul(u16x8_shr(codes, 8), levels[levels.len() - 1]))
}

/// A weight is `unit * scale * code + offset_unit * offset`.
struct Factors {
    unit: f32,
    offset_unit: f32,
    /// These two are for each run in Q6_K, and otherwise for each group.
    scales: [v128; 2],
    offsets: [v128; 2],
}

/// Each byte's low four bits, and those above them that the format has.
#[derive(Clone, Copy)]
struct Masks {
    low: v128,
    high: v128,
}

/// A block of `N` bytes.
struct Block<'a, const N: usize>(&'a [u8; N]);

impl<const N: usize> Block<'_, N> {
    const IS_Q4: bool = N == 144;
    const IS_Q6: bool = N == 210;

    #[inline(always)]
    fn bytes(&self, start: usize) -> v128 {
        must_cast(self.0[start..][..16].as_chunks::<16>().0[0])
    }

    /// Sixteen bytes, with the bit `from` of each moved to `to`, under a mask.
    #[inline(always)]
    fn moved(&self, start: usize, from: usize, to: usize, mask: v128) -> v128 {
        let (bytes, distance) = (self.bytes(start), from.abs_diff(to) as u32);
        v128_and(if from > to { u16x8_shr(bytes, distance) } else { u16x8_shl(bytes, distance) }, mask)
    }

    #[inline(always)]
    fn f16_at(&self, start: usize, values: &Values) -> f32 {
        values[usize::from(u16::from_le_bytes([self.0[start], self.0[start + 1]]))]
    }

    #[inline(always)]
    fn factors(&self, values: &Values) -> Factors {
        if Self::IS_Q6 {
            let scales = [i16x8_extend_low_i8x16(self.bytes(192)), i16x8_extend_high_i8x16(self.bytes(192))];
            return Factors {
                unit: self.f16_at(208, values),
                offset_unit: -32.0 * self.f16_at(208, values),
                scales,
                offsets: scales,
            };
        }
        let both = must_cast(six_bit_factors(self.0));
        let both = i32x4_shuffle::<0, 2, 1, 3>(both, both);
        let (scales, offsets) = ([u16x8_extend_low_u8x16(both); 2], [u16x8_extend_high_u8x16(both); 2]);
        Factors { unit: self.f16_at(0, values), offset_unit: -self.f16_at(2, values), scales, offsets }
    }

    #[inline(always)]
    fn codes(&self, run: usize, masks: Masks) -> v128 {
        let (group, column) = (run / 2, run % 2 * 16);
        if Self::IS_Q6 {
            let low = self.moved(group / 4 * 64 + group % 2 * 32 + column, group % 4 / 2 * 4, 0, masks.low);
            return v128_or(low, self.moved(128 + group / 4 * 32 + column, group % 4 * 2, 4, masks.high));
        }
        let low = self.moved(N - 128 + group / 2 * 32 + column, group % 2 * 4, 0, masks.low);
        if Self::IS_Q4 { low } else { v128_or(low, self.moved(16 + column, group, 4, masks.high)) }
    }

    /// Adds its product with each state to that state's sum.
    #[inline(always)]
    fn add<const B: usize>(&self, sums: &mut [v128; B], states: &[Levels; B], values: &Values, masks: Masks) {
        let Factors { unit, offset_unit, scales, offsets } = self.factors(values);
        let scales: [i16; RUNS] = must_cast(scales);
        let (scales, mut products) = (black_box(&scales), [f32x4_splat(0.0); B]);
        unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
            let codes = [self.codes(2 * group, masks), self.codes(2 * group + 1, masks)];
            let scales = if Self::IS_Q6 { [scales[2 * group], scales[2 * group + 1]] } else { [scales[group]; 2] };
            for (products, levels) in products.iter_mut().zip(states) {
                let pairs = [pair_sums(codes[0], &levels.runs[2 * group]), pair_sums(codes[1], &levels.runs[2 * group + 1])];
                let scaled = if Self::IS_Q6 {
                    i32x4_add(i32x4_dot_i16x8(pairs[0], i16x8_splat(scales[0])), i32x4_dot_i16x8(pairs[1], i16x8_splat(scales[1])))
                } else {
                    i32x4_dot_i16x8(i16x8_add(pairs[0], pairs[1]), i16x8_splat(scales[0]))
                };
                *products = multiply_add(f32x4_convert_i32x4(scaled), f32x4_splat(levels.steps[group]), *products);
                // Otherwise LLVM puts all of a block's loads before any arithmetic, and the browser spills them.
                black_box(*products);
            }
        });
        for state in 0..B {
            let (mut shifts, level_sums) = (f32x4_splat(0.0), states[state].sums.as_chunks::<4>().0);
            for four in 0..if Self::IS_Q6 { 4 } else { 2 } {
                let eight = offsets[four / 2];
                let own = if four % 2 == 0 { i32x4_extend_low_i16x8(eight) } else { i32x4_extend_high_i16x8(eight) };
                shifts = multiply_add(f32x4_convert_i32x4(own), must_cast(level_sums[four]), shifts);
            }
            let sum = multiply_add(products[state], f32x4_splat(unit), sums[state]);
            sums[state] = multiply_add(shifts, f32x4_splat(offset_unit), sum);
        }
    }
}

impl Tiles for KBlocks {
    #[inline(always)]
    fn tile<const B: usize>(&self, table: &Rows<'_>, rows: &[usize; ROWS], first: usize) -> Sums<B> {
        match table.layout.format {
            Format::Q4_K => self.tile_of::<144, B>(table, rows, first),
            Format::Q5_K => self.tile_of::<176, B>(table, rows, first),
            _ => self.tile_of::<210, B>(table, rows, first),
        }
    }
}

impl KBlocks {
    #[inline(never)]
    fn tile_of<const N: usize, const B: usize>(&self, table: &Rows<'_>, rows: &[usize; ROWS], first: usize) -> Sums<B> {
        let blocks = table.row_bytes / N;
        let steps = self.layers * blocks;
        let states = &self.packed.as_chunks::<B>().0[first / B * steps..][..steps];
        // V8 would make a constant anew at each use.
        let masks =
            black_box(Masks { low: u8x16_splat(0x0F), high: u8x16_splat(if Block::<N>::IS_Q6 { 0x30 } else { 0x10 }) });
        let (mut sums, mut bytes) = ([[f32x4_splat(0.0); B]; ROWS], [&[][..]; ROWS]);
        for at in 0..ROWS {
            bytes[at] = row_of::<N>(table, rows[at], blocks);
        }
        if first == 0 {
            touch(&bytes);
        }
        for (levels, block) in states.iter().zip((0..blocks).cycle()) {
            for at in 0..ROWS {
                Block(&bytes[at][block]).add(&mut sums[at], levels, self.values, masks);
            }
        }
        let mut products = [[0.0; ROWS]; B];
        for state in 0..B {
            products[state] = totals([sums[0][state], sums[1][state], sums[2][state], sums[3][state]]);
        }
        products
    }
}

/// Reads a byte of each cache line, in order. The kernels go back and forth in a block, and a core does not prefetch for that.
#[inline(always)]
fn touch<const N: usize>(rows: &[&[[u8; N]]; ROWS]) {
    let (a, b, c, d) = (rows[0].as_flattened(), rows[1].as_flattened(), rows[2].as_flattened(), rows[3].as_flattened());
    let (mut at, mut any) = (0, 0);
    while at < a.len() {
        any |= a[at] | b[at] | c[at] | d[at];
        at += 64;
    }
    black_box(any);
}
