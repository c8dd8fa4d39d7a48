//! WebAssembly with SIMD128, and in one build with relaxed SIMD. A module either has the instructions or does not load, so
//! there is nothing to detect.

use std::arch::wasm32::*;

use bytemuck::must_cast;

use super::{EACH_BIT, GROUP, LANES, Simd, TINY_HALF_BITS};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Simd128;

type Pair = [v128; 2];
/// 32 values in 16-bit lanes.
type Shorts = [v128; 4];

#[inline(always)]
fn each(a: Pair, b: Pair, operation: impl Fn(v128, v128) -> v128) -> Pair {
    [operation(a[0], b[0]), operation(a[1], b[1])]
}

pub(crate) const IS_RELAXED: bool = cfg!(target_feature = "relaxed-simd");

/// `a * b + c`, which relaxed SIMD fuses where the processor can.
#[inline(always)]
pub(crate) fn multiply_add(a: v128, b: v128, c: v128) -> v128 {
    if IS_RELAXED { f32x4_relaxed_madd(a, b, c) } else { f32x4_add(f32x4_mul(a, b), c) }
}

/// Eight floats from their low and their high 16 bits.
#[inline(always)]
pub(crate) fn from_halves(low: v128, high: v128) -> Pair {
    [i16x8_shuffle::<0, 8, 1, 9, 2, 10, 3, 11>(low, high), i16x8_shuffle::<4, 12, 5, 13, 6, 14, 7, 15>(low, high)]
}

#[inline(always)]
fn to_shorts([a, b]: Pair) -> Shorts {
    [i16x8_extend_low_i8x16(a), i16x8_extend_high_i8x16(a), i16x8_extend_low_i8x16(b), i16x8_extend_high_i8x16(b)]
}

#[inline(always)]
fn to_floats(shorts: v128) -> Pair {
    [f32x4_convert_i32x4(i32x4_extend_low_i16x8(shorts)), f32x4_convert_i32x4(i32x4_extend_high_i16x8(shorts))]
}

/// Four f16 values of any kind, each in the top of a word. `shaders/lib/half_bits.wgsl` explains the arithmetic.
#[inline(always)]
fn any_halves(bits: v128) -> v128 {
    let magnitude = v128_and(u32x4_shr(bits, 3), u32x4_splat(0x0FFF_E000));
    let normal = i32x4_add(magnitude, u32x4_splat(112 << 23));
    let finite = f32x4_pmin(normal, f32x4_sub(f32x4_add(normal, normal), f32x4_splat(1.0 / 16384.0)));
    let infinite = v128_and(i32x4_gt(magnitude, u32x4_splat(0x0F7F_FFFF)), u32x4_splat(0x7F80_0000));
    let quiet = v128_and(i32x4_gt(magnitude, u32x4_splat(0x0F80_0000)), u32x4_splat(0x0040_0000));
    v128_or(v128_or(finite, v128_or(infinite, quiet)), v128_and(bits, u32x4_splat(1 << 31)))
}

#[inline(always)]
fn widen_any(bits: v128) -> Pair {
    let [low, high] = from_halves(u16x8_splat(0), bits);
    [any_halves(low), any_halves(high)]
}

/// Zero in each lane whose exponent is the least or the greatest.
#[inline(always)]
fn normality(bits: v128) -> v128 {
    v128_and(i16x8_add(bits, u16x8_splat(0x0400)), u16x8_splat(0x7800))
}

/// There is no instruction for f16. Normal numbers take a third of the work, and nearly all weights are those.
#[inline(always)]
fn widen_normal(bits: v128) -> Pair {
    from_halves(
        i16x8_shl(bits, 13),
        i16x8_add(v128_and(i16x8_shr(bits, 3), u16x8_splat(0x8FFF)), u16x8_splat(112 << 7)),
    )
}

#[inline(always)]
fn widen_halves(bits: v128) -> Pair {
    if i16x8_all_true(normality(bits)) { widen_normal(bits) } else { widen_any(bits) }
}

/// The bytes of two vectors in turn, as 16-bit lanes.
#[inline(always)]
fn interleave(low: v128, high: v128) -> Pair {
    [
        i8x16_shuffle::<0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23>(low, high),
        i8x16_shuffle::<8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31>(low, high),
    ]
}

impl Simd for Simd128 {
    type Floats = Pair;
    type Bytes = Pair;

    /// On x86, where a browser has 16 registers of 128 bits.
    const CRAMPED: bool = true;
    const IS_LEAN: bool = true;
    const CONVERTS_F16: bool = false;

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    #[inline(always)]
    fn splat(self, value: f32) -> Pair {
        [f32x4_splat(value); 2]
    }

    #[inline(always)]
    fn splat_f16(self, bytes: [u8; 2]) -> Pair {
        [widen_halves(u16x8_splat(u16::from_le_bytes(bytes)))[0]; 2]
    }

    #[inline(always)]
    fn load_f32(self, bytes: &[u8; 32]) -> Pair {
        must_cast(*bytes)
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8; 16]) -> Pair {
        widen_halves(must_cast(*bytes))
    }

    #[inline(always)]
    fn load_halves(self, bytes: &[u8; 64]) -> [Pair; 4] {
        let [a, b, c, d]: [v128; 4] = must_cast(*bytes);
        if i16x8_all_true(u16x8_min(u16x8_min(normality(a), normality(b)), u16x8_min(normality(c), normality(d)))) {
            [widen_normal(a), widen_normal(b), widen_normal(c), widen_normal(d)]
        } else {
            [widen_any(a), widen_any(b), widen_any(c), widen_any(d)]
        }
    }

    #[inline(always)]
    fn tiny_halves(self, [low, high]: Pair) -> [Pair; 2] {
        let tiny = |tops: v128| v128_and(i32x4_shr(tops, 3), u32x4_splat(TINY_HALF_BITS));
        [[tiny(i32x4_shl(low, 16)), tiny(i32x4_shl(high, 16))], [tiny(low), tiny(high)]]
    }

    #[inline(always)]
    fn largest_halves(self, most: Pair, halves: Pair) -> Pair {
        each(most, halves, |most, halves| u16x8_max(most, i16x8_add(halves, halves)))
    }

    #[inline(always)]
    fn any_reaches(self, [low, high]: Pair, bound: u16) -> bool {
        v128_any_true(u16x8_ge(u16x8_max(low, high), u16x8_splat(bound)))
    }

    #[inline(always)]
    fn load_bf16(self, bytes: &[u8; 16]) -> Pair {
        from_halves(u16x8_splat(0), must_cast(*bytes))
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8; 8]) -> Pair {
        to_floats(i16x8_extend_low_i8x16(u64x2_splat(u64::from_le_bytes(*bytes))))
    }

    #[inline(always)]
    fn lanes(self, v: Pair) -> [f32; LANES] {
        must_cast(v)
    }

    #[inline(always)]
    fn add(self, a: Pair, b: Pair) -> Pair {
        each(a, b, |a, b| f32x4_add(a, b))
    }

    #[inline(always)]
    fn sub(self, a: Pair, b: Pair) -> Pair {
        each(a, b, |a, b| f32x4_sub(a, b))
    }

    #[inline(always)]
    fn mul(self, a: Pair, b: Pair) -> Pair {
        each(a, b, |a, b| f32x4_mul(a, b))
    }

    #[inline(always)]
    fn mul_add(self, a: Pair, b: Pair, c: Pair) -> Pair {
        [multiply_add(a[0], b[0], c[0]), multiply_add(a[1], b[1], c[1])]
    }

    #[inline(always)]
    fn join(self, low: Pair, high: Pair) -> Pair {
        [low[0], high[1]]
    }

    #[inline(always)]
    fn sum(self, [low, high]: Pair) -> f32 {
        let four = f32x4_add(low, high);
        let two = f32x4_add(four, i64x2_shuffle::<1, 1>(four, four));
        f32x4_extract_lane::<0>(two) + f32x4_extract_lane::<1>(two)
    }

    #[inline(always)]
    fn load_bytes(self, bytes: &[u8; GROUP]) -> Pair {
        must_cast(*bytes)
    }

    #[inline(always)]
    fn load_nibbles(self, bytes: &[u8; 16]) -> Pair {
        let pairs = must_cast(*bytes);
        each([pairs, u16x8_shr(pairs, 4)], [u8x16_splat(0x0F); 2], |a, b| v128_and(a, b))
    }

    #[inline(always)]
    fn move_bits(self, v: Pair, from: u32, count: u32, to: u32) -> Pair {
        each(v, [u8x16_splat((((1 << count) - 1) << to) as u8); 2], |v, mask| {
            v128_and(if from > to { u16x8_shr(v, from - to) } else { u16x8_shl(v, to - from) }, mask)
        })
    }

    #[inline(always)]
    fn or(self, a: Pair, b: Pair) -> Pair {
        each(a, b, |a, b| v128_or(a, b))
    }

    #[inline(always)]
    fn minus(self, v: Pair, amount: u8) -> Pair {
        each(v, [u8x16_splat(amount); 2], |a, b| u8x16_sub(a, b))
    }

    #[inline(always)]
    fn look_up(self, values: [u8; 16], indices: Pair) -> Pair {
        each([must_cast(values); 2], indices, |a, b| u8x16_swizzle(a, b))
    }

    #[inline(always)]
    fn spread(self, bits: [u8; 4], value: u8) -> Pair {
        let (own_byte, own_bit) = (must_cast([[0u8; 8], [1; 8], [2; 8], [3; 8]]), must_cast([EACH_BIT; 2]));
        each(self.splat_quad(bits), own_byte, |bits, own_byte| {
            v128_and(u8x16_eq(v128_and(u8x16_swizzle(bits, own_byte), own_bit), own_bit), u8x16_splat(value))
        })
    }

    #[inline(always)]
    fn load_sfp(self, bytes: &[u8; GROUP]) -> [Pair; 4] {
        let sixteen = |bytes: v128| {
            let c = v128_and(bytes, u8x16_splat(0x7F));
            let top = v128_or(v128_and(u16x8_shr(bytes, 4), u8x16_splat(0b1000)), u8x16_splat(0b0011));
            let top = v128_andnot(top, u8x16_eq(c, u8x16_splat(0)));
            let [a, b] = interleave(u8x16_add(c, u8x16_min(c, u8x16_splat(64))), top);
            [from_halves(u16x8_splat(0), i16x8_shl(a, 4)), from_halves(u16x8_splat(0), i16x8_shl(b, 4))]
        };
        let [first, second] = self.load_bytes(bytes);
        must_cast([sixteen(first), sixteen(second)])
    }

    #[inline(always)]
    fn load_fields(self, signs: Pair, fields: Pair) -> [Pair; 4] {
        let sixteen = |signs: v128, fields: v128| {
            let [a, b] = interleave(fields, i8x16_lt(signs, u8x16_splat(0)));
            [widen_halves(i16x8_shl(a, 7)), widen_halves(i16x8_shl(b, 7))]
        };
        must_cast([sixteen(signs[0], fields[0]), sixteen(signs[1], fields[1])])
    }

    #[inline(always)]
    fn widen(self, v: Pair) -> [Pair; 4] {
        let [a, b, c, d] = to_shorts(v);
        [to_floats(a), to_floats(b), to_floats(c), to_floats(d)]
    }

    #[inline(always)]
    fn store_bytes(self, v: Pair) -> [u8; GROUP] {
        must_cast(v)
    }

    #[inline(always)]
    fn splat_quad(self, quad: [u8; 4]) -> Pair {
        [u32x4_splat(u32::from_le_bytes(quad)); 2]
    }

    #[inline(always)]
    fn interleave(self, rows: [[u8; 16]; LANES]) -> [Pair; 4] {
        let (low, high) = (|a, b| i32x4_shuffle::<0, 4, 1, 5>(a, b), |a, b| i32x4_shuffle::<2, 6, 3, 7>(a, b));
        let [a, b, c, d, e, f, g, h]: [v128; LANES] = must_cast(rows);
        let (even, odd) = ([[a, e], [c, g]], [[b, f], [d, h]]);
        let first = [each(even[0], even[1], low), each(odd[0], odd[1], low)];
        let last = [each(even[0], even[1], high), each(odd[0], odd[1], high)];
        [
            each(first[0], first[1], low),
            each(first[0], first[1], high),
            each(last[0], last[1], low),
            each(last[0], last[1], high),
        ]
    }

    #[inline(always)]
    fn move_in_words(self, v: Pair, [from, to]: [usize; 2], mask: u32) -> Pair {
        let distance = from.abs_diff(to) as u32;
        let moved = |v| if from > to { u32x4_shr(v, distance) } else { u32x4_shl(v, distance) };
        [v128_and(moved(v[0]), u32x4_splat(mask)), v128_and(moved(v[1]), u32x4_splat(mask))]
    }

    #[inline(always)]
    fn f16_of_each(self, [a, b]: Pair, half: usize) -> Pair {
        let halves = match half {
            0 => i16x8_shuffle::<0, 2, 4, 6, 8, 10, 12, 14>(a, b),
            _ => i16x8_shuffle::<1, 3, 5, 7, 9, 11, 13, 15>(a, b),
        };
        self.load_f16(&must_cast(halves))
    }

    #[inline(always)]
    fn byte_of_each(self, words: Pair, byte: usize) -> Pair {
        let of_four = |words| f32x4_convert_i32x4(i32x4_shr(i32x4_shl(words, 24 - 8 * byte as u32), 24));
        [of_four(words[0]), of_four(words[1])]
    }

    /// Relaxed SIMD's product is exact where one side is below 128. Without it, the even bytes and the odd ones each make
    /// 16-bit lanes.
    #[inline(always)]
    fn byte_dot(self, signed: bool, sums: Pair, codes: Pair, levels: Pair) -> Pair {
        if IS_RELAXED && !signed {
            let low = i32x4_relaxed_dot_i8x16_i7x16_add(levels[0], codes[0], sums[0]);
            return [low, i32x4_relaxed_dot_i8x16_i7x16_add(levels[1], codes[1], sums[1])];
        }
        let even = |v: v128| i16x8_shr(i16x8_shl(v, 8), 8);
        let products = each(codes, levels, |codes, levels| {
            let even_codes = if signed { even(codes) } else { v128_and(codes, u16x8_splat(0xFF)) };
            let odd = i32x4_dot_i16x8(i16x8_shr(codes, 8), i16x8_shr(levels, 8));
            i32x4_add(i32x4_dot_i16x8(even_codes, even(levels)), odd)
        });
        each(sums, products, |a, b| i32x4_add(a, b))
    }

    #[inline(always)]
    fn byte_total(self, _signed: bool, [low, high]: Pair) -> Pair {
        [f32x4_convert_i32x4(low), f32x4_convert_i32x4(high)]
    }
}
