//! MLX's affine formats: unsigned codes packed into words, lowest bits first. The scale and the offset of each group
//! are tensors of their own, so these decode to the bare codes.

use super::encoding::{Encoding, Spec, field};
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
        shader: (include_str!("../../shaders/formats/mlx4.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let word = u32::from_le_bytes(*field(block, 0));
        for (i, weight) in weights[..8].iter_mut().enumerate() {
            *weight = (word >> (4 * i) & 15) as i32 as f32;
        }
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
        shader: (include_str!("../../shaders/formats/mlx8.wgsl"), 16),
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
