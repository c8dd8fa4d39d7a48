//! Q1_0: 128 weights in 18 bytes. An f16 scale, then a bit for each weight, lowest first: set for the scale, and clear for
//! its negative.

use super::encoding::{CodeSpan, Encoding, Group, Groups, Spec, Tuned, decode_groups, f16_at, field, set_f16};
use crate::simd::Simd;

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
        kernels.groups::<Self>()
    }
}

impl Groups for Q1_0 {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], index: usize) -> Group<S> {
        Group::scaled(s, s.minus(s.spread(*field(block, 2 + 4 * index), 2), 1), s.splat_f16(*field(block, 0)))
    }
}
