//! x86-64's `vpdpbusd`, which sums four products of bytes into 32 bits: AVX-VNNI and AVX-512 VNNI.
//!
//! Its codes are unsigned, so signed ones get 128 added.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use super::avx2::Avx2;
use super::avx512::{Avx512, Zmm};
use super::{Multiplier, Quad, Registers, Vectors};

/// Proof that the processor has VNNI at the width of `S`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vnni<S>(S);

impl Vnni<Avx2<false>> {
    pub fn at_256_bits() -> Option<Self> {
        Avx2::detect().filter(|_| std::is_x86_feature_detected!("avxvnni")).map(Vnni)
    }
}

impl Vnni<Avx512> {
    pub fn at_512_bits() -> Option<Self> {
        Avx2::detect().filter(|_| std::is_x86_feature_detected!("avx512vnni")).map(Vnni)
    }
}

impl Multiplier for Vnni<Avx2<false>> {
    type Simd = Avx2<false>;
    type Registers = Vectors;

    #[inline(always)]
    fn simd(self) -> Avx2<false> {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves the features.
        unsafe { with_vnni(kernel) }
    }

    #[inline(always)]
    fn dot(self, signed: bool, sums: __m256i, codes: __m256i, (quads, index): Quad<'_>) -> __m256i {
        // SAFETY: `self` proves the features.
        unsafe {
            let codes = if signed { _mm256_xor_si256(codes, _mm256_set1_epi8(i8::MIN)) } else { codes };
            _mm256_dpbusd_avx_epi32(sums, codes, Vectors::splat_quad(self.0, quads[index]))
        }
    }

    #[inline(always)]
    fn total(self, _: bool, sums: __m256i) -> __m256 {
        // SAFETY: `self` proves the features.
        unsafe { _mm256_cvtepi32_ps(sums) }
    }
}

impl Multiplier for Vnni<Avx512> {
    type Simd = Avx512;
    type Registers = Zmm;

    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_wide_vnni<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves the features.
        unsafe { with_wide_vnni(kernel) }
    }

    #[inline(always)]
    fn dot(self, signed: bool, sums: __m512i, codes: __m512i, (quads, index): Quad<'_>) -> __m512i {
        // SAFETY: `self` proves the features.
        unsafe {
            let codes = if signed { _mm512_xor_si512(codes, _mm512_set1_epi8(i8::MIN)) } else { codes };
            _mm512_dpbusd_epi32(sums, codes, Zmm::splat_quad(self.0, quads[index]))
        }
    }

    #[inline(always)]
    fn total(self, _: bool, sums: __m512i) -> __m512 {
        // SAFETY: `self` proves the features.
        unsafe { _mm512_cvtepi32_ps(sums) }
    }
}
