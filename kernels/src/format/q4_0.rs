//! Q4_0: 32 weights in 18 bytes. An f16 scale, then 16 bytes whose low nibbles are weights 0 to 15 and whose high
//! nibbles are 16 to 31. A nibble of 8 is zero.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, RepackedBlock, Sink, Spec, Tuned, f16_at, field, no_offsets, set_f16,
    store_group,
};
use super::panel::split_nibbles;
use crate::simd::{Registers, Simd};

pub(super) struct Q4_0;

impl Encoding for Q4_0 {
    const SPEC: Spec = Spec {
        name: "q4_0",
        block_weights: 32,
        block_bytes: 18,
        ggml_type: Some(2),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 4.0),
        shader: "formats/q4_0",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan { scale_at: Some(0), ..CodeSpan::around(8) });

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let scale = f16_at(block, 0);
        for (i, weight) in weights.iter_mut().enumerate() {
            let nibble = block[2 + i % 16] >> (i / 16 * 4) & 15;
            *weight = scale * (f32::from(nibble) - 8.0);
        }
    }

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        let codes = s.minus(s.load_nibbles(field(block, 2)), 8);
        store_group(s, codes, [s.splat_f16(*field(block, 0)); 2], no_offsets(s), weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Q4_0 {
    const CODING: Coding = Coding::around(8);
    const REPACKED: Option<RepackedBlock> = Some(RepackedBlock::with_lead(2));

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        sink.group(0, split_nibbles::<S, W>(s, blocks.words(s, 2)), [blocks.f16(s, 0)], None);
    }
}
