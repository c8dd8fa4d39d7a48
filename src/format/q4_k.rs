//! Q4_K: 256 weights in 144 bytes, as eight groups of 32.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2, 2..4 | f16 units of the scales and of the mins |
//! | 4..16 | a 6-bit scale and a 6-bit min for each group |
//! | 16..144 | four runs of 32 bytes: the low nibbles are one group, the high nibbles the next |

use super::encoding::{
    Blocks, CodeSpan, Encoding, LargeBlocks, Sink, Spec, Tuned, decode_unpacked, f16_at, field, set_f16, unpack_large,
};
use crate::simd::Simd;

pub(super) struct Q4K;

/// The 6-bit factors in bytes 4..16, a byte each: the scales and then the mins of groups 0 to 3, and the same of
/// groups 4 to 7.
///
/// The early ones are the low six bits of the first eight bytes. The late ones take their top two bits from the rest
/// of those bytes, and their low four from the nibbles of the last four.
#[inline(always)]
fn factors(block: &[u8]) -> [[u8; 8]; 2] {
    const EACH_BYTE: u64 = u64::MAX / 0xFF;
    let (first, last) = (u64::from_le_bytes(*field(block, 4)), u64::from(u32::from_le_bytes(*field(block, 12))));
    let late = (last | (last >> 4) << 32) & (0x0F * EACH_BYTE) | (first >> 2) & (0x30 * EACH_BYTE);
    [(first & (0x3F * EACH_BYTE)).to_le_bytes(), late.to_le_bytes()]
}

/// The scale and the min of a group.
#[inline(always)]
pub(super) fn scale_and_min(block: &[u8], group: usize) -> (f32, f32) {
    let factors = factors(block)[group / 4];
    (f16_at(block, 0) * f32::from(factors[group % 4]), f16_at(block, 2) * f32::from(factors[4 + group % 4]))
}

impl Encoding for Q4K {
    const SPEC: Spec = Spec {
        name: "q4_k",
        block_weights: 256,
        block_bytes: 144,
        ggml_type: Some(12),
        dtype: None,
        tame: |block, size| {
            set_f16(block, 0, size / 128.0);
            set_f16(block, 2, size / 16.0);
        },
        shader: "formats/q4_k",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::WITH_MINS);

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let (scale, min) = scale_and_min(block, group);
            for (weight, pair) in weights.iter_mut().zip(field::<32>(block, 16 + group / 2 * 32)) {
                *weight = scale * f32::from(pair >> (group % 2 * 4) & 15) - min;
            }
        }
    }

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        decode_unpacked::<Self, S>(s, block, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.large_blocks::<Self>()
    }
}

impl Blocks for Q4K {
    const REACH: u8 = 15;
    const MINS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], sink: &mut impl Sink<S>) {
        unpack_large::<Self, S>(s, block, sink);
    }
}

impl LargeBlocks for Q4K {
    const TOP_BITS: u32 = 0;

    #[inline(always)]
    fn nibbles_at(group: usize) -> (usize, usize) {
        (16 + group / 2 * 32, group % 2 * 4)
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> ([[f32; 8]; 2], S::Floats) {
        let units = s.join(s.splat_f16(*field(block, 0)), s.splat_f16(*field(block, 2)));
        let [early, late] = factors(block);
        let (early, late) = (s.mul(s.load_i8(&early), units), s.mul(s.load_i8(&late), units));
        ([s.lanes(early), s.lanes(late)], s.high_halves(early, late))
    }

    #[inline(always)]
    fn scale_at(group: usize, _: usize) -> usize {
        group / 4 * 8 + group % 4
    }
}
