//! Q6_K: 256 weights in 210 bytes, as two halves of four groups of 32. A code of 32 is zero.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..128 | low four bits, 64 bytes a half: groups 0 and 1 in the low nibbles, 2 and 3 in the high |
//! | 128..192 | top two bits, 32 bytes a half: group `g` in bits `2g` and `2g + 1` |
//! | 192..208 | a signed scale for each 16 weights |
//! | 208..210 | the f16 unit of the scales |
//!
//! In a repacked table, a half's three fields of 32 bytes hold groups 0, 1 and 2 in their low six bits. Group 3 is their top
//! two, lowest first. That takes 11 instructions to unpack where the file's order takes 17, and keeps nothing in registers.

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, QUADS, RepackedBlock, Sink, Spec, Tuned, f16_at, field, no_offsets,
    set_f16, store_group,
};
use super::panel::{bits, group_at, or, scales_of_runs};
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
    const REPACKED: Option<RepackedBlock> = Some(RepackedBlock { lead: 0, from_file, to_file });

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (unit, scales) = (blocks.f16(s, 208), blocks.words(s, 192));
        unroll!(half in [0, 1] {
            let starts = starts_of_half(half);
            if blocks.is_repacked() {
                // In the order of a file's, so that the sums are the same.
                unroll!(own in [0, 2, 1] {
                    let (group, codes) = (4 * half + own, bits::<S, W, _>(s, group_at(s, blocks, starts[own]), [0, 6, 0]));
                    sink.group(group, codes, scales_of_runs::<S, W>(s, scales[group / 2], group, unit), None);
                });
                let (group, mut codes) = (4 * half + 3, [W::splat_quad(s, [0; 4]); QUADS]);
                unroll!(own in [0, 1, 2] {
                    codes = or::<S, W, _>(s, codes, bits::<S, W, _>(s, group_at(s, blocks, starts[own]), [6, 2, 2 * own]));
                });
                sink.group(group, codes, scales_of_runs::<S, W>(s, scales[group / 2], group, unit), None);
            } else {
                let tops = group_at(s, blocks, starts[2]);
                unroll!(odd in [0, 1] {
                    let lows = group_at(s, blocks, starts[odd]);
                    unroll!(nibble in [0, 1] {
                        let (own, lows) = (2 * nibble + odd, bits::<S, W, _>(s, lows, [4 * nibble, 4, 0]));
                        let (group, codes) = (4 * half + own, or::<S, W, _>(s, lows, bits::<S, W, _>(s, tops, [2 * own, 2, 4])));
                        sink.group(group, codes, scales_of_runs::<S, W>(s, scales[group / 2], group, unit), None);
                    });
                });
            }
        });
    }
}

/// Where a half's three fields of 32 bytes start.
#[inline(always)]
const fn starts_of_half(half: usize) -> [usize; 3] {
    [64 * half, 64 * half + 32, 128 + 32 * half]
}

/// Changes each three bytes that hold one column of a half's four groups.
#[inline(always)]
fn each_column(block: &mut [u8], change: impl Fn([u8; 3]) -> [u8; 3]) {
    for starts in [0, 1].map(starts_of_half) {
        let mut runs = starts.map(|start| *field::<32>(block, start));
        for i in 0..32 {
            [runs[0][i], runs[1][i], runs[2][i]] = change([runs[0][i], runs[1][i], runs[2][i]]);
        }
        for (start, run) in starts.into_iter().zip(runs) {
            block[start..][..32].copy_from_slice(&run);
        }
    }
}

fn from_file(block: &mut [u8]) {
    each_column(block, |[even, odd, tops]| {
        [even & 0x0F | tops << 4 & 0x30 | odd << 2 & 0xC0, odd & 0xCF | tops << 2 & 0x30, even >> 4 | tops & 0xF0]
    });
}

fn to_file(block: &mut [u8]) {
    each_column(block, |[first, second, third]| {
        [
            first & 0x0F | third << 4,
            second & 0xCF | first >> 2 & 0x30,
            first >> 4 & 0x03 | second >> 2 & 0x0C | third & 0xF0,
        ]
    });
}
