//! Q4_1: 32 weights in 20 bytes. An f16 scale, an f16 offset, then nibbles as in Q4_0.

use super::encoding::{CodeSpan, Encoding, Spec, affine, f16_at, field, nibbles, set_f16, store_group};
use crate::simd::Simd;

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
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        store_group(
            s,
            s.load_nibbles(field(block, 4)),
            [s.splat_f16(*field(block, 0)); 2],
            [s.splat_f16(*field(block, 2)); 2],
            weights,
        );
    }
}
