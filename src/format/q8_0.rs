//! Q8_0: 32 weights in 34 bytes. An f16 scale, then a signed byte a weight.

use super::encoding::{
    Blocks, CodeSpan, Encoding, Sink, SmallBlocks, Spec, Tuned, decode_unpacked, f16_at, field, set_f16,
};
use crate::simd::Simd;

pub(super) struct Q8_0;

impl Encoding for Q8_0 {
    const SPEC: Spec = Spec {
        name: "q8_0",
        block_weights: 32,
        block_bytes: 34,
        ggml_type: Some(8),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 64.0),
        shader: "formats/q8_0",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan { scale_at: Some(0), ..CodeSpan::around(128) });

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let scale = f16_at(block, 0);
        for (weight, &code) in weights.iter_mut().zip(&block[2..]) {
            *weight = scale * f32::from(code as i8);
        }
    }

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        decode_unpacked::<Self, S>(s, block, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.small_blocks::<Self>()
    }
}

impl Blocks for Q8_0 {
    const REACH: u8 = 128;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], sink: &mut impl Sink<S>) {
        sink.group(0, s.load_bytes(field(block, 2)), [s.splat_f16(*field(block, 0)); 2]);
    }
}

impl SmallBlocks for Q8_0 {
    #[inline(always)]
    fn codes<S: Simd>(s: S, block: &[u8]) -> S::Codes {
        s.load_codes(field(block, 2))
    }
}
