//! IQ3_S: 256 weights in 110 bytes. Each four magnitudes are a point of a fixed grid of 512.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 0..2 | the f16 unit of the scales |
//! | 2..66 | the low eight bits of each point's index |
//! | 66..74 | their ninth bits, lowest first |
//! | 74..106 | a sign bit for each weight, lowest first |
//! | 106..110 | a nibble `n` for each 32 weights, whose scale is `2n + 1` |

use super::encoding::{
    CodeSpan, Coding, Encoding, Fields, Panels, Sink, Spec, Tuned, affine, f16_at, field, no_offsets, set_f16,
    store_group,
};
use super::panel::{entries, joined, spread};
use crate::simd::{Registers, Simd, unroll};

/// The format's grid, which `tests/fixtures/make/ggml_fixtures.py` writes out from gguf-py.
const GRID: &[[u8; 4]] = include_bytes!("iq3_s_grid.bin").as_chunks().0;

const SIGNED: [i8; 16] = [1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15];

/// A group's magnitudes, and its scale in the block's units.
#[inline(always)]
fn magnitudes(block: &[u8], group: usize) -> ([u8; 32], f32) {
    let mut points = [[0; 4]; 8];
    for (i, (point, &low)) in points.iter_mut().zip(field::<8>(block, 2 + 8 * group)).enumerate() {
        *point = GRID[usize::from(low) | usize::from(block[66 + group] >> i & 1) << 8];
    }
    (bytemuck::must_cast(points), f32::from(2 * (block[106 + group / 2] >> (group % 2 * 4) & 15) + 1))
}

pub(super) struct Iq3S;

impl Encoding for Iq3S {
    const SPEC: Spec = Spec {
        name: "iq3_s",
        block_weights: 256,
        block_bytes: 110,
        ggml_type: Some(21),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 128.0),
        shader: "formats/iq3_s",
        span: 32,
    };
    const CODE_SPAN: Option<CodeSpan> = Some(CodeSpan::around(128));

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let ((mut codes, scale), signs) =
                (magnitudes(block, group), u32::from_le_bytes(*field(block, 74 + 4 * group)));
            for (i, code) in codes.iter_mut().enumerate() {
                *code = if signs >> i & 1 == 1 { code.wrapping_neg() } else { *code };
            }
            affine(weights, codes, f16_at(block, 0) * scale, -0.0);
        }
    }

    const CODEBOOK: &[[u8; 4]] = GRID;

    #[inline(always)]
    fn decode_block<S: Simd>(s: S, block: &[u8], weights: &mut [f32]) {
        let unit = s.splat_f16(*field(block, 0));
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            let (magnitudes, scale) = magnitudes(block, group);
            // Magnitudes are below 16, so with the sign as a fifth bit, halving gives an index into all 16 values.
            let signed = s.or(s.load_bytes(&magnitudes), s.spread(*field(block, 74 + 4 * group), 16));
            let codes = s.look_up(bytemuck::must_cast(SIGNED), s.move_bits(signed, 1, 4, 0));
            store_group(s, codes, [s.mul(unit, s.splat(scale)); 2], no_offsets(s), weights);
        }
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Panels for Iq3S {
    const CODING: Coding = Coding::around(15);

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let (unit, scales) = (blocks.f16(s, 0), blocks.word(s, 106));
        let (grid, unsigned) =
            (GRID.first_chunk().expect("the grid has 512 points"), SIGNED.map(|code| (code + 15) as u8));
        for half in 0..2 {
            let (ninth_bits, signs) = (blocks.word(s, 66 + 4 * half), blocks.words(s, 74 + 16 * half));
            let lows = joined([blocks.words(s, 2 + 32 * half), blocks.words(s, 18 + 32 * half)]);
            for (own, signs) in signs.into_iter().enumerate() {
                let (group, ninth_bits) = (4 * half + own, W::move_in_words(s, ninth_bits, [8 * own, 0], 0xFF));
                let mut codes = lows;
                unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                    let low = W::move_in_words(s, lows[2 * own + quad / 4], [quad % 4 * 8, 0], 0xFF);
                    let indices = W::or(s, low, W::move_in_words(s, ninth_bits, [quad, 8], 1 << 8));
                    let halved = W::move_bits(s, W::load_bytes(s, &entries::<S, W, 512>(s, grid, indices), 0), 1, 3, 0);
                    codes[quad] = W::look_up(s, unsigned, W::or(s, halved, spread::<S, W>(s, &[signs], [4 * quad, 1, 3])));
                });
                let nibble = W::byte_of_each(s, W::move_in_words(s, scales, [4 * group, 0], 0x0F), 0);
                sink.group(group, codes, [W::mul_add(s, nibble, W::add(s, unit, unit), unit)], None);
            }
        }
    }
}
