//! Bare integer codes, whose scales and offsets are tensors of their own.
//!
//! MLX's affine formats are a stream of unsigned codes, lowest bits first. I8 is signed bytes.

use super::encoding::{CodeSpan, Encoding, Group, Groups, Spec, Tuned, decode_groups, field};
use crate::simd::Simd;

pub(super) struct Mlx<const BITS: usize>;

/// The 32 codes that `bytes` start with.
#[inline(always)]
pub(super) fn packed_codes<S: Simd, const BITS: usize>(s: S, bytes: &[u8]) -> S::Bytes {
    let mut words = [0; 4];
    for (index, word) in words.iter_mut().enumerate() {
        // Eight codes take `BITS` bytes, and a load must stay within the group.
        let start = (index * BITS).min(4 * BITS - 8);
        *word = u64::from_le_bytes(*field(bytes, start)) >> (8 * (index * BITS - start));
    }
    s.spread_fields(words, BITS as u32)
}

impl<const BITS: usize> Encoding for Mlx<BITS> {
    const SPEC: Spec = {
        let (name, shader, block_weights) = match BITS {
            2 => ("mlx2", "formats/mlx2", 32),
            3 => ("mlx3", "formats/mlx3", 32),
            4 => ("mlx4", "formats/mlx4", 8),
            5 => ("mlx5", "formats/mlx5", 32),
            6 => ("mlx6", "formats/mlx6", 32),
            _ => ("mlx8", "formats/mlx8", 4),
        };
        let (block_bytes, span) = (block_weights * BITS / 8, if BITS == 8 { 16 } else { 32 });
        Spec { name, block_weights, block_bytes, ggml_type: None, dtype: None, tame: |_, _| (), shader, span }
    };
    const CODE_SPAN: Option<CodeSpan> =
        if BITS == 8 { None } else { Some(CodeSpan { runs_alternate: BITS == 4, ..CodeSpan::WITH_MINS }) };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (index, weight) in weights.iter_mut().enumerate() {
            let bit = |at: usize| (block[(index * BITS + at) / 8] >> ((index * BITS + at) % 8) & 1) << at;
            *weight = (0..BITS).map(bit).sum::<u8>().into();
        }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.groups::<Self>()
    }
}

impl<const BITS: usize> Groups for Mlx<BITS> {
    const IS_COMMON: bool = BITS == 6;
    const HAS_OFFSETS: bool = true;
    const SCALES_APART: bool = true;

    #[inline(always)]
    fn group<S: Simd>(s: S, bytes: &[u8], _: usize) -> Group<S> {
        if BITS == 8 {
            return Group {
                codes: s.minus(s.load_bytes(field(bytes, 0)), 128),
                scale: s.splat(1.0),
                offset: s.splat(128.0),
            };
        }
        Group::scaled(s, packed_codes::<S, BITS>(s, bytes), s.splat(1.0))
    }
}

pub(super) struct I8;

impl Encoding for I8 {
    const SPEC: Spec = Spec {
        name: "i8",
        block_weights: 1,
        block_bytes: 1,
        ggml_type: None,
        dtype: Some("I8"),
        tame: |_, _| (),
        shader: "formats/i8",
        span: 16,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        weights[0] = (block[0] as i8).into();
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.groups::<Self>()
    }
}

impl Groups for I8 {
    const HAS_OFFSETS: bool = true;
    const SCALES_APART: bool = true;

    #[inline(always)]
    fn group<S: Simd>(s: S, bytes: &[u8], _: usize) -> Group<S> {
        Group::scaled(s, s.load_bytes(field(bytes, 0)), s.splat(1.0))
    }
}
