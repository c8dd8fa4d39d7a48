//! Q5_K: 256 weights in 176 bytes. It is Q4_K with 32 more bytes after the first 16, in which bit `g` is the fifth bit
//! of group `g`.

use super::encoding::{CodeSpan, Coding, Encoding, Fields, Panels, RepackedBlock, Sink, Spec, Tuned, set_f16};
use super::q4_k::{decode, scale_and_min, unpack};
use crate::simd::{Registers, Simd};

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
        decode::<S, true>(s, block, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Q5K {
    const CODING: Coding = Coding::around(16);
    const REPACKED: Option<RepackedBlock> = Some(RepackedBlock::with_lead(0));

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        unpack::<S, W, true>(s, blocks, sink);
    }
}
