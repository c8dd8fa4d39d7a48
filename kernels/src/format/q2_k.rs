//! Q2_K: 256 weights in 84 bytes, as 16 runs of 16.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..16 | for each run, a 4-bit scale and, above it, a 4-bit min |
//! | 16..80 | 32 bytes for each half of the block: its weights `32g..32g + 32` are bits `2g` and `2g + 1` |
//! | 80..82, 82..84 | f16 units of the scales and of the mins |

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, Sink, Spec, Tuned, affine, f16_at, field, set_f16, store_group,
};
use super::panel::{bits, group_at, scales_of_runs};
use crate::simd::{Registers, Simd, in_memory, unroll};

/// The 2-bit codes of a run, from the 64 bytes at `offset`.
#[inline(always)]
pub(super) fn pairs_of_bits(block: &[u8], offset: usize, run: usize) -> [u8; 16] {
    let mut codes = *field(block, offset + run / 8 * 32 + run % 2 * 16);
    for code in &mut codes {
        *code = *code >> (run / 2 % 4 * 2) & 3;
    }
    codes
}

/// The values of a group's two runs.
#[inline(always)]
pub(super) fn pair<S: Simd>(s: S, values: &[f32], group: usize) -> [S::Floats; 2] {
    [s.splat(values[2 * group]), s.splat(values[2 * group + 1])]
}

pub(super) struct Q2K;

impl Encoding for Q2K {
    const SPEC: Spec = Spec {
        name: "q2_k",
        block_weights: 256,
        block_bytes: 84,
        ggml_type: Some(10),
        dtype: None,
        tame: |block, size| {
            set_f16(block, 80, size / 8.0);
            set_f16(block, 82, size / 8.0);
        },
        shader: "formats/q2_k",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::WITH_MINS);

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let units = [f16_at(block, 80), f16_at(block, 82)];
        for (run, weights) in weights.chunks_exact_mut(16).enumerate() {
            let (scale, min) = (units[0] * f32::from(block[run] & 15), units[1] * f32::from(block[run] >> 4));
            affine(weights, pairs_of_bits(block, 16, run), scale, -min);
        }
    }

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        let factors = s.widen(s.load_nibbles(field(block, 0)));
        let units = [s.splat_f16(*field(block, 80)), s.mul(s.splat_f16(*field(block, 82)), s.splat(-1.0))];
        let scales = [s.lanes(s.mul(factors[0], units[0])), s.lanes(s.mul(factors[1], units[0]))];
        let offsets = [s.lanes(s.mul(factors[2], units[1])), s.lanes(s.mul(factors[3], units[1]))];
        let [scales, offsets] = [in_memory(&scales).as_flattened(), in_memory(&offsets).as_flattened()];
        unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
            let codes = s.move_bits(s.load_bytes(field(block, 16 + group / 4 * 32)), group as u32 % 4 * 2, 2, 0);
            let (scales, offsets) = (pair(s, scales, group), pair(s, offsets, group));
            store_group(s, codes, scales, offsets, &mut weights[32 * group..]);
        });
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Q2K {
    const CODING: Coding = Coding { is_split: true, ..Coding::around(0) };

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (units, factors) = (blocks.word(s, 80), blocks.words(s, 0));
        let units = [W::f16_of_each(s, units, 0), W::f16_of_each(s, units, 1)];
        unroll!(half in [0, 1] {
            let words = group_at(s, blocks, 16 + 32 * half);
            unroll!(pair in [0, 1, 2, 3] {
                let group = 4 * half + pair;
                let scales = scales_of_runs::<S, W>(s, W::move_bits(s, factors[group / 2], 0, 4, 0), group, units[0]);
                let mins = scales_of_runs::<S, W>(s, W::move_bits(s, factors[group / 2], 4, 4, 0), group, units[1]);
                sink.group(group, bits::<S, W, _>(s, words, [2 * pair, 2, 0]), scales, Some(mins));
            });
        });
    }
}
