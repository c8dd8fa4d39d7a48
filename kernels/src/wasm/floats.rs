//! F32, BF16 and F16, eight columns at a step.

use std::arch::wasm32::*;

use std::hint::black_box;

use bytemuck::must_cast;

use super::tiles::{Narrow, ROWS, Sums, Tiles, place, row_of, totals};
use crate::floats::halves::{NOT_FINITE, STATE_SCALE, UNIT};
use crate::format::Format;
use crate::products::Prepared;
use crate::rows::Rows;
use crate::simd::simd128::{from_halves, multiply_add};
use crate::simd::{TINY_HALF_BITS, unroll};

const STEP: usize = 8;
/// The top bit of an f16's exponent. Few weights have it, and looking for it takes half the work of [`is_finite`].
const FROM_TWO_ON: u16 = 0x4000;

/// `None` if its rows are no whole steps.
pub(crate) fn prepare(table: &Rows<'_>, states: &[&[f32]]) -> Option<Prepared> {
    let (format, steps) = (table.layout.format, table.layout.width / STEP);
    if !table.layout.width.is_multiple_of(STEP) {
        return None;
    }
    let mut packed = vec![f32x4_splat(0.0); states.len() * 2 * steps];
    let scale = f32x4_splat(if format == Format::F16 { STATE_SCALE } else { 1.0 });
    for (state, values) in states.iter().enumerate() {
        for (step, &values) in values.as_chunks::<STEP>().0.iter().enumerate() {
            let [a, b]: [v128; 2] = must_cast(values);
            let [evens, odds] = [i32x4_shuffle::<0, 2, 4, 6>(a, b), i32x4_shuffle::<1, 3, 5, 7>(a, b)];
            let halves = if format == Format::F16 { [evens, odds] } else { [a, b] };
            for (half, values) in (2 * step..).zip(halves) {
                packed[place(state, half, [states.len(), 2 * steps])] = f32x4_mul(values, scale);
            }
        }
    }
    Some(Prepared::new(Narrow(Floats { packed, plain: states.concat() }), vec![0.0; states.len()]))
}

/// A format whose steps take `N` bytes.
trait Weights<const N: usize> {
    /// Whether its values are 2^-112 times the weights, and hold no infinity or NaN. `floats/halves.rs` explains that.
    const IS_TINY: bool = false;
    /// Four of a step's eight. `tiny_bits` is [`TINY_HALF_BITS`].
    fn half(step: &[u8; N], half: usize, tiny_bits: v128) -> v128;
}

struct F32;
struct BF16;
struct F16;

impl Weights<32> for F32 {
    #[inline(always)]
    fn half(step: &[u8; 32], half: usize, _: v128) -> v128 {
        must_cast(step.as_chunks::<16>().0[half])
    }
}

impl Weights<16> for BF16 {
    #[inline(always)]
    fn half(step: &[u8; 16], half: usize, _: v128) -> v128 {
        from_halves(u16x8_splat(0), must_cast(*step))[half]
    }
}

impl Weights<16> for F16 {
    const IS_TINY: bool = true;

    /// The even columns, and then the odd ones.
    #[inline(always)]
    fn half(step: &[u8; 16], half: usize, tiny_bits: v128) -> v128 {
        let pairs = must_cast(*step);
        v128_and(i32x4_shr(if half == 0 { i32x4_shl(pairs, 16) } else { pairs }, 3), tiny_bits)
    }
}

struct Floats {
    /// A pass is `[step][half][state]`.
    packed: Vec<v128>,
    /// `[state][column]`, as they came.
    plain: Vec<f32>,
}

impl Tiles for Floats {
    #[inline(always)]
    fn tile<const B: usize>(&self, table: &Rows<'_>, rows: &[usize; ROWS], first: usize) -> Sums<B> {
        match table.layout.format {
            Format::F32 => self.tile_of::<F32, 32, B>(table, rows, first),
            Format::BF16 => self.tile_of::<BF16, 16, B>(table, rows, first),
            _ => self.tile_of::<F16, 16, B>(table, rows, first),
        }
    }
}

impl Floats {
    #[inline(never)]
    fn tile_of<W: Weights<N>, const N: usize, const B: usize>(
        &self,
        table: &Rows<'_>,
        rows: &[usize; ROWS],
        first: usize,
    ) -> Sums<B> {
        let steps = table.layout.width / STEP;
        let states = &self.packed.as_chunks::<B>().0.as_chunks::<2>().0[first / B * steps..][..steps];
        let mut sums = [[f32x4_splat(0.0); ROWS]; B];
        // The sums of several states leave no register for the bits.
        let mut bits = if W::IS_TINY && B > 1 { bits_of(table, rows) } else { u16x8_splat(0) };
        unroll!(start in [0, 2] {
            match (B, W::IS_TINY, N) {
                (1, ..) => {}
                (_, true, _) => _ = multiply::<W, N, 2, B>(table, (rows, start), states, &mut sums),
                (.., 32) => multiply_by_halves::<16, B>(table, (rows, start), states.as_flattened(), &mut sums),
                _ => multiply_by_halves::<8, B>(table, (rows, start), states.as_flattened(), &mut sums),
            }
        });
        if B == 1 {
            bits = multiply::<W, N, ROWS, B>(table, (rows, 0), states, &mut sums);
        }
        let mut products = [[0.0; ROWS]; B];
        for state in 0..B {
            products[state] = totals(sums[state]);
            if W::IS_TINY {
                products[state] = must_cast(f32x4_mul(must_cast(products[state]), f32x4_splat(UNIT)));
            }
        }
        if W::IS_TINY && v128_any_true(v128_and(bits, u16x8_splat(FROM_TWO_ON))) {
            self.mend(table, rows, first, &mut products);
        }
        products
    }

    /// F16's tiles take an infinity or a NaN for a large number. This gives such rows their true products.
    #[cold]
    fn mend(&self, table: &Rows<'_>, rows: &[usize; ROWS], first: usize, products: &mut [[f32; ROWS]]) {
        let width = table.layout.width;
        for (at, &row) in rows.iter().enumerate() {
            if !is_finite(row_of(table, row, width / STEP)) {
                let weights = table.decode_reference(row);
                for (products, state) in products.iter_mut().zip(self.plain.chunks(width).skip(first)) {
                    products[at] = weights.iter().zip(state).map(|(weight, value)| weight * value).sum();
                }
            }
        }
    }
}

/// The bits that any step of these F16 rows has.
#[inline(never)]
fn bits_of(table: &Rows<'_>, rows: &[usize; ROWS]) -> v128 {
    let steps = table.layout.width / STEP;
    let (a, b) = (row_of::<16>(table, rows[0], steps), row_of::<16>(table, rows[1], steps));
    let (c, d) = (row_of::<16>(table, rows[2], steps), row_of::<16>(table, rows[3], steps));
    let mut bits = u16x8_splat(0);
    for step in 0..steps {
        let pairs = [v128_or(must_cast(a[step]), must_cast(b[step])), v128_or(must_cast(c[step]), must_cast(d[step]))];
        bits = v128_or(bits, v128_or(pairs[0], pairs[1]));
    }
    bits
}

#[inline(always)]
fn is_finite(halves: &[[u8; 16]]) -> bool {
    let mut most = u16x8_splat(0);
    for &step in halves {
        // Doubling drops the sign.
        most = u16x8_max(most, i16x8_add(must_cast(step), must_cast(step)));
    }
    !v128_any_true(u16x8_ge(most, u16x8_splat(NOT_FINITE)))
}

/// Fills the sums of `R` of a tile's rows, from `start` on. For F16, it gives their [`bits_of`] too.
#[inline(always)]
fn multiply<W: Weights<N>, const N: usize, const R: usize, const B: usize>(
    table: &Rows<'_>,
    (rows, start): (&[usize; ROWS], usize),
    states: &[[[v128; B]; 2]],
    out: &mut [[v128; ROWS]; B],
) -> v128 {
    let (mut weights, mut sums) = ([&[][..]; R], [[f32x4_splat(0.0); R]; B]);
    unroll!(r in [0, 1, 2, 3] {
        if let Some(weights) = weights.get_mut(r) {
            *weights = row_of::<N>(table, rows[start + r], states.len());
        }
    });
    // V8 would make a constant anew at each step.
    let tiny_bits = if W::IS_TINY { black_box(u32x4_splat(TINY_HALF_BITS)) } else { u32x4_splat(0) };
    let mut bits = u16x8_splat(0);
    for step in 0..states.len() {
        unroll!(r in [0, 1, 2, 3] {
            if W::IS_TINY && r < R {
                bits = v128_or(bits, must_cast(weights[r % R][step].as_chunks::<16>().0[0]));
            }
        });
        unroll!(half in [0, 1] {
            unroll!(b in [0, 1, 2, 3] {
                unroll!(r in [0, 1, 2, 3] {
                    if b < B && r < R {
                        let (row, sum) = (&weights[r % R][step], &mut sums[b % B][r % R]);
                        *sum = multiply_add(W::half(row, half, tiny_bits), states[step][half][b % B], *sum);
                    }
                });
            });
        });
    }
    unroll!(b in [0, 1, 2, 3] {
        if let (Some(out), Some(sums)) = (out.get_mut(b), sums.get(b)) {
            unroll!(r in [0, 1, 2, 3] {
                if let Some(&sum) = sums.get(r) {
                    out[start + r] = sum;
                }
            });
        }
    });
    bits
}

/// The same for two rows of F32 or BF16, half a step of `M` bytes at a time. With whole steps, V8 runs out of registers and
/// takes up to a third longer.
#[inline(always)]
fn multiply_by_halves<const M: usize, const B: usize>(
    table: &Rows<'_>,
    (rows, start): (&[usize; ROWS], usize),
    states: &[[v128; B]],
    out: &mut [[v128; ROWS]; B],
) {
    let widened = |bytes: &[u8; M]| match bytes.first_chunk::<16>() {
        Some(&floats) => must_cast(floats),
        None => from_halves(u16x8_splat(0), u64x2(u64::from_le_bytes(bytes.as_chunks().0[0]), 0))[0],
    };
    let upper = row_of::<M>(table, rows[start], states.len());
    let lower = row_of::<M>(table, rows[start + 1], states.len());
    let mut sums = [[f32x4_splat(0.0); 2]; B];
    for ((states, upper), lower) in states.iter().zip(upper).zip(lower) {
        let weights = [widened(upper), widened(lower)];
        for (sums, &state) in sums.iter_mut().zip(states) {
            *sums = [multiply_add(weights[0], state, sums[0]), multiply_add(weights[1], state, sums[1])];
        }
    }
    for (out, sums) in out.iter_mut().zip(sums) {
        [out[start], out[start + 1]] = sums;
    }
}
