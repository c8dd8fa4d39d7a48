//! IQ3_S: 256 weights in 110 bytes. Each four magnitudes are a point of a fixed grid of 512.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | the f16 unit of the scales |
//! | 2..66 | the low eight bits of each point's index |
//! | 66..74 | their ninth bits, lowest first |
//! | 74..106 | a sign bit for each weight, lowest first |
//! | 106..110 | a nibble `n` for each 32 weights, whose scale is `2n + 1` |

use super::encoding::{CodeSpan, Encoding, Spec, affine, f16_at, field, no_offsets, set_f16, store_group};
use crate::simd::Simd;

/// The format's grid, which `scripts/ggml_fixtures.py` writes out from gguf-py.
const GRID: &[[u8; 4]] = include_bytes!("iq3_s_grid.bin").as_chunks().0;

const SIGNED: [i8; 16] = [1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15];

/// A group's magnitudes, and its scale in the block's units.
#[inline(always)]
fn magnitudes(block: &[u8], group: usize) -> ([u8; 32], f32) {
    let mut points = [[0; 4]; 8];
    for (i, (point, &low)) in points.iter_mut().zip(field::<8>(block, 2 + 8 * group)).enumerate() {
        *point = GRID[usize::from(low) | usize::from(block[66 + group] >> i & 1) << 8];
    }
    (bytemuck::must_cast(points), f32::from(2 * (block[106 + group / 2] >> (group % 2 * 4) & 15) + 1))
}

pub(super) struct Iq3S;

impl Encoding for Iq3S {
    const SPEC: Spec = Spec {
        name: "iq3_s",
        block_weights: 256,
        block_bytes: 110,
        ggml_type: Some(21),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 128.0),
        shader: "formats/iq3_s",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::around(128));

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let ((mut codes, scale), signs) =
                (magnitudes(block, group), u32::from_le_bytes(*field(block, 74 + 4 * group)));
            for (i, code) in codes.iter_mut().enumerate() {
                *code = if signs >> i & 1 == 1 { code.wrapping_neg() } else { *code };
            }
            affine(weights, codes, f16_at(block, 0) * scale, -0.0);
        }
    }

    const CODEBOOK: &[[u8; 4]] = GRID;

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        let unit = s.splat_f16(*field(block, 0));
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let (magnitudes, scale) = magnitudes(block, group);
            // Magnitudes are below 16, so with the sign as a fifth bit, halving gives an index into all 16 values.
            let signed = s.or(s.load_bytes(&magnitudes), s.spread(*field(block, 74 + 4 * group), 16));
            let codes = s.look_up(bytemuck::must_cast(SIGNED), s.move_bits(signed, 1, 4, 0));
            store_group(s, codes, [s.mul(unit, s.splat(scale)); 2], no_offsets(s), weights);
        }
    }
}
