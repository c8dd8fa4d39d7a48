//! IQ4_NL and IQ4_XS, whose nibbles pick from 16 unevenly spaced values.
//!
//! IQ4_NL is laid out as Q4_0. IQ4_XS is 256 weights in 136 bytes: an f16 unit, 16 bits with the top two of eight
//! 6-bit scales, 32 bits with their low four, then eight groups of nibbles. A scale of 32 is zero.

use super::encoding::{Encoding, Spec, affine, f16_at, field, nibbles, set_f16};

const VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[inline(always)]
fn look_up(bytes: &[u8; 16], scale: f32, weights: &mut [f32]) {
    let mut codes = nibbles(bytes);
    for code in &mut codes {
        *code = VALUES[usize::from(*code & 15)] as u8;
    }
    affine(weights, codes, scale, -0.0);
}

pub(super) struct Iq4Nl;

impl Encoding for Iq4Nl {
    const SPEC: Spec = Spec {
        name: "iq4_nl",
        block_weights: 32,
        block_bytes: 18,
        ggml_type: Some(20),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 64.0),
        shader: (include_str!("../../shaders/formats/iq4_nl.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        look_up(field(block, 2), f16_at(block, 0), weights);
    }
}

pub(super) struct Iq4Xs;

impl Encoding for Iq4Xs {
    const SPEC: Spec = Spec {
        name: "iq4_xs",
        block_weights: 256,
        block_bytes: 136,
        ggml_type: Some(23),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 1024.0),
        shader: (include_str!("../../shaders/formats/iq4_xs.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let (unit, tops, lows) =
            (f16_at(block, 0), u16::from_le_bytes(*field(block, 2)), u32::from_le_bytes(*field(block, 4)));
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let scale = (lows >> (4 * group) & 15) | u32::from(tops >> (2 * group) & 3) << 4;
            look_up(field(block, 8 + 16 * group), unit * (scale as f32 - 32.0), weights);
        }
    }
}
