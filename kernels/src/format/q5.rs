//! Q5_0 and Q5_1: Q4_0 and Q4_1 with a word before the nibbles, whose bit `i` is the fifth bit of code `i`.
//! They take 22 and 24 bytes. In Q5_0, a code of 16 is zero.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Group, Groups, Panels, Sink, Spec, Tuned, affine, decode_groups, f16_at, field,
    nibbles, set_f16,
};
use super::panel::{split_nibbles, spread};
use crate::simd::{Registers, Simd, unroll};

/// The codes from the word at `offset` on, less `zero`.
#[inline(always)]
fn codes(block: &[u8], offset: usize, zero: u8) -> [u8; 32] {
    let (mut codes, tops) = (nibbles(field(block, offset + 4)), u32::from_le_bytes(*field(block, offset)));
    for (i, code) in codes.iter_mut().enumerate() {
        *code = (*code | ((tops >> i & 1) as u8) << 4).wrapping_sub(zero);
    }
    codes
}

pub(super) struct Q5_0;

impl Encoding for Q5_0 {
    const SPEC: Spec = Spec {
        name: "q5_0",
        block_weights: 32,
        block_bytes: 22,
        ggml_type: Some(6),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 8.0),
        shader: "formats/q5_0",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::around(16));

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        affine(weights, codes(block, 2, 16), f16_at(block, 0), -0.0);
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Groups for Q5_0 {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], _: usize) -> Group<S> {
        let codes = s.or(s.load_nibbles(field(block, 6)), s.spread(*field(block, 2), 16));
        Group::scaled(s, s.minus(codes, 16), s.splat_f16(*field(block, 0)))
    }
}

pub(super) struct Q5_1;

impl Encoding for Q5_1 {
    const SPEC: Spec = Spec {
        name: "q5_1",
        block_weights: 32,
        block_bytes: 24,
        ggml_type: Some(7),
        dtype: None,
        tame: |block, size| {
            set_f16(block, 0, size / 16.0);
            set_f16(block, 2, size / 1.0);
        },
        shader: "formats/q5_1",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::WITH_MINS);

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        affine(weights, codes(block, 4, 0), f16_at(block, 0), f16_at(block, 2));
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Groups for Q5_1 {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], _: usize) -> Group<S> {
        let codes = s.or(s.load_nibbles(field(block, 8)), s.spread(*field(block, 4), 16));
        Group { codes, scale: s.splat_f16(*field(block, 0)), offset: s.splat_f16(*field(block, 2)) }
    }
}

/// The codes of some rows, whose nibbles are at `offset`.
#[inline(always)]
fn unpack_codes<S: Simd, W: Registers<S>>(
    s: S,
    blocks: &impl Fields<S, W>,
    tops: W::Bytes,
    offset: usize,
) -> [W::Bytes; 8] {
    let mut codes = split_nibbles::<S, W>(s, blocks.words(s, offset));
    unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
        codes[quad] = W::or(s, codes[quad], spread::<S, W>(s, &[tops], [4 * quad, 1, 4]));
    });
    codes
}

impl Panels for Q5_0 {
    const CODING: Coding = Coding::around(16);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        sink.group(0, unpack_codes(s, blocks, blocks.word(s, 2), 6), [blocks.f16(s, 0)], None);
    }
}

impl Panels for Q5_1 {
    const CODING: Coding = Coding::around(16);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let [factors, tops, ..] = blocks.words(s, 0);
        let (scale, offset) = (W::f16_of_each(s, factors, 0), W::f16_of_each(s, factors, 1));
        let min = W::mul(s, W::mul_add(s, scale, W::splat(s, 16.0), offset), W::splat(s, -1.0));
        sink.group(0, unpack_codes(s, blocks, tops, 8), [scale], Some([min]));
    }
}
