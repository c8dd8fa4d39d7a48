//! Q8_0: 32 weights in 34 bytes. An f16 scale, then a signed byte a weight.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, RepackedBlock, Sink, Spec, Tuned, f16_at, field, no_offsets, set_f16,
    store_group,
};
use super::panel::group_at;
use crate::simd::{Registers, Simd};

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
        store_group(s, s.load_bytes(field(block, 2)), [s.splat_f16(*field(block, 0)); 2], no_offsets(s), weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Q8_0 {
    const CODING: Coding = Coding { is_signed: true, ..Coding::around(0) };
    const REPACKED: Option<RepackedBlock> = Some(RepackedBlock::with_lead(2));

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        sink.group(0, group_at(s, blocks, 2), [blocks.f16(s, 0)], None);
    }
}
