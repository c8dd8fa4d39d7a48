//! IQ3_S: 256 weights in 110 bytes. Each four magnitudes are a point of a fixed grid of 512.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | the f16 unit of the scales |
//! | 2..66 | the low eight bits of each point's index |
//! | 66..74 | their ninth bits, lowest first |
//! | 74..106 | a sign bit for each weight, lowest first |
//! | 106..110 | a nibble `n` for each 32 weights, whose scale is `2n + 1` |

use super::encoding::spread_bits;
use super::encoding::{Encoding, Spec, affine, f16_at, set_f16};

/// The format's grid, which `scripts/ggml_fixtures.py` writes out from gguf-py.
const GRID: &[[u8; 4]] = include_bytes!("iq3_s_grid.bin").as_chunks().0;

pub(super) struct Iq3S;

impl Encoding for Iq3S {
    const SPEC: Spec = Spec {
        name: "iq3_s",
        block_weights: 256,
        block_bytes: 110,
        ggml_type: Some(21),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 128.0),
        shader: (include_str!("../../shaders/formats/iq3_s.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let unit = f16_at(block, 0);
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let point =
                |i: usize| GRID[usize::from(block[2 + 8 * group + i]) | usize::from(block[66 + group] >> i & 1) << 8];
            let mut codes = [[0; 8]; 4];
            for (i, codes) in codes.iter_mut().enumerate() {
                // Magnitudes are odd, so flipping all bits but the lowest negates one.
                let flips = spread_bits(block[74 + 4 * group + i]) * 0xFE;
                *codes = (bytemuck::must_cast::<_, u64>([point(2 * i), point(2 * i + 1)]) ^ flips).to_le_bytes();
            }
            let scale = 2 * (block[106 + group / 2] >> (group % 2 * 4) & 15) + 1;
            affine::<32>(weights, bytemuck::must_cast(codes), unit * f32::from(scale), -0.0);
        }
    }

    const CODEBOOK: &[[u8; 4]] = GRID;
}
