//! Q5_K: 256 weights in 176 bytes. It is Q4_K with 32 more bytes after the first 16, in which bit `g` is the fifth bit
//! of group `g`.

use super::encoding::{
    Blocks, CodeSpan, Encoding, LargeBlocks, Sink, Spec, Tuned, decode_unpacked, set_f16, unpack_large,
};
use super::q4_k::{Q4K, scale_and_min};
use crate::simd::Simd;

pub(super) struct Q5K;

impl Encoding for Q5K {
    const SPEC: Spec = Spec {
        name: "q5_k",
        block_weights: 256,
        block_bytes: 176,
        ggml_type: Some(13),
        dtype: None,
        tame: |block, size| {
            set_f16(block, 0, size / 256.0);
            set_f16(block, 2, size / 16.0);
        },
        shader: "formats/q5_k",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::WITH_MINS);

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let (scale, min) = scale_and_min(block, group);
            for (i, weight) in weights.iter_mut().enumerate() {
                let code = (block[48 + group / 2 * 32 + i] >> (group % 2 * 4) & 15) | (block[16 + i] >> group & 1) << 4;
                *weight = scale * f32::from(code) - min;
            }
        }
    }

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        decode_unpacked::<Self, S>(s, block, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.large_blocks::<Self>()
    }
}

impl Blocks for Q5K {
    const REACH: u8 = 31;
    const MINS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], sink: &mut impl Sink<S>) {
        unpack_large::<Self, S>(s, block, sink);
    }
}

impl LargeBlocks for Q5K {
    const TOP_BITS: u32 = 1;

    #[inline(always)]
    fn nibbles_at(group: usize) -> (usize, usize) {
        (48 + group / 2 * 32, group % 2 * 4)
    }

    #[inline(always)]
    fn tops_at(group: usize) -> (usize, usize) {
        (16, group)
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> ([[f32; 8]; 2], S::Floats) {
        Q4K::factors(s, block)
    }

    #[inline(always)]
    fn scale_at(group: usize, half: usize) -> usize {
        Q4K::scale_at(group, half)
    }
}
