//! Q5_0 and Q5_1: Q4_0 and Q4_1 with a word before the nibbles, whose bit `i` is the fifth bit of code `i`.
//! They take 22 and 24 bytes. In Q5_0, a code of 16 is zero.

use super::encoding::{Encoding, Spec, affine, f16_at, field, nibbles, set_f16, spread_bits};

/// The codes from the word at `offset` on, less `zero`.
#[inline(always)]
fn codes(block: &[u8], offset: usize, zero: u8) -> [u8; 32] {
    let (mut codes, tops) = (nibbles(field(block, offset + 4)), field::<4>(block, offset));
    for (codes, &top) in codes.as_chunks_mut::<8>().0.iter_mut().zip(tops) {
        *codes = (u64::from_le_bytes(*codes) | spread_bits(top) << 4).to_le_bytes();
    }
    for code in &mut codes {
        *code = code.wrapping_sub(zero);
    }
    codes
}

pub(super) struct Q5_0;

impl Encoding for Q5_0 {
    const SPEC: Spec = Spec {
        name: "q5_0",
        block_weights: 32,
        block_bytes: 22,
        ggml_type: Some(6),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 8.0),
        shader: (include_str!("../../shaders/formats/q5_0.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        affine(weights, codes(block, 2, 16), f16_at(block, 0), -0.0);
    }
}

pub(super) struct Q5_1;

impl Encoding for Q5_1 {
    const SPEC: Spec = Spec {
        name: "q5_1",
        block_weights: 32,
        block_bytes: 24,
        ggml_type: Some(7),
        dtype: None,
        tame: |block, size| {
            set_f16(block, 0, size / 16.0);
            set_f16(block, 2, size / 1.0);
        },
        shader: (include_str!("../../shaders/formats/q5_1.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        affine(weights, codes(block, 4, 0), f16_at(block, 0), f16_at(block, 2));
    }
}
