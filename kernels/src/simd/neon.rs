//! AArch64 with NEON, with and without the dot product extension.
//!
//! `sdot` and the f16 conversions go through `asm!`, as their intrinsics are not stable in every supported Rust.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::must_cast;

use super::{EACH_BIT, GROUP, LANES, Quad, Simd};

/// Proof that the processor has NEON and, if `DOT`, the dot product extension.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Neon<const DOT: bool>(());

type Floats = [float32x4_t; 2];
type Bytes = [uint8x16_t; 2];

impl<const DOT: bool> Neon<DOT> {
    pub fn detect() -> Option<Self> {
        (is_aarch64_feature_detected!("neon") && (!DOT || is_aarch64_feature_detected!("dotprod"))).then_some(Neon(()))
    }

    #[inline(always)]
    fn sdot(self, sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
        #[inline]
        #[target_feature(enable = "dotprod")]
        fn enabled(mut sums: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
            // SAFETY: the function's feature covers the instruction, which touches registers alone.
            unsafe {
                asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) sums, in(vreg) a, in(vreg) b,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
        assert!(DOT);
        // SAFETY: with `DOT`, `self` proves the extension.
        unsafe { enabled(sums, a, b) }
    }

    /// `sdot` with one quad of `b` in every lane.
    #[inline(always)]
    fn sdot_by<const QUAD: usize>(self, sums: Bytes, a: Bytes, b: uint8x16_t) -> Bytes {
        #[inline]
        #[target_feature(enable = "dotprod")]
        fn enabled<const QUAD: usize>(mut sums: uint8x16_t, a: uint8x16_t, b: uint8x16_t) -> uint8x16_t {
            // SAFETY: the function's feature covers the instruction, which touches registers alone.
            unsafe {
                asm!(
                    "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
                    inout(vreg) sums, in(vreg) a, in(vreg) b, const QUAD,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
        assert!(DOT);
        // SAFETY: with `DOT`, `self` proves the extension.
        unsafe { [enabled::<QUAD>(sums[0], a[0], b), enabled::<QUAD>(sums[1], a[1], b)] }
    }

    #[inline(always)]
    fn transpose_four(self, [a, b, c, d]: [float32x4_t; 4]) -> [float32x4_t; 4] {
        // SAFETY: `self` proves NEON.
        unsafe {
            let (low, high) = ([vzip1q_f32(a, c), vzip1q_f32(b, d)], [vzip2q_f32(a, c), vzip2q_f32(b, d)]);
            [
                vzip1q_f32(low[0], low[1]),
                vzip2q_f32(low[0], low[1]),
                vzip1q_f32(high[0], high[1]),
                vzip2q_f32(high[0], high[1]),
            ]
        }
    }
}

impl<const DOT: bool> Simd for Neon<DOT> {
    type Floats = Floats;
    type Bytes = Bytes;

    const HAS_BYTE_DOT: bool = DOT;

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        fn with_dot<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: with `DOT`, `self` proves the extension.
        if DOT { unsafe { with_dot(kernel) } } else { kernel() }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: `self` proves NEON, and a prefetch never faults.
        unsafe { asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Floats {
        must_cast([value; LANES])
    }

    #[inline(always)]
    fn splat_f16(self, bytes: [u8; 2]) -> Floats {
        self.load_f16(&must_cast([bytes; LANES]))
    }

    #[inline(always)]
    fn load_f32(self, bytes: &[u8; 32]) -> Floats {
        must_cast(*bytes)
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8; 16]) -> Floats {
        // SAFETY: `self` proves NEON, and the conversions touch registers alone.
        unsafe {
            let halves: uint16x8_t = must_cast(*bytes);
            let (low, high);
            asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) low, in(vreg) halves, options(pure, nomem, nostack));
            asm!("fcvtl2 {0:v}.4s, {1:v}.8h", lateout(vreg) high, in(vreg) halves, options(pure, nomem, nostack));
            [low, high]
        }
    }

    #[inline(always)]
    fn load_bf16(self, bytes: &[u8; 16]) -> Floats {
        // SAFETY: `self` proves NEON.
        unsafe {
            let halves: uint16x8_t = must_cast(*bytes);
            must_cast([vshll_n_u16::<16>(vget_low_u16(halves)), vshll_high_n_u16::<16>(halves)])
        }
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8; 8]) -> Floats {
        // SAFETY: `self` proves NEON.
        unsafe {
            let wide = vmovl_s8(must_cast(*bytes));
            [vcvtq_f32_s32(vmovl_s16(vget_low_s16(wide))), vcvtq_f32_s32(vmovl_high_s16(wide))]
        }
    }

    #[inline(always)]
    fn lanes(self, v: Floats) -> [f32; LANES] {
        must_cast(v)
    }

    #[inline(always)]
    fn add(self, a: Floats, b: Floats) -> Floats {
        // SAFETY: `self` proves NEON.
        unsafe { [vaddq_f32(a[0], b[0]), vaddq_f32(a[1], b[1])] }
    }

    #[inline(always)]
    fn sub(self, a: Floats, b: Floats) -> Floats {
        // SAFETY: `self` proves NEON.
        unsafe { [vsubq_f32(a[0], b[0]), vsubq_f32(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul(self, a: Floats, b: Floats) -> Floats {
        // SAFETY: `self` proves NEON.
        unsafe { [vmulq_f32(a[0], b[0]), vmulq_f32(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul_add(self, a: Floats, b: Floats, c: Floats) -> Floats {
        // SAFETY: `self` proves NEON.
        unsafe { [vfmaq_f32(c[0], a[0], b[0]), vfmaq_f32(c[1], a[1], b[1])] }
    }

    #[inline(always)]
    fn join(self, low: Floats, high: Floats) -> Floats {
        [low[0], high[1]]
    }

    #[inline(always)]
    fn sum(self, v: Floats) -> f32 {
        // SAFETY: `self` proves NEON.
        unsafe { vaddvq_f32(vaddq_f32(v[0], v[1])) }
    }

    #[inline(always)]
    fn load_bytes(self, bytes: &[u8; GROUP]) -> Bytes {
        must_cast(*bytes)
    }

    #[inline(always)]
    fn load_nibbles(self, bytes: &[u8; 16]) -> Bytes {
        // SAFETY: `self` proves NEON.
        unsafe {
            let pairs = must_cast(*bytes);
            [vandq_u8(pairs, vdupq_n_u8(0x0F)), vshrq_n_u8::<4>(pairs)]
        }
    }

    #[inline(always)]
    fn move_bits(self, v: Bytes, from: u32, count: u32, to: u32) -> Bytes {
        // SAFETY: `self` proves NEON.
        unsafe {
            let distance = vdupq_n_s8(to as i8 - from as i8);
            let mask = vdupq_n_u8((((1 << count) - 1) << to) as u8);
            [vandq_u8(vshlq_u8(v[0], distance), mask), vandq_u8(vshlq_u8(v[1], distance), mask)]
        }
    }

    #[inline(always)]
    fn or(self, a: Bytes, b: Bytes) -> Bytes {
        // SAFETY: `self` proves NEON.
        unsafe { [vorrq_u8(a[0], b[0]), vorrq_u8(a[1], b[1])] }
    }

    #[inline(always)]
    fn minus(self, v: Bytes, amount: u8) -> Bytes {
        // SAFETY: `self` proves NEON.
        unsafe { [vsubq_u8(v[0], vdupq_n_u8(amount)), vsubq_u8(v[1], vdupq_n_u8(amount))] }
    }

    #[inline(always)]
    fn widen(self, v: Bytes) -> [Floats; 4] {
        let [a, b, c, d]: [[u8; 8]; 4] = must_cast(v);
        [self.load_i8(&a), self.load_i8(&b), self.load_i8(&c), self.load_i8(&d)]
    }

    #[inline(always)]
    fn store_bytes(self, v: Bytes) -> [u8; GROUP] {
        must_cast(v)
    }

    #[inline(always)]
    fn splat_quad(self, quad: [u8; 4]) -> Bytes {
        must_cast([u32::from_le_bytes(quad); LANES])
    }

    #[inline(always)]
    fn byte_dot(self, _signed: bool, sums: Bytes, codes: Bytes, levels: Bytes) -> Bytes {
        let (mut sums, [codes, levels]): ([int32x4_t; 2], [[int8x16_t; 2]; 2]) =
            (must_cast(sums), must_cast([codes, levels]));
        for ((sums, codes), levels) in sums.iter_mut().zip(codes).zip(levels) {
            *sums = if DOT {
                self.sdot(*sums, codes, levels)
            } else {
                // SAFETY: `self` proves NEON.
                unsafe {
                    let low = vmull_s8(vget_low_s8(codes), vget_low_s8(levels));
                    vpadalq_s16(*sums, vpaddq_s16(low, vmull_high_s8(codes, levels)))
                }
            };
        }
        must_cast(sums)
    }

    #[inline(always)]
    fn byte_dot_quad(self, signed: bool, sums: Bytes, codes: Bytes, (quads, index): Quad<'_>) -> Bytes {
        match index {
            _ if !DOT => self.byte_dot(signed, sums, codes, self.splat_quad(quads[index])),
            0 => self.sdot_by::<0>(sums, codes, must_cast(*quads)),
            1 => self.sdot_by::<1>(sums, codes, must_cast(*quads)),
            2 => self.sdot_by::<2>(sums, codes, must_cast(*quads)),
            _ => self.sdot_by::<3>(sums, codes, must_cast(*quads)),
        }
    }

    #[inline(always)]
    fn pin(self, [mut low, mut high]: Bytes) -> Bytes {
        // SAFETY: the template holds no instruction.
        unsafe {
            asm!("/* {0:v} {1:v} */", inout(vreg) low, inout(vreg) high, options(nomem, nostack, preserves_flags))
        };
        [low, high]
    }

    #[inline(always)]
    fn byte_total(self, _signed: bool, sums: Bytes) -> Floats {
        // SAFETY: `self` proves NEON.
        unsafe { [vcvtq_f32_s32(must_cast(sums[0])), vcvtq_f32_s32(must_cast(sums[1]))] }
    }

    #[inline(always)]
    fn transpose(self, v: [Floats; LANES]) -> [Floats; LANES] {
        let mut out = v;
        for (rows, half) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let columns = self.transpose_four([0, 1, 2, 3].map(|row| v[4 * rows + row][half]));
            for (column, values) in columns.into_iter().enumerate() {
                out[4 * half + column][rows] = values;
            }
        }
        out
    }

    #[inline(always)]
    fn interleave(self, rows: [[u8; 16]; LANES]) -> [Bytes; 4] {
        let [low, high]: [[float32x4_t; 4]; 2] = must_cast(rows);
        let ([a, b, c, d], [e, f, g, h]) = (self.transpose_four(low), self.transpose_four(high));
        must_cast([a, e, b, f, c, g, d, h])
    }

    #[inline(always)]
    fn move_in_words(self, v: Bytes, [from, to]: [usize; 2], mask: u32) -> Bytes {
        let [low, high]: [uint32x4_t; 2] = must_cast(v);
        // SAFETY: `self` proves NEON.
        unsafe {
            let (distance, mask) = (vdupq_n_s32(to as i32 - from as i32), vdupq_n_u32(mask));
            must_cast([vandq_u32(vshlq_u32(low, distance), mask), vandq_u32(vshlq_u32(high, distance), mask)])
        }
    }

    #[inline(always)]
    fn f16_of_each(self, words: Bytes, half: usize) -> Floats {
        let [low, high]: [uint16x8_t; 2] = must_cast(words);
        // SAFETY: `self` proves NEON.
        self.load_f16(&must_cast(unsafe { if half == 0 { vuzp1q_u16(low, high) } else { vuzp2q_u16(low, high) } }))
    }

    #[inline(always)]
    fn byte_of_each(self, words: Bytes, byte: usize) -> Floats {
        let [low, high]: [int32x4_t; 2] = must_cast(self.move_in_words(words, [8 * byte, 24], u32::MAX));
        // SAFETY: `self` proves NEON.
        unsafe { [vcvtq_f32_s32(vshrq_n_s32::<24>(low)), vcvtq_f32_s32(vshrq_n_s32::<24>(high))] }
    }

    #[inline(always)]
    fn load_fields(self, signs: Bytes, fields: Bytes) -> [Floats; 4] {
        let mut floats = [self.splat(0.0); 4];
        for i in 0..2 {
            // SAFETY: `self` proves NEON.
            let halves: [[u8; 16]; 2] = unsafe {
                let (low, high) = (vshlq_n_u8::<7>(fields[i]), vsriq_n_u8::<1>(signs[i], fields[i]));
                must_cast([vzip1q_u8(low, high), vzip2q_u8(low, high)])
            };
            (floats[2 * i], floats[2 * i + 1]) = (self.load_f16(&halves[0]), self.load_f16(&halves[1]));
        }
        floats
    }

    #[inline(always)]
    fn look_up(self, values: [u8; 16], indices: Bytes) -> Bytes {
        // SAFETY: `self` proves NEON.
        unsafe { [vqtbl1q_u8(must_cast(values), indices[0]), vqtbl1q_u8(must_cast(values), indices[1])] }
    }

    #[inline(always)]
    fn spread(self, bits: [u8; 4], value: u8) -> Bytes {
        let (bytes, own_bit): (Bytes, _) = (must_cast(bits.map(|byte| [byte; 8])), must_cast([EACH_BIT; 2]));
        // SAFETY: `self` proves NEON.
        unsafe {
            let value = vdupq_n_u8(value);
            [vandq_u8(vtstq_u8(bytes[0], own_bit), value), vandq_u8(vtstq_u8(bytes[1], own_bit), value)]
        }
    }

    #[inline(always)]
    fn load_sfp(self, bytes: &[u8; GROUP]) -> [Floats; 4] {
        let mut floats = [self.splat(0.0); 4];
        for (i, bytes) in self.load_bytes(bytes).into_iter().enumerate() {
            // SAFETY: `self` proves NEON.
            let halves: [[u8; 16]; 2] = unsafe {
                let c = vandq_u8(bytes, vdupq_n_u8(0x7F));
                let fields = vaddq_u8(c, vminq_u8(c, vdupq_n_u8(64)));
                let top = vandq_u8(vtstq_u8(c, c), vorrq_u8(veorq_u8(bytes, c), vdupq_n_u8(0x30)));
                let (low, high) = (vshlq_n_u8::<4>(fields), vsriq_n_u8::<4>(top, fields));
                must_cast([vzip1q_u8(low, high), vzip2q_u8(low, high)])
            };
            (floats[2 * i], floats[2 * i + 1]) = (self.load_bf16(&halves[0]), self.load_bf16(&halves[1]));
        }
        floats
    }
}
