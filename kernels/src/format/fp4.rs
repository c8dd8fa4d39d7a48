//! Formats of the 4-bit float E2M1, whose magnitudes are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, under a sign in the top bit.
//!
//! | Format | Block | Holds |
//! |---|---|---|
//! | MXFP4 | 32 weights in 17 bytes | a power of two, biased by 127; then nibbles as in Q4_0 |
//! | NVFP4 | 64 weights in 36 bytes | an unsigned E4M3 scale for each 16; then for each, 8 bytes of low nibbles and high ones |
//! | MLX's mxfp4 | 8 weights in 4 bytes | nibbles, lowest first; the scales are a tensor of their own |

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Group, Groups, Panels, Sink, Spec, Tuned, affine, decode_groups, field, nibbles,
};
use super::mlx::{packed_codes, unpack_codes};
use super::panel::{bits, entries, looked_up, split_nibbles};
use crate::simd::{Registers, Simd, unroll};

/// Twice each value, which makes them integers.
const DOUBLED: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];
/// The shaders add this to those, to make them unsigned.
const SPAN: CodeSpan = CodeSpan::around(12);

#[inline(always)]
fn doubled<const N: usize>(codes: [u8; N]) -> [u8; N] {
    codes.map(|code| DOUBLED[usize::from(code & 15)] as u8)
}

#[inline(always)]
fn look_up<S: Simd>(s: S, codes: S::Bytes) -> S::Bytes {
    s.look_up(bytemuck::must_cast(DOUBLED), codes)
}

/// Half of each power of two. The first two are subnormal.
static HALF_POWERS: [f32; 256] = {
    let (mut powers, mut biased) = ([0.0; 256], 0);
    while biased < 256 {
        powers[biased] = f32::from_bits(if biased < 2 { 1 << (21 + biased) } else { (biased as u32 - 1) << 23 });
        biased += 1;
    }
    powers
};

pub(super) struct Mxfp4;

impl Encoding for Mxfp4 {
    const SPEC: Spec = Spec {
        name: "mxfp4",
        block_weights: 32,
        block_bytes: 17,
        ggml_type: Some(39),
        dtype: None,
        tame: |block, size| block[0] = ((size / 2.0).to_bits() >> 23) as u8,
        shader: "formats/mxfp4",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(SPAN);

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        affine(weights, doubled(nibbles(field(block, 1))), HALF_POWERS[usize::from(block[0])], -0.0);
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Groups for Mxfp4 {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], _: usize) -> Group<S> {
        Group::scaled(s, look_up(s, s.load_nibbles(field(block, 1))), s.splat(HALF_POWERS[usize::from(block[0])]))
    }
}

pub(super) struct Nvfp4;

/// Half of a scale. As in ggml, the byte of NaN is zero, and a sign is ignored.
#[inline(always)]
const fn half_scale(byte: u8) -> f32 {
    match (byte, byte & 0x7F) {
        (0x7F, _) => 0.0,
        (_, small @ ..8) => small as f32 / 1024.0,
        (_, bits) => f32::from_bits((bits as u32 + (119 << 3)) << 20),
    }
}

impl Encoding for Nvfp4 {
    const SPEC: Spec = Spec {
        name: "nvfp4",
        block_weights: 64,
        block_bytes: 36,
        ggml_type: Some(40),
        dtype: None,
        tame: |block, _| block[..4].iter_mut().for_each(|scale| *scale &= 0x1F),
        shader: "formats/nvfp4",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(SPAN);

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (run, weights) in weights.chunks_exact_mut(16).enumerate() {
            let pairs: &[u8; 8] = field(block, 4 + 8 * run);
            let codes: [u8; 16] = bytemuck::must_cast([*pairs, pairs.map(|pair| pair >> 4)]);
            affine(weights, doubled(codes), half_scale(block[run]), -0.0);
        }
    }

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.as_chunks_mut::<32>().0.iter_mut().enumerate() {
            // The nibbles come as the low halves of two runs, and then their high halves.
            let codes = s.widen(look_up(s, s.load_nibbles(field(block, 4 + 16 * group))));
            for (at, vector) in weights.as_chunks_mut().0.iter_mut().enumerate() {
                let scale = s.splat(half_scale(block[2 * group + at / 2]));
                *vector = s.lanes(s.mul(codes[at / 2 + at % 2 * 2], scale));
            }
        }
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

pub(super) struct MlxFp4;

impl Encoding for MlxFp4 {
    const SPEC: Spec = Spec {
        name: "mlx_fp4",
        block_weights: 8,
        block_bytes: 4,
        ggml_type: None,
        dtype: None,
        tame: |_, _| (),
        shader: "formats/mlx_fp4",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan { runs_alternate: true, ..SPAN });

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let word = u32::from_le_bytes(*field(block, 0));
        affine::<8>(weights, doubled(std::array::from_fn(|at| (word >> (4 * at)) as u8)), 0.5, -0.0);
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Groups for MlxFp4 {
    #[inline(always)]
    fn group<S: Simd>(s: S, bytes: &[u8], _: usize) -> Group<S> {
        Group::scaled(s, look_up(s, packed_codes::<S, 4>(s, bytes)), s.splat(0.5))
    }
}

/// Each of [`DOUBLED`] plus 12.
const UNSIGNED: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

/// [`half_scale`] of each byte.
static HALF_SCALES: [f32; 256] = {
    let (mut scales, mut byte) = ([0.0; 256], 0);
    while byte < 256 {
        scales[byte] = half_scale(byte as u8);
        byte += 1;
    }
    scales
};

/// The entry of `scales` at one byte of each word.
#[inline(always)]
fn scale_at<S: Simd, W: Registers<S>>(s: S, scales: &[f32; 256], words: W::Bytes, byte: usize) -> W::Floats {
    let indices = W::move_in_words(s, words, [8 * byte, 0], 0xFF);
    W::load(s, &entries::<S, W, 256>(s, bytemuck::must_cast_ref(scales), indices), 0)
}

impl Panels for Mxfp4 {
    const CODING: Coding = Coding::around(12);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let codes = looked_up::<S, W, 8>(s, UNSIGNED, split_nibbles::<S, W>(s, blocks.words(s, 1)));
        sink.group(0, codes, [scale_at::<S, W>(s, &HALF_POWERS, blocks.word(s, 0), 0)], None);
    }
}

impl Panels for Nvfp4 {
    const CODING: Coding = Coding { is_split: true, ..Coding::around(12) };

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let scales = blocks.word(s, 0);
        unroll!(group in [0, 1] {
            let words = blocks.words(s, 4 + 16 * group);
            let ([a, b, c, d], [e, f, g, h]) = (bits::<S, W, _>(s, words, [0, 4, 0]), bits::<S, W, _>(s, words, [4, 4, 0]));
            let scales = [
                scale_at::<S, W>(s, &HALF_SCALES, scales, 2 * group),
                scale_at::<S, W>(s, &HALF_SCALES, scales, 2 * group + 1),
            ];
            sink.group(group, looked_up::<S, W, 8>(s, UNSIGNED, [a, b, e, f, c, d, g, h]), scales, None);
        });
    }
}

impl Panels for MlxFp4 {
    const CODING: Coding = Coding::around(12).with_fields(2);
    const SCALES_APART: bool = true;

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let codes = looked_up::<S, W, 8>(s, UNSIGNED, unpack_codes::<S, W, 4>(s, blocks));
        sink.group(0, codes, [W::mul(s, blocks.beside(s)[0], W::splat(s, 0.5))], None);
    }
}
