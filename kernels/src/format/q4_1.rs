//! Q4_1: 32 weights in 20 bytes. An f16 scale, an f16 offset, then nibbles as in Q4_0.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Group, Groups, Panels, Sink, Spec, Tuned, affine, decode_groups, f16_at, field,
    nibbles, set_f16,
};
use super::panel::split_nibbles;
use crate::simd::{Registers, Simd};

pub(super) struct Q4_1;

impl Encoding for Q4_1 {
    const SPEC: Spec = Spec {
        name: "q4_1",
        block_weights: 32,
        block_bytes: 20,
        ggml_type: Some(3),
        dtype: None,
        tame: |block, size| {
            set_f16(block, 0, size / 8.0);
            set_f16(block, 2, size / 1.0);
        },
        shader: "formats/q4_1",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::WITH_MINS);

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        affine(weights, nibbles(field(block, 4)), f16_at(block, 0), f16_at(block, 2));
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Groups for Q4_1 {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], _: usize) -> Group<S> {
        Group {
            codes: s.load_nibbles(field(block, 4)),
            scale: s.splat_f16(*field(block, 0)),
            offset: s.splat_f16(*field(block, 2)),
        }
    }
}

impl Panels for Q4_1 {
    const CODING: Coding = Coding::around(0);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let factors = blocks.word(s, 0);
        let min = W::mul(s, W::f16_of_each(s, factors, 1), W::splat(s, -1.0));
        sink.group(0, split_nibbles::<S, W>(s, blocks.words(s, 4)), [W::f16_of_each(s, factors, 0)], Some([min]));
    }
}
