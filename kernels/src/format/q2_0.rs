//! Q2_0: 64 weights in 18 bytes. An f16 scale, then two bits for each weight, lowest first. A weight is
//! `scale * (code - 1)`.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Group, Groups, Panels, Sink, Spec, Tuned, decode_groups, f16_at, field, set_f16,
};
use super::mlx::packed_codes;
use crate::simd::{Registers, Simd, unroll};

pub(super) struct Q2_0;

impl Encoding for Q2_0 {
    const SPEC: Spec = Spec {
        name: "q2_0",
        block_weights: 64,
        block_bytes: 18,
        ggml_type: Some(42),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size),
        shader: "formats/q2_0",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::around(1));

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let scale = f16_at(block, 0);
        for (at, weight) in weights.iter_mut().enumerate() {
            let code = block[2 + at / 4] >> (at % 4 * 2) & 3;
            *weight = scale * (f32::from(code) - 1.0);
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

impl Groups for Q2_0 {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], index: usize) -> Group<S> {
        let codes = packed_codes::<S, 2>(s, &block[2 + 8 * index..]);
        Group::scaled(s, s.minus(codes, 1), s.splat_f16(*field(block, 0)))
    }
}

impl Panels for Q2_0 {
    const CODING: Coding = Coding::around(1).with_fields(4);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (scale, words) = (blocks.f16(s, 0), blocks.words(s, 2));
        unroll!(group in [0, 1] {
            let mut codes = [words[0]; 8];
            unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                codes[quad] = W::move_bits(s, words[2 * group + quad / 4], (quad * 2 % 8) as u32, 2, 0);
            });
            sink.group(group, codes, [scale], None);
        });
    }
}
