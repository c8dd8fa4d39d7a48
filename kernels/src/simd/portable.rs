//! Plain arrays, which the compiler vectorises as far as the build's target allows.

use std::array::from_fn;

use bytemuck::must_cast;

use super::{EACH_BIT, GROUP, LANES, Simd};

/// Runs anywhere.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

type Floats = [f32; LANES];
type Bytes = [u8; GROUP];

/// Converts without a branch or a call, so that loops over it vectorise. A NaN comes out quiet, as from hardware.
#[inline(always)]
pub(crate) fn f16_to_f32(bytes: [u8; 2]) -> f32 {
    const SUBNORMAL_STEP: f32 = 1.0 / (1 << 24) as f32;
    let bits = u32::from(u16::from_le_bytes(bytes));
    let magnitude = bits & 0x7FFF;
    let subnormal = (magnitude as i32 as f32 * SUBNORMAL_STEP).to_bits();
    let normal = (magnitude << 13) + ((127 - 15) << 23);
    let special = normal | 0x7F80_0000 | u32::from(magnitude > 0x7C00) << 22;
    let finite = if magnitude < 0x0400 { subnormal } else { normal };
    f32::from_bits((bits & 0x8000) << 16 | if magnitude < 0x7C00 { finite } else { special })
}

impl Simd for Portable {
    type Floats = Floats;
    type Bytes = Bytes;

    const IS_LEAN: bool = true;
    const CONVERTS_F16: bool = false;

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        kernel()
    }

    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        [value; LANES]
    }

    #[inline(always)]
    fn splat_f16(self, bytes: [u8; 2]) -> Floats {
        [f16_to_f32(bytes); LANES]
    }

    #[inline(always)]
    fn load_f32(self, bytes: &[u8; 32]) -> Floats {
        must_cast(*bytes)
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8; 16]) -> Floats {
        from_fn(|i| f16_to_f32([bytes[2 * i], bytes[2 * i + 1]]))
    }

    #[inline(always)]
    fn load_bf16(self, bytes: &[u8; 16]) -> Floats {
        must_cast::<_, [u16; LANES]>(*bytes).map(|bits| f32::from_bits(u32::from(bits) << 16))
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8; 8]) -> Floats {
        bytes.map(|byte| f32::from(byte as i8))
    }

    #[inline(always)]
    fn lanes(self, v: Floats) -> Floats {
        v
    }

    #[inline(always)]
    fn add(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] + b[i])
    }

    #[inline(always)]
    fn sub(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] - b[i])
    }

    #[inline(always)]
    fn mul(self, a: Floats, b: Floats) -> Floats {
        from_fn(|i| a[i] * b[i])
    }

    #[inline(always)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        // `f32::mul_add` is a slow library call where the processor cannot fuse.
        from_fn(|i| a[i] * b[i] + c[i])
    }

    #[inline(always)]
    fn join(self, low: Floats, high: Floats) -> Floats {
        from_fn(|i| if i < LANES / 2 { low[i] } else { high[i] })
    }

    #[inline(always)]
    fn sum(self, v: Floats) -> f32 {
        ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]))
    }

    #[inline(always)]
    fn load_bytes(self, bytes: &Bytes) -> Bytes {
        *bytes
    }

    #[inline(always)]
    fn load_nibbles(self, bytes: &[u8; 16]) -> Bytes {
        must_cast([bytes.map(|byte| byte & 0x0F), bytes.map(|byte| byte >> 4)])
    }

    #[inline(always)]
    fn move_bits(self, v: Bytes, from: u32, count: u32, to: u32) -> Bytes {
        from_fn(|i| (v[i] >> from & ((1u32 << count) - 1) as u8) << to)
    }

    #[inline(always)]
    fn or(self, a: Bytes, b: Bytes) -> Bytes {
        from_fn(|i| a[i] | b[i])
    }

    #[inline(always)]
    fn minus(self, v: Bytes, amount: u8) -> Bytes {
        from_fn(|i| v[i].wrapping_sub(amount))
    }

    #[inline(always)]
    fn widen(self, v: Bytes) -> [Floats; 4] {
        must_cast(v.map(|byte| f32::from(byte as i8)))
    }

    #[inline(always)]
    fn store_bytes(self, v: Bytes) -> Bytes {
        v
    }

    #[inline(always)]
    fn splat_quad(self, quad: [u8; 4]) -> Bytes {
        must_cast([quad; LANES])
    }

    #[inline(always)]
    fn byte_dot(self, _signed: bool, sums: Bytes, codes: Bytes, levels: Bytes) -> Bytes {
        let (sums, [codes, levels]): ([i32; LANES], [[u32; LANES]; 2]) = (must_cast(sums), must_cast([codes, levels]));
        let member = |quad: u32, index: u32| (quad << (24 - 8 * index)) as i32 >> 24;
        let product = |i: usize, index| member(codes[i], index) * member(levels[i], index);
        must_cast::<[i32; LANES], _>(from_fn(|i| {
            sums[i] + product(i, 0) + product(i, 1) + product(i, 2) + product(i, 3)
        }))
    }

    #[inline(always)]
    fn byte_total(self, _signed: bool, sums: Bytes) -> Floats {
        must_cast::<_, [i32; LANES]>(sums).map(|sum| sum as f32)
    }

    #[inline(always)]
    fn load_fields(self, signs: Bytes, fields: Bytes) -> [Floats; 4] {
        must_cast::<[f32; GROUP], _>(from_fn(|i| f16_to_f32([fields[i] << 7, signs[i] & 0x80 | fields[i] >> 1])))
    }

    #[inline(always)]
    fn look_up(self, values: [u8; 16], indices: Bytes) -> Bytes {
        from_fn(|i| values[usize::from(indices[i] & 15)])
    }

    #[inline(always)]
    fn spread(self, bits: [u8; 4], value: u8) -> Bytes {
        from_fn(|i| if bits[i / 8] & EACH_BIT[i % 8] == 0 { 0 } else { value })
    }

    #[inline(always)]
    fn load_sfp(self, bytes: &Bytes) -> [Floats; 4] {
        must_cast(bytes.map(|byte| {
            let c = u32::from(byte & 0x7F);
            if c == 0 { 0 } else { u32::from(byte >> 7) << 31 | (0x300 + c + c.min(64)) << 20 }
        }))
    }
}
