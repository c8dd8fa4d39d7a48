//! Several blocks of 32 in one 512-bit register: a *bundle*. A block is an f16 scale and then its codes.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use bytemuck::must_cast;

use super::avx512::Avx512;
use super::{GROUP, Line};

/// Blocks whose codes fill a register between them.
#[derive(Clone, Copy)]
pub(crate) struct Bundle {
    /// In 16-bit lanes. Each block has the same lanes in all of them. Those past its `blocks` are not used.
    codes: [__m512i; 4],
    /// Each block's scale, in its own lanes.
    scales: __m512,
    blocks: usize,
}

/// The 64 bytes from `start`, with zeros past the end.
#[inline(always)]
fn load(_: Avx512, bytes: &[u8], start: usize) -> __m512i {
    let rest = &bytes[start..];
    match rest.first_chunk::<64>() {
        Some(whole) => must_cast(*whole),
        // SAFETY: the first argument proves the features, and the mask reads only `rest`.
        None => unsafe { _mm512_maskz_loadu_epi8((1 << rest.len()) - 1, rest.as_ptr().cast()) },
    }
}

impl Bundle {
    /// The column of the code in a 16-bit lane of one of its registers.
    pub const fn column(blocks: usize, register: usize, lane: usize) -> usize {
        let (block, word) = (lane * blocks / GROUP, lane % (GROUP / blocks));
        // A byte's high nibble is 16 columns after its low one.
        GROUP * block + 2 * word + if blocks == 4 { register / 2 + register % 2 * 16 } else { register }
    }

    /// Up to four blocks of 18 bytes, with codes of four bits.
    #[inline(always)]
    pub fn of_nibbles(s: Avx512, bytes: &[u8]) -> Self {
        // The codes of the even blocks are whole words from byte 2, and those of the odd ones from byte 8.
        const WORDS: [u32; 16] = [0, 1, 2, 3, 19, 20, 21, 22, 9, 10, 11, 12, 28, 29, 30, 31];
        // SAFETY: `s` proves the features.
        unsafe {
            let all = _mm512_permutex2var_epi32(load(s, bytes, 2), must_cast(WORDS), load(s, bytes, 8));
            let nibble = _mm512_set1_epi16(15);
            let codes = [
                _mm512_and_si512(all, nibble),
                _mm512_and_si512(_mm512_srli_epi16::<4>(all), nibble),
                _mm512_and_si512(_mm512_srli_epi16::<8>(all), nibble),
                _mm512_srli_epi16::<12>(all),
            ];
            Bundle { codes, scales: scales(s, bytes, [0, 9, 18, 27]), blocks: 4 }
        }
    }

    /// Up to two blocks of 34 bytes, with signed codes.
    #[inline(always)]
    pub fn of_bytes(s: Avx512, bytes: &[u8]) -> Self {
        // SAFETY: `s` proves the features.
        unsafe {
            let all = _mm512_mask_blend_epi64(0xF0, load(s, bytes, 2), load(s, bytes, 4));
            let (even, odd) = (_mm512_srai_epi16::<8>(_mm512_slli_epi16::<8>(all)), _mm512_srai_epi16::<8>(all));
            Bundle { codes: [even, odd, even, odd], scales: scales(s, bytes, [0, 0, 17, 17]), blocks: 2 }
        }
    }

    /// Adds its scaled products with 16-bit `levels` to `sums`. Each lane's integer sum starts from `start`.
    #[inline(always)]
    pub fn multiply(&self, _: Avx512, sums: __m512, levels: &[Line], start: Option<&Line>) -> __m512 {
        // SAFETY: the second argument proves the features.
        unsafe {
            let mut total = _mm512_setzero_si512();
            for (codes, levels) in self.codes.iter().zip(&levels[..self.blocks]) {
                total = _mm512_add_epi32(total, _mm512_madd_epi16(*codes, must_cast(*levels)));
            }
            if let Some(start) = start {
                total = _mm512_add_epi32(total, must_cast(*start));
            }
            _mm512_fmadd_ps(_mm512_cvtepi32_ps(total), self.scales, sums)
        }
    }
}

/// Gives each four lanes the f16 at one of these 16-bit positions.
#[inline(always)]
fn scales(s: Avx512, bytes: &[u8], [a, b, c, d]: [u16; 4]) -> __m512 {
    let picks = must_cast([[[a; 4], [b; 4], [c; 4], [d; 4]]; 2]);
    // SAFETY: `s` proves the features.
    unsafe { _mm512_cvtph_ps(_mm512_castsi512_si256(_mm512_permutexvar_epi16(picks, load(s, bytes, 0)))) }
}
