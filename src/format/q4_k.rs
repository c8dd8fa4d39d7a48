//! Q4_K: 256 weights in 144 bytes, as eight groups of 32.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2, 2..4 | f16 units of the scales and of the mins |
//! | 4..16 | a 6-bit scale and a 6-bit min for each group |
//! | 16..144 | four runs of 32 bytes: the low nibbles are one group, the high nibbles the next |

use super::encoding::{Blocks, Encoding, Sink, Spec, Tuned, decode_blocks, f16_at, field, set_f16};
use crate::simd::{Simd, unroll};

pub(super) struct Q4K;

/// The 6-bit scales and mins in bytes 4..16. The first two words hold those of groups 0 to 3 in the low six bits of
/// each byte. Groups 4 to 7 take their low four bits from the nibbles of the third word, and their top two from the
/// spare bits of the first two.
#[inline(always)]
pub(super) fn scales_and_mins(block: &[u8]) -> [[u8; 8]; 2] {
    let [scales, mins, nibbles]: [u32; 3] = bytemuck::must_cast(*field::<12>(block, 4));
    let expand = |early: u32, late: u32| {
        u64::from(early & 0x3F3F_3F3F) | u64::from(late & 0x0F0F_0F0F | early >> 2 & 0x3030_3030) << 32
    };
    [expand(scales, nibbles).to_le_bytes(), expand(mins, nibbles >> 4).to_le_bytes()]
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
        shader: (include_str!("../../shaders/formats/q4_k.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let [scales, mins] = scales_and_mins(block);
        for (i, weight) in weights.iter_mut().enumerate() {
            let group = i / 32;
            let nibble = block[16 + group / 2 * 32 + i % 32] >> (group % 2 * 4) & 15;
            *weight = f16_at(block, 0) * f32::from(scales[group]) * f32::from(nibble)
                - f16_at(block, 2) * f32::from(mins[group]);
        }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_blocks::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.blocks::<Self>()
    }
}

impl Blocks for Q4K {
    const MINS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], sink: &mut impl Sink<S>) {
        let [scales, mins] = scales_and_mins(block);
        sink.mins(s.mul(s.load_i8(&mins), s.splat_f16(*field(block, 2))));
        let scales = s.lanes(s.mul(s.load_i8(&scales), s.splat_f16(*field(block, 0))));
        unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
            let pairs = s.load_bytes(field(block, 16 + group / 2 * 32));
            sink.group(group, s.move_bits(pairs, group as u32 % 2 * 4, 4, 0), [s.splat(scales[group]); 2]);
        });
    }
}
