//! Q1_0: 128 weights in 18 bytes. An f16 scale, then a bit for each weight, lowest first: set for the scale, and clear for
//! its negative.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Group, Groups, Panels, Sink, Spec, Tuned, decode_groups, f16_at, field, set_f16,
};
use crate::simd::{Registers, Simd, unroll};

pub(super) struct Q1_0;

impl Encoding for Q1_0 {
    const SPEC: Spec = Spec {
        name: "q1_0",
        block_weights: 128,
        block_bytes: 18,
        ggml_type: Some(41),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size),
        shader: "formats/q1_0",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::around(1));

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let scale = f16_at(block, 0);
        for (at, weight) in weights.iter_mut().enumerate() {
            *weight = if block[2 + at / 8] >> (at % 8) & 1 == 1 { scale } else { -scale };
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

impl Groups for Q1_0 {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], index: usize) -> Group<S> {
        Group::scaled(s, s.minus(s.spread(*field(block, 2 + 4 * index), 2), 1), s.splat_f16(*field(block, 0)))
    }
}

impl Panels for Q1_0 {
    const CODING: Coding = Coding::around(1).with_fields(8);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (scale, words) = (blocks.f16(s, 0), blocks.words(s, 2));
        unroll!(group in [0, 1, 2, 3] {
            let mut codes = [words[group]; 8];
            unroll!(bit in [0, 1, 2, 3, 4, 5, 6, 7] {
                codes[bit] = W::move_bits(s, codes[bit], bit as u32, 1, 1);
            });
            sink.group(group, codes, [scale], None);
        });
    }
}
