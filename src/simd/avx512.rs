//! The 512-bit registers of x86-64.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::avx2::Avx2;
use super::registers::{Line, Registers, nth};
use super::{GROUP, LANES};

/// Proof that the processor has AVX-512 F, BW, DQ and VL as well.
pub(crate) type Avx512 = Avx2<true>;

pub(crate) struct Zmm;

impl Registers<Avx512> for Zmm {
    type Floats = __m512;
    type Bytes = __m512i;
    const PARTS: usize = 1;

    #[inline(always)]
    fn load(_: Avx512, line: &Line, _: usize) -> __m512 {
        must_cast(*line)
    }

    #[inline(always)]
    fn store(_: Avx512, line: &mut Line, _: usize, v: __m512) {
        *line = must_cast(v);
    }

    #[inline(always)]
    fn of_vectors(_: Avx512, group: [__m256; 4], index: usize) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_insertf32x8::<1>(_mm512_castps256_ps512(group[2 * index]), group[2 * index + 1]) }
    }

    #[inline(always)]
    fn of_f32(_: Avx512, group: &[u8], index: usize) -> __m512 {
        must_cast(*nth::<64>(group, index))
    }

    #[inline(always)]
    fn of_f16(_: Avx512, group: &[u8], index: usize) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_cvtph_ps(must_cast(*nth::<32>(group, index))) }
    }

    #[inline(always)]
    fn of_bf16(_: Avx512, group: &[u8], index: usize) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { must_cast(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(must_cast(*nth::<32>(group, index))))) }
    }

    #[inline(always)]
    fn splat(_: Avx512, value: f32) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    fn add(_: Avx512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_add_ps(a, b) }
    }

    #[inline(always)]
    fn mul(_: Avx512, a: __m512, b: __m512) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_mul_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(_: Avx512, a: __m512, b: __m512, c: __m512) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn fold(_: Avx512, v: __m512) -> __m256 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm256_add_ps(_mm512_castps512_ps256(v), _mm512_extractf32x8_ps::<1>(v)) }
    }

    #[inline(always)]
    fn load_bytes(s: Avx512, line: &Line, part: usize) -> __m512i {
        must_cast(Self::load(s, line, part))
    }

    #[inline(always)]
    fn splat_quad(_: Avx512, quad: [u8; 4]) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_set1_epi32(i32::from_le_bytes(quad)) }
    }

    #[inline(always)]
    fn splat_quads(_: Avx512, quads: [[u8; 4]; 2]) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_set1_epi64(must_cast(quads)) }
    }

    /// With no `vpsignb` at this width, floats multiply signed codes faster than bytes would.
    #[inline(always)]
    fn byte_dot(_: Avx512, signed: bool, sums: __m512i, codes: __m512i, levels: __m512i) -> __m512i {
        assert!(!signed, "signed codes take the float tile");
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, levels)) }
    }

    #[inline(always)]
    fn byte_total(_: Avx512, _: bool, sums: __m512i) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_cvtepi32_ps(_mm512_madd_epi16(sums, _mm512_set1_epi16(1))) }
    }

    #[inline(always)]
    fn pin(_: Avx512, v: __m512i) -> __m512i {
        #[inline]
        #[target_feature(enable = "avx512f")]
        fn enabled(mut v: __m512i) -> __m512i {
            // SAFETY: the template holds no instruction.
            unsafe { std::arch::asm!("/* {0} */", inout(zmm_reg) v, options(nomem, nostack, preserves_flags)) };
            v
        }
        // SAFETY: the first argument proves the features.
        unsafe { enabled(v) }
    }

    #[inline(always)]
    fn byte_total_times(_: Avx512, sums: __m512i, factors: &Line, _: usize) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_cvtepi32_ps(_mm512_madd_epi16(sums, must_cast(*factors))) }
    }

    #[inline(always)]
    fn or(_: Avx512, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_or_si512(a, b) }
    }

    /// A rotation serves both ways, and the mask drops what it brings round.
    #[inline(always)]
    fn move_bits(_: Avx512, [low, high]: [(&[u8; GROUP], u32); 2], count: u32, to: u32) -> __m512i {
        let turns = must_cast([[low.1.wrapping_sub(to) % 32; LANES], [high.1.wrapping_sub(to) % 32; LANES]]);
        // SAFETY: the first argument proves the features.
        unsafe {
            let both = _mm512_inserti64x4::<1>(_mm512_castsi256_si512(must_cast(*low.0)), must_cast(*high.0));
            _mm512_and_si512(_mm512_rorv_epi32(both, turns), _mm512_set1_epi8((((1 << count) - 1) << to) as i8))
        }
    }

    #[inline(always)]
    fn pick(s: Avx512, values: &[[f32; LANES]; 2], [a, b, c, d]: [usize; 4]) -> __m512 {
        let picks = must_cast([[a as u32; 4], [b as u32; 4], [c as u32; 4], [d as u32; 4]]);
        let (low, high) = (must_cast(values[0]), must_cast(values[1]));
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_permutexvar_ps(picks, Self::of_vectors(s, [low, high, low, high], 0)) }
    }
}
