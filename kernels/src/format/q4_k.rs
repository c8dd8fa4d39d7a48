//! Q4_K: 256 weights in 144 bytes, as eight groups of 32.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2, 2..4 | f16 units of the scales and of the mins |
//! | 4..16 | a 6-bit scale and a 6-bit min for each group |
//! | 16..144 | four runs of 32 bytes: the low nibbles are one group, the high nibbles the next |

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, RepackedBlock, Sink, Spec, Tuned, f16_at, field, set_f16, store_group,
};
use super::panel::{bits, joined, or};
use crate::simd::{Registers, Simd, in_memory, unroll};

pub(super) struct Q4K;

/// The 6-bit factors in bytes 4..16, a byte each: the scales and then the mins of groups 0 to 3, and the same of
/// groups 4 to 7.
///
/// The early ones are the low six bits of the first eight bytes. The late ones take their top two bits from the rest
/// of those bytes, and their low four from the nibbles of the last four.
#[inline(always)]
pub(crate) fn six_bit_factors(block: &[u8]) -> [[u8; 8]; 2] {
    const EACH_BYTE: u64 = u64::MAX / 0xFF;
    let (first, last) = (u64::from_le_bytes(*field(block, 4)), u64::from(u32::from_le_bytes(*field(block, 12))));
    let late = (last | (last >> 4) << 32) & (0x0F * EACH_BYTE) | (first >> 2) & (0x30 * EACH_BYTE);
    [(first & (0x3F * EACH_BYTE)).to_le_bytes(), late.to_le_bytes()]
}

/// The scale and the min of a group.
#[inline(always)]
pub(super) fn scale_and_min(block: &[u8], group: usize) -> (f32, f32) {
    let factors = six_bit_factors(block)[group / 4];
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
        decode::<S, false>(s, block, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Q4K {
    const CODING: Coding = Coding::around(0);
    const REPACKED: Option<RepackedBlock> = Some(RepackedBlock::with_lead(0));

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        unpack::<S, W, false>(s, blocks, sink);
    }
}

/// Decodes a block of Q4_K, or with `FIFTH_BITS` one of Q5_K.
#[inline(always)]
pub(super) fn decode<S: Simd, const FIFTH_BITS: bool>(s: S, block: &[u8], weights: &mut [f32]) {
    let units = s.join(s.splat_f16(*field(block, 0)), s.mul(s.splat_f16(*field(block, 2)), s.splat(-1.0)));
    let [early, late] = six_bit_factors(block);
    let factors = [s.lanes(s.mul(s.load_i8(&early), units)), s.lanes(s.mul(s.load_i8(&late), units))];
    let (factors, nibbles) = (in_memory(&factors), if FIFTH_BITS { 48 } else { 16 });
    unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
        let mut codes = s.move_bits(s.load_bytes(field(block, nibbles + group / 2 * 32)), group as u32 % 2 * 4, 4, 0);
        if FIFTH_BITS {
            codes = s.or(codes, s.move_bits(s.load_bytes(field(block, 16)), group as u32, 1, 4));
        }
        let (scale, offset) = (s.splat(factors[group / 4][group % 4]), s.splat(factors[group / 4][4 + group % 4]));
        store_group(s, codes, [scale; 2], [offset; 2], &mut weights[32 * group..]);
    });
}

/// The same for a panel. Q5_K's mins are moved to suit a zero code of 16.
#[inline(always)]
pub(super) fn unpack<S: Simd, W: Registers<S>, const FIFTH_BITS: bool>(
    s: S,
    blocks: &impl Fields<S, W>,
    sink: &mut impl Sink<S, W>,
) {
    let [units, scales, mins, late] = blocks.words(s, 0);
    let units = [W::f16_of_each(s, units, 0), W::f16_of_each(s, units, 1)];
    let late_scales = W::or(s, W::move_bits(s, late, 0, 4, 0), W::move_bits(s, scales, 6, 2, 4));
    let late_mins = W::or(s, W::move_bits(s, late, 4, 4, 0), W::move_bits(s, mins, 6, 2, 4));
    let (scales, mins) = ([W::move_bits(s, scales, 0, 6, 0), late_scales], [W::move_bits(s, mins, 0, 6, 0), late_mins]);
    let tops = if FIFTH_BITS { Some([blocks.words(s, 16), blocks.words(s, 32)]) } else { None };
    unroll!(pair in [0, 1, 2, 3] {
        let start = if FIFTH_BITS { 48 } else { 16 } + 32 * pair;
        let nibbles = [blocks.words(s, start), blocks.words(s, start + 16)];
        unroll!(odd in [0, 1] {
            let (group, mut codes) = (2 * pair + odd, nibbles);
            unroll!(half in [0, 1] {
                codes[half] = bits::<S, W, _>(s, codes[half], [4 * odd, 4, 0]);
                if let Some(tops) = tops {
                    codes[half] = or::<S, W, _>(s, codes[half], bits::<S, W, _>(s, tops[half], [group, 1, 4]));
                }
            });
            let scale = W::mul(s, W::byte_of_each(s, scales[group / 4], group % 4), units[0]);
            let min = W::mul(s, W::byte_of_each(s, mins[group / 4], group % 4), units[1]);
            let min = if FIFTH_BITS { W::mul_add(s, scale, W::splat(s, -16.0), min) } else { min };
            sink.group(group, joined(codes), [scale], Some([min]));
        });
    });
}
