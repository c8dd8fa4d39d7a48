//! Q3_K: 256 weights in 110 bytes, as 16 runs of 16. A code of 4 is zero, and so is a scale of 32.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..32 | top bits: weights `32g..32g + 32` in bit `g` |
//! | 32..96 | low two bits, as in Q2_K |
//! | 96..104 | the scales' low four bits: runs 0 to 7 in the low nibbles, 8 to 15 in the high |
//! | 104..108 | their top two: runs `4k..4k + 4` in bits `2k` and `2k + 1` |
//! | 108..110 | the f16 unit of the scales |

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, Sink, Spec, Tuned, affine, f16_at, field, no_offsets, set_f16,
    store_group,
};
use super::panel::{bits, group_at, or, scales_of_runs};
use super::q2_k::{pair, pairs_of_bits};
use crate::simd::{Registers, Simd, in_memory, unroll};

pub(super) struct Q3K;

impl Encoding for Q3K {
    const SPEC: Spec = Spec {
        name: "q3_k",
        block_weights: 256,
        block_bytes: 110,
        ggml_type: Some(11),
        dtype: None,
        tame: |block, size| set_f16(block, 108, size / 32.0),
        shader: "formats/q3_k",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::around(4));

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

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        const EACH_BYTE: u32 = u32::MAX / 0xFF;
        let ([first, second, tops], mut packed): ([u32; 3], _) = (bytemuck::must_cast(*field::<12>(block, 96)), [0; 8]);
        for (i, lows) in [first, second, first >> 4, second >> 4].into_iter().enumerate() {
            packed[i] = lows & (15 * EACH_BYTE) | (tops >> (2 * i) & (3 * EACH_BYTE)) << 4;
        }
        let scales = s.widen(s.minus(s.load_bytes(&bytemuck::must_cast::<[u32; 8], _>(packed)), 32));
        let unit = s.splat_f16(*field(block, 108));
        let scales = [s.lanes(s.mul(scales[0], unit)), s.lanes(s.mul(scales[1], unit))];
        let (scales, tops) = (in_memory(&scales).as_flattened(), s.load_bytes(field(block, 0)));
        unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
            let low = s.move_bits(s.load_bytes(field(block, 32 + group / 4 * 32)), group as u32 % 4 * 2, 2, 0);
            let codes = s.minus(s.or(low, s.move_bits(tops, group as u32, 1, 2)), 4);
            store_group(s, codes, pair(s, scales, group), no_offsets(s), &mut weights[32 * group..]);
        });
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Q3K {
    const CODING: Coding = Coding { is_split: true, ..Coding::around(4) };

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (unit, [_, first, second, tops]) = (blocks.f16(s, 108), blocks.words(s, 92));
        let mut scales = [first, second, first, second];
        unroll!(word in [0, 1, 2, 3] {
            let lows = W::move_bits(s, scales[word], word as u32 / 2 * 4, 4, 0);
            scales[word] = W::minus(s, W::or(s, lows, W::move_bits(s, tops, 2 * word as u32, 2, 4)), 32);
        });
        let tops = group_at(s, blocks, 0);
        unroll!(half in [0, 1] {
            let lows = group_at(s, blocks, 32 + 32 * half);
            unroll!(pair in [0, 1, 2, 3] {
                let (group, lows) = (4 * half + pair, bits::<S, W, _>(s, lows, [2 * pair, 2, 0]));
                let codes = or::<S, W, _>(s, lows, bits::<S, W, _>(s, tops, [group, 1, 2]));
                sink.group(group, codes, scales_of_runs::<S, W>(s, scales[group / 2], group, unit), None);
            });
        });
    }
}
