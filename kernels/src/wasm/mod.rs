//! wasm's kernels for the commonest formats, with each sum in one register of 128 bits.
//!
//! A browser on x86 has about 14 of those, and folds no load into an instruction. The kernels over [`Simd`](crate::simd::Simd)
//! spend two on each sum, and spill them.
//!
//! The loops under `unroll!` need it. As plain loops, BF16 takes 2.5 times as long for one state, and 16-bit levels up to
//! a twentieth longer.

pub(crate) mod floats;
pub(crate) mod integers;
pub(crate) mod k_blocks;
mod scales;
mod tiles;
