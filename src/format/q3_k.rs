//! Q3_K: 256 weights in 110 bytes, as 16 runs of 16. A code of 4 is zero, and so is a scale of 32.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..32 | top bits: weights `32g..32g + 32` in bit `g` |
//! | 32..96 | low two bits, as in Q2_K |
//! | 96..104 | the scales' low four bits: runs 0 to 7 in the low nibbles, 8 to 15 in the high |
//! | 104..108 | their top two: runs `4k..4k + 4` in bits `2k` and `2k + 1` |
//! | 108..110 | the f16 unit of the scales |

use super::encoding::{Encoding, Spec, affine, f16_at, field, set_f16};
use super::q2_k::pairs_of_bits;

pub(super) struct Q3K;

impl Encoding for Q3K {
    const SPEC: Spec = Spec {
        name: "q3_k",
        block_weights: 256,
        block_bytes: 110,
        ggml_type: Some(11),
        dtype: None,
        tame: |block, size| set_f16(block, 108, size / 32.0),
        shader: (include_str!("../../shaders/formats/q3_k.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let unit = f16_at(block, 108);
        for (run, weights) in weights.chunks_exact_mut(16).enumerate() {
            let scale = (block[96 + run % 8] >> (run / 8 * 4) & 15) | (block[104 + run % 4] >> (run / 4 * 2) & 3) << 4;
            let mut codes = pairs_of_bits(block, 32, run);
            for (code, top) in codes.iter_mut().zip(field::<16>(block, run % 2 * 16)) {
                *code = (*code | (top >> (run / 2) & 1) << 2).wrapping_sub(4);
            }
            affine(weights, codes, unit * (f32::from(scale) - 32.0), -0.0);
        }
    }
}
