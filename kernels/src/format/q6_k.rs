//! Q6_K: 256 weights in 210 bytes, as two halves of four groups of 32. A code of 32 is zero.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..128 | low four bits, 64 bytes a half: groups 0 and 1 in the low nibbles, 2 and 3 in the high |
//! | 128..192 | top two bits, 32 bytes a half: group `g` in bits `2g` and `2g + 1` |
//! | 192..208 | a signed scale for each 16 weights |
//! | 208..210 | the f16 unit of the scales |

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, Sink, Spec, Tuned, f16_at, field, no_offsets, set_f16, store_group,
};
use super::panel::{bits, or};
use super::q2_k::pair;
use crate::simd::{Registers, Simd, in_memory, unroll};

pub(super) struct Q6K;

impl Encoding for Q6K {
    const SPEC: Spec = Spec {
        name: "q6_k",
        block_weights: 256,
        block_bytes: 210,
        ggml_type: Some(14),
        dtype: None,
        tame: |block, size| set_f16(block, 208, size / 1024.0),
        shader: "formats/q6_k",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan { scale_at: Some(208), ..CodeSpan::around(32) });

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let unit = f16_at(block, 208);
        for (i, weight) in weights.iter_mut().enumerate() {
            let (half, group) = (i / 128, i / 32 % 4);
            let low = block[half * 64 + i % 64] >> (group / 2 * 4) & 15;
            let high = block[128 + half * 32 + i % 32] >> (group * 2) & 3;
            *weight = unit * f32::from(block[192 + i / 16] as i8) * (f32::from(high << 4 | low) - 32.0);
        }
    }

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        let unit = s.splat_f16(*field(block, 208));
        let (early, late) = (s.mul(s.load_i8(field(block, 192)), unit), s.mul(s.load_i8(field(block, 200)), unit));
        let scales = [s.lanes(early), s.lanes(late)];
        let scales = in_memory(&scales).as_flattened();
        unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
            let lows = s.load_bytes(field(block, group / 4 * 64 + group % 2 * 32));
            let tops = s.move_bits(s.load_bytes(field(block, 128 + group / 4 * 32)), group as u32 % 4 * 2, 2, 4);
            let codes = s.or(s.move_bits(lows, group as u32 % 4 / 2 * 4, 4, 0), tops);
            store_group(s, s.minus(codes, 32), pair(s, scales, group), no_offsets(s), &mut weights[32 * group..]);
        });
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Q6K {
    const CODING: Coding = Coding { is_split: true, ..Coding::around(32) };
    const TAKES_BYTES: bool = true;
    const LEAD: Option<usize> = Some(0);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (unit, scales) = (blocks.f16(s, 208), blocks.words(s, 192));
        unroll!(quarter in [0, 1, 2, 3] {
            let (half, run) = (quarter / 2, quarter % 2);
            let tops = blocks.words(s, 128 + 16 * quarter);
            unroll!(odd in [0, 1] {
                let lows = blocks.words(s, 64 * half + 32 * odd + 16 * run);
                unroll!(nibble in [0, 1] {
                    let (group, lows) = (2 * nibble + odd, bits::<S, W>(s, lows, [4 * nibble, 4, 0]));
                    let index = 8 * half + 2 * group + run;
                    let scale = W::mul(s, W::byte_of_each(s, scales[index / 4], index % 4), unit);
                    sink.run(index, or::<S, W>(s, lows, bits::<S, W>(s, tops, [2 * group, 2, 4])), scale, None);
                });
            });
        });
    }
}
