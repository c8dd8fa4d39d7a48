//! Arm's `smmla`, which multiplies eight bytes of two states by eight bytes of two rows: twice the work of `sdot`.
//!
//! It goes through `asm!`, as its intrinsic is not stable.
#![allow(unsafe_code)]

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};

use bytemuck::must_cast;

use super::multiply::{Bytes, Floats};
use super::neon::Neon;
use super::{Multiplier, Plain, Quad, Simd, Vectors, unroll};

/// Proof that the processor has i8mm and the dot product extension.
#[derive(Clone, Copy, Debug)]
pub(crate) struct I8mm(Neon<true>);

impl I8mm {
    pub fn detect() -> Option<Self> {
        Neon::detect().filter(|_| is_aarch64_feature_detected!("i8mm")).map(I8mm)
    }

    /// The sums are the first state's with each row, and then the second's.
    #[inline(always)]
    fn smmla(self, sums: uint8x16_t, states: uint8x16_t, rows: uint8x16_t) -> uint8x16_t {
        #[inline]
        #[target_feature(enable = "i8mm")]
        fn enabled(mut sums: uint8x16_t, states: uint8x16_t, rows: uint8x16_t) -> uint8x16_t {
            // SAFETY: the function's feature covers the instruction, which touches registers alone.
            unsafe {
                asm!(
                    "smmla {0:v}.4s, {1:v}.16b, {2:v}.16b",
                    inout(vreg) sums, in(vreg) states, in(vreg) rows,
                    options(pure, nomem, nostack, preserves_flags),
                );
            }
            sums
        }
        // SAFETY: `self` proves the extension.
        unsafe { enabled(sums, states, rows) }
    }

    /// Turns two quads of four rows into eight bytes of two rows, twice.
    #[inline(always)]
    fn pair_rows(self, first: uint8x16_t, second: uint8x16_t) -> [uint8x16_t; 2] {
        let [first, second]: [uint32x4_t; 2] = must_cast([first, second]);
        // SAFETY: `self` proves NEON.
        must_cast(unsafe { [vzip1q_u32(first, second), vzip2q_u32(first, second)] })
    }

    /// Turns two states' sums with four rows into those of `smmla`, and back.
    #[inline(always)]
    fn swap_halves(self, first: uint8x16_t, second: uint8x16_t) -> (uint8x16_t, uint8x16_t) {
        let [first, second]: [uint64x2_t; 2] = must_cast([first, second]);
        // SAFETY: `self` proves NEON.
        unsafe { (must_cast(vzip1q_u64(first, second)), must_cast(vzip2q_u64(first, second))) }
    }
}

impl Multiplier for I8mm {
    type Simd = Neon<true>;
    type Registers = Vectors;
    const PAIRS_LAYERS: bool = true;

    #[inline(always)]
    fn simd(self) -> Neon<true> {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `self` proves the extensions.
        unsafe { with_i8mm(kernel) }
    }

    #[inline(always)]
    fn dot(self, signed: bool, sums: Bytes<Self>, codes: Bytes<Self>, levels: Quad<'_>) -> Bytes<Self> {
        self.0.byte_dot_quad(signed, sums, codes, levels)
    }

    #[inline(always)]
    fn total(self, signed: bool, sums: Bytes<Self>) -> Floats<Self> {
        self.0.byte_total(signed, sums)
    }

    /// The rows' pairs are the same for every pair of layers, so the compiler makes them once.
    #[inline(always)]
    fn accumulate<const N: usize>(
        self,
        signed: bool,
        sums: &mut [Bytes<Self>; N],
        codes: &[Bytes<Self>],
        levels: [&[[u8; 4]]; N],
    ) {
        let [first, second] = &mut sums[..] else {
            return Plain::<_, Vectors>::new(self.0).accumulate(signed, sums, codes, levels);
        };
        for half in 0..2 {
            (first[half], second[half]) = self.swap_halves(first[half], second[half]);
        }
        unroll!(step in [0, 1, 2, 3] {
            if let Some([early, late]) = codes.as_chunks().0.get(step) {
                let layers = must_cast([levels[0].as_chunks::<2>().0[step], levels[N - 1].as_chunks::<2>().0[step]]);
                for half in 0..2 {
                    let rows = self.pair_rows(early[half], late[half]);
                    first[half] = self.smmla(first[half], layers, rows[0]);
                    second[half] = self.smmla(second[half], layers, rows[1]);
                }
            }
        });
        for half in 0..2 {
            (first[half], second[half]) = self.swap_halves(first[half], second[half]);
        }
    }
}
