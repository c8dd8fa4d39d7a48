//! Bare integer codes, whose scales and offsets are tensors of their own.
//!
//! MLX's affine formats are a stream of unsigned codes, lowest bits first. I8 is signed bytes.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Group, Groups, Panels, Sink, Spec, Tuned, decode_groups, field,
};
use super::panel::{group_at, spread};
use crate::simd::{Registers, Simd, unroll};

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
        kernels.panels::<Self>()
    }
}

impl<const BITS: usize> Groups for Mlx<BITS> {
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
        kernels.panels::<Self>()
    }
}

impl Groups for I8 {
    #[inline(always)]
    fn group<S: Simd>(s: S, bytes: &[u8], _: usize) -> Group<S> {
        Group::scaled(s, s.load_bytes(field(bytes, 0)), s.splat(1.0))
    }
}

/// A group of some rows. Codes that fill a byte evenly come in the order of [`Coding::with_fields`].
#[inline(always)]
pub(super) fn unpack_codes<S: Simd, W: Registers<S>, const BITS: usize>(
    s: S,
    blocks: &impl Fields<S, W>,
) -> [W::Bytes; 8] {
    let mut words = [W::splat_quad(s, [0; 4]); 8];
    if BITS < 4 {
        for (index, word) in words[..BITS].iter_mut().enumerate() {
            *word = blocks.word(s, 4 * index);
        }
    } else {
        words[BITS - 4..BITS].copy_from_slice(&blocks.words(s, 4 * BITS - 16));
        words[..4].copy_from_slice(&blocks.words(s, 0));
    }
    let mut codes = words;
    unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
        codes[quad] = match BITS {
            8 => W::minus(s, words[quad], 128),
            2 | 4 => W::move_bits(s, words[quad * BITS / 8], (quad * BITS % 8) as u32, BITS as u32, 0),
            _ => spread::<S, W>(s, &words, [4 * BITS * quad, BITS, 0]),
        };
    });
    codes
}

/// The scale and the min of codes that have had `zero` taken off.
#[inline(always)]
fn scale_and_min<S: Simd, W: Registers<S>>(s: S, [factor, offset]: [W::Floats; 2], zero: u8) -> (W::Floats, W::Floats) {
    (factor, W::mul(s, W::mul_add(s, factor, W::splat(s, zero.into()), offset), W::splat(s, -1.0)))
}

impl<const BITS: usize> Panels for Mlx<BITS> {
    const CODING: Coding = {
        let around = Coding::around(if BITS == 8 { 0 } else { 1 << (BITS - 1) });
        let fields = if BITS.is_power_of_two() { 8 / BITS } else { 1 };
        Coding { is_signed: BITS == 8, is_split: BITS == 6, ..around.with_fields(fields) }
    };
    const SCALES_APART: bool = true;

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (codes, (scale, min)) =
            (unpack_codes::<S, W, BITS>(s, blocks), scale_and_min::<S, W>(s, blocks.beside(s), 1 << (BITS - 1)));
        if Self::CODING.is_split {
            sink.group(0, codes, [scale; 2], Some([min; 2]));
        } else {
            sink.group(0, codes, [scale], Some([min]));
        }
    }
}

impl Panels for I8 {
    const CODING: Coding = Coding { is_signed: true, ..Coding::around(0) };
    const SCALES_APART: bool = true;

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (scale, min) = scale_and_min::<S, W>(s, blocks.beside(s), 0);
        sink.group(0, group_at(s, blocks, 0), [scale], Some([min]));
    }
}
