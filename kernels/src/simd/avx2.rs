//! x86-64 with AVX2, FMA and F16C.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::{EACH_BIT, GROUP, LANES, Simd, Spreading};

/// Proof that the processor has AVX2, FMA and F16C. With `AVX512`, it has 32 registers and `avx512.rs` too.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Avx2<const AVX512: bool>(());

impl<const AVX512: bool> Avx2<AVX512> {
    pub fn detect() -> Option<Self> {
        use std::is_x86_feature_detected as has;
        let has_avx512 = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
        (has!("avx2") && has!("fma") && has!("f16c") && (has_avx512 || !AVX512)).then_some(Avx2(()))
    }

    /// Bytes 0 to 7 of each 128-bit lane, then bytes 8 to 15.
    #[inline(always)]
    fn sfp_to_bf16(self, bytes: __m256i) -> Shorts {
        // SAFETY: `self` proves the features.
        unsafe {
            let c = _mm256_and_si256(bytes, _mm256_set1_epi8(0x7F));
            let low = _mm256_add_epi8(c, _mm256_min_epu8(c, _mm256_set1_epi8(64)));
            let high =
                _mm256_sign_epi8(_mm256_blendv_epi8(_mm256_set1_epi8(0b0011), _mm256_set1_epi8(0b1011), bytes), c);
            [
                _mm256_slli_epi16::<4>(_mm256_unpacklo_epi8(low, high)),
                _mm256_slli_epi16::<4>(_mm256_unpackhi_epi8(low, high)),
            ]
        }
    }
}

/// 32 values in 16-bit lanes.
type Shorts = [__m256i; 2];

impl<const AVX512: bool> Simd for Avx2<AVX512> {
    type Floats = __m256;
    type Bytes = __m256i;

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves the features.
        unsafe { if AVX512 { with_avx512(kernel) } else { enabled(kernel) } }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: `self` proves the features, and a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_far(self, address: *const u8) {
        // SAFETY: `self` proves the features, and a prefetch never faults.
        if AVX512 { unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) } } else { self.prefetch(address) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    fn splat_f16(self, bytes: [u8; 2]) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_cvtph_ps(_mm_set1_epi16(i16::from_le_bytes(bytes))) }
    }

    #[inline(always)]
    fn load_f32(self, bytes: &[u8; 32]) -> __m256 {
        must_cast(*bytes)
    }

    #[inline(always)]
    fn load_f16(self, bytes: &[u8; 16]) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_cvtph_ps(must_cast(*bytes)) }
    }

    #[inline(always)]
    fn load_bf16(self, bytes: &[u8; 16]) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { must_cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(must_cast(*bytes)))) }
    }

    #[inline(always)]
    fn load_i8(self, bytes: &[u8; 8]) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(i64::from_le_bytes(*bytes)))) }
    }

    #[inline(always)]
    fn spread_fields(self, words: [u64; 4], bits: u32) -> __m256i {
        let mut words: __m256i = must_cast(words);
        for Spreading { stays, moves, shift } in Spreading::steps(bits) {
            // SAFETY: `self` proves the features.
            words = unsafe {
                let moved =
                    _mm256_and_si256(_mm256_sll_epi64(words, _mm_cvtsi32_si128(shift as i32)), must_cast([moves; 4]));
                _mm256_or_si256(_mm256_and_si256(words, must_cast([stays; 4])), moved)
            };
        }
        words
    }

    #[inline(always)]
    fn load_i16_pairs(self, bytes: &[u8; GROUP]) -> [__m256; 2] {
        let pairs = self.load_bytes(bytes);
        // SAFETY: `self` proves the features.
        unsafe {
            let even = _mm256_madd_epi16(pairs, _mm256_set1_epi32(1));
            [_mm256_cvtepi32_ps(even), _mm256_cvtepi32_ps(_mm256_srai_epi32::<16>(pairs))]
        }
    }

    #[inline(always)]
    fn lanes(self, v: __m256) -> [f32; LANES] {
        must_cast(v)
    }

    #[inline(always)]
    fn add(self, a: __m256, b: __m256) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_add_ps(a, b) }
    }

    #[inline(always)]
    fn sub(self, a: __m256, b: __m256) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_sub_ps(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: __m256, b: __m256) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_mul_ps(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_fmadd_ps(a, b, c) }
    }

    #[inline(always)]
    fn join(self, low: __m256, high: __m256) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_blend_ps::<0xF0>(low, high) }
    }

    #[inline(always)]
    fn sum(self, v: __m256) -> f32 {
        // SAFETY: `self` proves the features.
        unsafe {
            let four = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps::<1>(v));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }

    #[inline(always)]
    fn sums(self, v: [__m256; 4]) -> [f32; 4] {
        // SAFETY: `self` proves the features.
        unsafe {
            let fours = _mm256_hadd_ps(_mm256_hadd_ps(v[0], v[1]), _mm256_hadd_ps(v[2], v[3]));
            must_cast(_mm_add_ps(_mm256_castps256_ps128(fours), _mm256_extractf128_ps::<1>(fours)))
        }
    }

    #[inline(always)]
    fn load_bytes(self, bytes: &[u8; GROUP]) -> __m256i {
        must_cast(*bytes)
    }

    #[inline(always)]
    fn load_nibbles(self, bytes: &[u8; 16]) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe {
            let twice = _mm256_broadcastsi128_si256(must_cast(*bytes));
            let shifted = _mm256_srlv_epi32(twice, _mm256_setr_epi32(0, 0, 0, 0, 4, 4, 4, 4));
            _mm256_and_si256(shifted, _mm256_set1_epi8(0x0F))
        }
    }

    #[inline(always)]
    fn move_bits(self, v: __m256i, from: u32, count: u32, to: u32) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe {
            let distance = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved = if from > to { _mm256_srl_epi16(v, distance) } else { _mm256_sll_epi16(v, distance) };
            _mm256_and_si256(moved, _mm256_set1_epi8((((1 << count) - 1) << to) as i8))
        }
    }

    #[inline(always)]
    fn or(self, a: __m256i, b: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_or_si256(a, b) }
    }

    #[inline(always)]
    fn minus(self, v: __m256i, amount: u8) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_sub_epi8(v, _mm256_set1_epi8(amount as i8)) }
    }

    #[inline(always)]
    fn widen(self, v: __m256i) -> [__m256; 4] {
        let [a, b, c, d]: [[u8; 8]; 4] = must_cast(v);
        [self.load_i8(&a), self.load_i8(&b), self.load_i8(&c), self.load_i8(&d)]
    }

    #[inline(always)]
    fn store_bytes(self, v: __m256i) -> [u8; GROUP] {
        must_cast(v)
    }

    #[inline(always)]
    fn splat_quad(self, quad: [u8; 4]) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_set1_epi32(i32::from_le_bytes(quad)) }
    }

    /// Unsigned codes keep sums of pairs in 16 bits, which saves a multiplication. `vpmaddubsw` has no signed form,
    /// so signed codes hand their signs to the levels.
    #[inline(always)]
    fn byte_dot(self, signed: bool, sums: __m256i, codes: __m256i, levels: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe {
            if signed {
                let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(codes), _mm256_sign_epi8(levels, codes));
                _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
            } else {
                _mm256_add_epi16(sums, _mm256_maddubs_epi16(codes, levels))
            }
        }
    }

    #[inline(always)]
    fn byte_total(self, signed: bool, sums: __m256i) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_cvtepi32_ps(if signed { sums } else { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) }) }
    }

    #[inline(always)]
    fn move_in_words(self, v: __m256i, [from, to]: [usize; 2], mask: u32) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe {
            let distance = _mm_cvtsi32_si128(from.abs_diff(to) as i32);
            let moved = if from > to { _mm256_srl_epi32(v, distance) } else { _mm256_sll_epi32(v, distance) };
            _mm256_and_si256(moved, must_cast([mask; LANES]))
        }
    }

    #[inline(always)]
    fn f16_of_each(self, words: __m256i, half: usize) -> __m256 {
        let picks = 0x0D0C_0908_0504_0100 + 0x0202_0202_0202_0202 * half as i64;
        // SAFETY: `self` proves the features.
        unsafe {
            let in_each_lane = _mm256_shuffle_epi8(self.pin(words), _mm256_set1_epi64x(picks));
            _mm256_cvtph_ps(_mm256_castsi256_si128(_mm256_permute4x64_epi64::<0b1000>(in_each_lane)))
        }
    }

    #[inline(always)]
    fn byte_of_each(self, words: __m256i, byte: usize) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe {
            _mm256_cvtepi32_ps(_mm256_srai_epi32::<24>(_mm256_sll_epi32(
                words,
                _mm_cvtsi32_si128(24 - 8 * byte as i32),
            )))
        }
    }

    #[inline(always)]
    fn interleave(self, rows: [[u8; 16]; LANES]) -> [__m256i; 4] {
        let rows: [__m128i; LANES] = must_cast(rows);
        // SAFETY: `self` proves the features.
        unsafe {
            let (a, b) = (_mm256_set_m128i(rows[4], rows[0]), _mm256_set_m128i(rows[5], rows[1]));
            let (c, d) = (_mm256_set_m128i(rows[6], rows[2]), _mm256_set_m128i(rows[7], rows[3]));
            let [a, b, c, d] = [self.pin(a), self.pin(b), self.pin(c), self.pin(d)];
            let low = [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)];
            let high = [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)];
            [
                _mm256_unpacklo_epi64(low[0], low[1]),
                _mm256_unpackhi_epi64(low[0], low[1]),
                _mm256_unpacklo_epi64(high[0], high[1]),
                _mm256_unpackhi_epi64(high[0], high[1]),
            ]
        }
    }

    #[inline(always)]
    fn transpose(self, mut v: [__m256; LANES]) -> [__m256; LANES] {
        // SAFETY: `self` proves the features.
        unsafe {
            for [a, b, c, d] in v.as_chunks_mut().0 {
                let (low, high) = (
                    [_mm256_unpacklo_ps(*a, *b), _mm256_unpacklo_ps(*c, *d)],
                    [_mm256_unpackhi_ps(*a, *b), _mm256_unpackhi_ps(*c, *d)],
                );
                (*a, *b) = (_mm256_shuffle_ps::<0x44>(low[0], low[1]), _mm256_shuffle_ps::<0xEE>(low[0], low[1]));
                (*c, *d) = (_mm256_shuffle_ps::<0x44>(high[0], high[1]), _mm256_shuffle_ps::<0xEE>(high[0], high[1]));
            }
            for at in 0..4 {
                (v[at], v[at + 4]) = (
                    _mm256_permute2f128_ps::<0x20>(v[at], v[at + 4]),
                    _mm256_permute2f128_ps::<0x31>(v[at], v[at + 4]),
                );
            }
        }
        v
    }

    #[inline(always)]
    fn narrow(self, v: __m256) -> [u8; 16] {
        // SAFETY: `self` proves the features.
        unsafe { must_cast(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(v)) }
    }

    #[inline(always)]
    fn pin(self, v: __m256i) -> __m256i {
        #[inline]
        #[target_feature(enable = "avx2")]
        fn enabled(mut v: __m256i) -> __m256i {
            // SAFETY: the template holds no instruction.
            unsafe { std::arch::asm!("/* {0} */", inout(ymm_reg) v, options(nomem, nostack, preserves_flags)) };
            v
        }
        // SAFETY: `self` proves the features.
        unsafe { enabled(v) }
    }

    #[inline(always)]
    fn load_fields(self, signs: __m256i, fields: __m256i) -> [__m256; 4] {
        // SAFETY: `self` proves the features.
        let halves = unsafe {
            let signs = _mm256_cmpgt_epi8(_mm256_setzero_si256(), signs);
            [
                _mm256_slli_epi16::<7>(_mm256_unpacklo_epi8(fields, signs)),
                _mm256_slli_epi16::<7>(_mm256_unpackhi_epi8(fields, signs)),
            ]
        };
        // Converting from memory takes half the time that it does from a register. Unpacking works in each 128-bit lane.
        let [a, c, b, d]: &[[u8; 16]; 4] = bytemuck::must_cast_ref(super::in_memory(&halves));
        [self.load_f16(a), self.load_f16(b), self.load_f16(c), self.load_f16(d)]
    }

    #[inline(always)]
    fn look_up(self, values: [u8; 16], indices: __m256i) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_shuffle_epi8(must_cast([values; 2]), indices) }
    }

    #[inline(always)]
    fn spread(self, bits: [u8; 4], value: u8) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe {
            let (own_byte, own_bit) = (must_cast([[0u8; 8], [1; 8], [2; 8], [3; 8]]), must_cast([EACH_BIT; 4]));
            let alone = _mm256_and_si256(_mm256_shuffle_epi8(self.splat_quad(bits), own_byte), own_bit);
            _mm256_and_si256(_mm256_cmpeq_epi8(alone, own_bit), _mm256_set1_epi8(value as i8))
        }
    }

    #[inline(always)]
    fn load_sfp(self, bytes: &[u8; GROUP]) -> [__m256; 4] {
        // SAFETY: `self` proves the features.
        unsafe {
            // Unpacking works in each 128-bit lane, and this order undoes that.
            let order = _mm256_setr_epi32(0, 2, 4, 6, 1, 3, 5, 7);
            let [first, second] = self.sfp_to_bf16(_mm256_permutevar8x32_epi32(must_cast(*bytes), order));
            let zero = _mm256_setzero_si256();
            must_cast([
                _mm256_unpacklo_epi16(zero, first),
                _mm256_unpackhi_epi16(zero, first),
                _mm256_unpacklo_epi16(zero, second),
                _mm256_unpackhi_epi16(zero, second),
            ])
        }
    }

    #[inline(always)]
    fn load_sfp_unordered(self, bytes: &[u8; GROUP]) -> [__m256; 4] {
        let [first, second] = self.sfp_to_bf16(must_cast(*bytes));
        // SAFETY: `self` proves the features.
        unsafe {
            let odd = _mm256_set1_epi32(-1 << 16);
            must_cast([
                _mm256_slli_epi32::<16>(first),
                _mm256_and_si256(first, odd),
                _mm256_slli_epi32::<16>(second),
                _mm256_and_si256(second, odd),
            ])
        }
    }

    fn sfp_column(position: usize) -> usize {
        let (vector, lane) = (position / LANES, position % LANES);
        lane / 4 * 16 + vector / 2 * 8 + lane % 4 * 2 + vector % 2
    }
}
