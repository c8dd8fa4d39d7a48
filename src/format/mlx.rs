//! MLX's affine formats: unsigned codes packed into words, lowest bits first. The scale and the offset of each group
//! are tensors of their own, so these decode to the bare codes.

use super::encoding::{CodeSpan, Encoding, Spec, each_block, field};
use crate::simd::Simd;

pub(super) struct Mlx4;

impl Encoding for Mlx4 {
    const SPEC: Spec = Spec {
        name: "mlx4",
        block_weights: 8,
        block_bytes: 4,
        ggml_type: None,
        dtype: None,
        tame: |_, _| (),
        shader: "formats/mlx4",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan { runs_alternate: true, ..CodeSpan::WITH_MINS });

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let word = u32::from_le_bytes(*field(block, 0));
        for (i, weight) in weights[..8].iter_mut().enumerate() {
            *weight = (word >> (4 * i) & 15) as i32 as f32;
        }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        let ((groups, rest), (weights, tail)) = (bytes.as_chunks::<16>(), weights.as_chunks_mut::<32>());
        for (bytes, weights) in groups.iter().zip(weights) {
            let mut pairs = [0; 16];
            for (pair, &byte) in pairs.iter_mut().zip(bytes) {
                *pair = (u16::from(byte) | u16::from(byte) << 4) & 0x0F0F;
            }
            let codes = s.widen(s.load_bytes(&bytemuck::must_cast::<[u16; 16], _>(pairs)));
            for (vector, codes) in weights.as_chunks_mut().0.iter_mut().zip(codes) {
                *vector = s.lanes(codes);
            }
        }
        each_block::<Self>(rest, tail);
    }
}

pub(super) struct Mlx8;

impl Encoding for Mlx8 {
    const SPEC: Spec = Spec {
        name: "mlx8",
        block_weights: 4,
        block_bytes: 4,
        ggml_type: None,
        dtype: None,
        tame: |_, _| (),
        shader: "formats/mlx8",
        span: 16,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (weight, &code) in weights.iter_mut().zip(block) {
            *weight = code.into();
        }
    }

    #[inline(always)]
    fn decode<S: Simd>(_: S, bytes: &[u8], weights: &mut [f32]) {
        // One long loop vectorises better than a loop for each word.
        Self::reference(bytes, weights);
    }
}
