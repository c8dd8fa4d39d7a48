//! Products of bytes, by the best instructions that a processor has for them.
//!
//! Only the innermost loop of the panel kernel differs between processors with and without VNNI or i8mm, so those are
//! no [`Simd`] of their own.

use std::marker::PhantomData;

use super::{Quad, Registers, Simd, unroll};

pub(crate) type Bytes<M> = <<M as Multiplier>::Registers as Registers<<M as Multiplier>::Simd>>::Bytes;
pub(crate) type Floats<M> = <<M as Multiplier>::Registers as Registers<<M as Multiplier>::Simd>>::Floats;

/// A value of it proves that the processor has its instructions.
pub(crate) trait Multiplier: Copy + Send + Sync + 'static {
    type Simd: Simd;
    type Registers: Registers<Self::Simd>;

    /// Whether [`Multiplier::dot`] is one instruction.
    const HAS_BYTE_DOT: bool = true;
    /// Whether two layers go through [`Multiplier::accumulate`] at once. With 16 registers, the codes would not stay in them.
    const PAIRS_LAYERS: bool = <Self::Registers as Registers<Self::Simd>>::PARTS == 1;

    fn simd(self) -> Self::Simd;
    /// As [`Simd::run`].
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;
    /// As [`Simd::byte_dot_quad`], but it may add one constant to all signed codes.
    fn dot(self, signed: bool, sums: Bytes<Self>, codes: Bytes<Self>, levels: Quad<'_>) -> Bytes<Self>;
    fn total(self, signed: bool, sums: Bytes<Self>) -> Floats<Self>;

    /// Adds to the sums of each of `N` layers its products with four or eight `codes`. It has a quad of `levels` for each.
    #[inline(always)]
    fn accumulate<const N: usize>(
        self,
        signed: bool,
        sums: &mut [Bytes<Self>; N],
        codes: &[Bytes<Self>],
        levels: [&[[u8; 4]]; N],
    ) {
        unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            if let Some(&codes) = codes.get(quad) {
                for layer in 0..N {
                    let levels = (&levels[layer].as_chunks().0[quad / 4], quad % 4);
                    sums[layer] = Self::Registers::pin(self.simd(), self.dot(signed, sums[layer], codes, levels));
                }
            }
        });
    }
}

/// The products that an instruction set has with no extension.
pub(crate) struct Plain<S, W>(S, PhantomData<fn() -> W>);

impl<S, W> Plain<S, W> {
    #[inline(always)]
    pub fn new(s: S) -> Self {
        Plain(s, PhantomData)
    }
}

impl<S: Copy, W> Clone for Plain<S, W> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S: Copy, W> Copy for Plain<S, W> {}

impl<S: Simd, W: Registers<S>> Multiplier for Plain<S, W> {
    type Simd = S;
    type Registers = W;
    const HAS_BYTE_DOT: bool = S::HAS_BYTE_DOT;

    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }

    #[inline(always)]
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        self.0.run(kernel)
    }

    #[inline(always)]
    fn dot(self, signed: bool, sums: W::Bytes, codes: W::Bytes, levels: Quad<'_>) -> W::Bytes {
        W::byte_dot_quad(self.0, signed, sums, codes, levels)
    }

    #[inline(always)]
    fn total(self, signed: bool, sums: W::Bytes) -> W::Floats {
        W::byte_total(self.0, signed, sums)
    }
}
