//! Q5_K: 256 weights in 176 bytes. It is Q4_K with 32 more bytes after the first 16, in which bit `g` is the fifth bit
//! of group `g`.

use super::encoding::{Blocks, Encoding, Sink, Spec, Tuned, decode_unpacked, field, set_f16};
use super::q4_k::{scale_and_min, unpack_factors};
use crate::simd::{Simd, in_memory, unroll};

pub(super) struct Q5K;

impl Encoding for Q5K {
    const SPEC: Spec = Spec {
        name: "q5_k",
        block_weights: 256,
        block_bytes: 176,
        ggml_type: Some(13),
        dtype: None,
        tame: |block, size| {
            set_f16(block, 0, size / 256.0);
            set_f16(block, 2, size / 16.0);
        },
        shader: (include_str!("../../shaders/formats/q5_k.wgsl"), 32),
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let (scale, min) = scale_and_min(block, group);
            for (i, weight) in weights.iter_mut().enumerate() {
                let code = (block[48 + group / 2 * 32 + i] >> (group % 2 * 4) & 15) | (block[16 + i] >> group & 1) << 4;
                *weight = scale * f32::from(code) - min;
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

impl Blocks for Q5K {
    const REACH: u8 = 31;
    const MINS: bool = true;

    #[inline(always)]
    fn unpack<S: Simd>(s: S, block: &[u8], sink: &mut impl Sink<S>) {
        let scales = unpack_factors(s, block, sink);
        let (scales, tops) = (in_memory(&scales), s.load_bytes(field(block, 16)));
        unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
            let low = s.move_bits(s.load_bytes(field(block, 48 + group / 2 * 32)), group as u32 % 2 * 4, 4, 0);
            let codes = s.or(low, s.move_bits(tops, group as u32, 1, 4));
            sink.group(group, codes, [s.splat(scales[group / 4][group % 4]); 2]);
        });
    }
}
