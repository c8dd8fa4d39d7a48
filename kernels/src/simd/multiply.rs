//! Products of bytes, by the best instructions that a processor has for them.
//!
//! Only the innermost loop of the panel kernel differs between processors with and without VNNI or i8mm, so those are
//! no [`Simd`] of their own.

use std::marker::PhantomData;

use super::{Line, Quad, Registers, Simd, keep_order, unroll};

pub(crate) type Bytes<M> = <<M as Multiplier>::Registers as Registers<<M as Multiplier>::Simd>>::Bytes;
pub(crate) type Floats<M> = <<M as Multiplier>::Registers as Registers<<M as Multiplier>::Simd>>::Floats;

/// A value of it proves that the processor has its instructions.
pub(crate) trait Multiplier: Copy + Send + Sync + 'static {
    type Simd: Simd;
    type Registers: Registers<Self::Simd>;

    /// Whether it multiplies signed codes by bytes twice as fast as [`Simd::dot`] does by 16-bit levels.
    const SIGNED_IS_FAST: bool = true;

    fn simd(self) -> Self::Simd;
    /// As [`Simd::run`].
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;
    /// As [`Simd::byte_dot_quad`], but it may add one constant to all signed codes.
    fn dot(self, signed: bool, sums: Bytes<Self>, codes: Bytes<Self>, levels: Quad<'_>) -> Bytes<Self>;
    fn total(self, signed: bool, sums: Bytes<Self>) -> Floats<Self>;

    /// Adds to the sums of `V` registers of rows, from the part `first` of each line on, their products with each of `T`
    /// states. There are four or eight `codes`, and a quad of each state's `levels` for each.
    #[inline(always)]
    fn accumulate<const T: usize, const V: usize>(
        self,
        signed: bool,
        sums: &mut [[Bytes<Self>; V]; T],
        (codes, first): (&[Line], usize),
        levels: [&[[u8; 4]]; T],
    ) {
        let s = self.simd();
        unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            if let Some(line) = codes.get(quad) {
                let last = Self::Registers::load_bytes(s, line, first + V - 1);
                let rows = [Self::Registers::load_bytes(s, line, first), last];
                unroll!(state in [0, 1, 2, 3, 4, 5, 6, 7] {
                    if let (Some(sums), Some(levels)) = (sums.get_mut(state), levels.get(state)) {
                        let levels = (&levels.as_chunks().0[quad / 4], quad % 4);
                        unroll!(part in [0, 1] {
                            if let Some(sum) = sums.get_mut(part) {
                                *sum = Self::Registers::pin(s, self.dot(signed, *sum, rows[part], levels));
                            }
                        });
                    }
                });
                if T > 2 {
                    keep_order();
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
    const SIGNED_IS_FAST: bool = S::SIGNED_BYTE_DOT;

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
