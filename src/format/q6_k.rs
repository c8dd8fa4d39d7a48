//! Q6_K: 256 weights in 210 bytes, as two halves of four groups of 32. A code of 32 is zero.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..128 | low four bits, 64 bytes a half: groups 0 and 1 in the low nibbles, 2 and 3 in the high |
//! | 128..192 | top two bits, 32 bytes a half: group `g` in bits `2g` and `2g + 1` |
//! | 192..208 | a signed scale for each 16 weights |
//! | 208..210 | the f16 unit of the scales |

use super::encoding::{
    Blocks, CodeSpan, Encoding, LargeBlocks, Sink, Spec, Tuned, decode_unpacked, f16_at, field, set_f16, unpack_large,
};
use crate::simd::Simd;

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
        decode_unpacked::<Self, S>(s, block, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.large_blocks::<Self>()
    }
}

impl Blocks for Q6K {
    const REACH: u8 = 32;
    const ZERO: u8 = 32;
    const SPLIT: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], sink: &mut impl Sink<S>) {
        unpack_large::<Self, S>(s, block, sink);
    }
}

impl LargeBlocks for Q6K {
    const TOP_BITS: u32 = 2;

    #[inline(always)]
    fn nibbles_at(group: usize) -> (usize, usize) {
        (group / 4 * 64 + group % 2 * 32, group % 4 / 2 * 4)
    }

    #[inline(always)]
    fn tops_at(group: usize) -> (usize, usize) {
        (128 + group / 4 * 32, group % 4 * 2)
    }

    #[inline(always)]
    fn factors<S: Simd>(s: S, block: &[u8]) -> ([[f32; 8]; 2], S::Floats) {
        let unit = s.splat_f16(*field(block, 208));
        let (early, late) = (s.mul(s.load_i8(field(block, 192)), unit), s.mul(s.load_i8(field(block, 200)), unit));
        ([s.lanes(early), s.lanes(late)], s.splat(0.0))
    }

    #[inline(always)]
    fn scale_at(group: usize, half: usize) -> usize {
        2 * group + half
    }
}
