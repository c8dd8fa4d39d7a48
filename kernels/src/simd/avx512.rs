//! The 512-bit registers of x86-64.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::avx2::Avx2;
use super::registers::{LINE, Line, Registers, nth};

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
    fn first_quad(_: Avx512, v: __m512i) -> [u8; 4] {
        must_cast::<_, [[u8; 4]; LINE]>(v)[0]
    }

    /// As AVX2's. With no `vpsignb` at this width, a mask negates the levels.
    #[inline(always)]
    fn byte_dot(_: Avx512, signed: bool, sums: __m512i, codes: __m512i, levels: __m512i) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe {
            if signed {
                let levels = _mm512_mask_sub_epi8(levels, _mm512_movepi8_mask(codes), _mm512_setzero_si512(), levels);
                let pairs = _mm512_maddubs_epi16(_mm512_abs_epi8(codes), levels);
                _mm512_add_epi32(sums, _mm512_madd_epi16(pairs, _mm512_set1_epi16(1)))
            } else {
                _mm512_add_epi16(sums, _mm512_maddubs_epi16(codes, levels))
            }
        }
    }

    #[inline(always)]
    fn byte_total(_: Avx512, signed: bool, sums: __m512i) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_cvtepi32_ps(if signed { sums } else { _mm512_madd_epi16(sums, _mm512_set1_epi16(1)) }) }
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
    fn of_bytes(_: Avx512, bytes: &[u8]) -> __m512i {
        must_cast(*nth::<64>(bytes, 0))
    }

    #[inline(always)]
    fn store_bytes(_: Avx512, line: &mut Line, _: usize, v: __m512i) {
        *line = must_cast(v);
    }

    #[inline(always)]
    fn or(_: Avx512, a: __m512i, b: __m512i) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_or_si512(a, b) }
    }

    #[inline(always)]
    fn minus(_: Avx512, v: __m512i, amount: u8) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_sub_epi8(v, _mm512_set1_epi8(amount as i8)) }
    }

    #[inline(always)]
    fn move_bits(_: Avx512, v: __m512i, from: u32, count: u32, to: u32) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe {
            let distance = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved = if from > to { _mm512_srl_epi32(v, distance) } else { _mm512_sll_epi32(v, distance) };
            _mm512_and_si512(moved, _mm512_set1_epi8((((1 << count) - 1) << to) as i8))
        }
    }

    #[inline(always)]
    fn look_up(_: Avx512, values: [u8; 16], indices: __m512i) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_shuffle_epi8(must_cast([values; 4]), indices) }
    }

    #[inline(always)]
    fn move_in_words(_: Avx512, v: __m512i, [from, to]: [usize; 2], mask: u32) -> __m512i {
        // SAFETY: the first argument proves the features.
        unsafe {
            let distance = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved = if from > to { _mm512_srl_epi32(v, distance) } else { _mm512_sll_epi32(v, distance) };
            _mm512_and_si512(moved, must_cast([mask; LINE]))
        }
    }

    #[inline(always)]
    fn f16_of_each(s: Avx512, words: __m512i, half: usize) -> __m512 {
        let words = Self::move_in_words(s, Self::pin(s, words), [16 * half, 0], u32::MAX);
        // SAFETY: the first argument proves the features.
        unsafe { _mm512_cvtph_ps(_mm512_cvtepi32_epi16(words)) }
    }

    #[inline(always)]
    fn byte_of_each(_: Avx512, words: __m512i, byte: usize) -> __m512 {
        // SAFETY: the first argument proves the features.
        unsafe {
            _mm512_cvtepi32_ps(_mm512_srai_epi32::<24>(_mm512_sll_epi32(
                words,
                _mm_cvtsi32_si128(24 - 8 * byte as i32),
            )))
        }
    }

    #[inline(always)]
    fn interleave(s: Avx512, rows: [[u8; 16]; LINE]) -> [__m512i; 4] {
        let mut fours: [__m512i; 4] = must_cast(rows);
        for (first, four) in fours.iter_mut().enumerate() {
            *four = Self::pin(s, must_cast([rows[first], rows[first + 4], rows[first + 8], rows[first + 12]]));
        }
        let [a, b, c, d] = fours;
        // SAFETY: the first argument proves the features.
        unsafe {
            let low = [_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d)];
            let high = [_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d)];
            [
                _mm512_unpacklo_epi64(low[0], low[1]),
                _mm512_unpackhi_epi64(low[0], low[1]),
                _mm512_unpacklo_epi64(high[0], high[1]),
                _mm512_unpackhi_epi64(high[0], high[1]),
            ]
        }
    }
}
