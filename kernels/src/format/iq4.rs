//! IQ4_NL and IQ4_XS, whose nibbles pick from 16 unevenly spaced values.
//!
//! IQ4_NL is laid out as Q4_0. IQ4_XS is 256 weights in 136 bytes: an f16 unit, 16 bits with the top two of eight
//! 6-bit scales, 32 bits with their low four, then eight groups of nibbles. A scale of 32 is zero.

use super::encoding::{
    Coding, Encoding, Fields, Group, Groups, Panels, Sink, Spec, Tuned, affine, decode_groups, f16_at, field, nibbles,
    set_f16,
};
use super::panel::{looked_up, split_nibbles};
use crate::simd::{Registers, Simd, unroll};

const VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

#[inline(always)]
fn look_up(bytes: &[u8; 16], scale: f32, weights: &mut [f32]) {
    let mut codes = nibbles(bytes);
    for code in &mut codes {
        *code = VALUES[usize::from(*code & 15)] as u8;
    }
    affine(weights, codes, scale, -0.0);
}

#[inline(always)]
fn look_up_group<S: Simd>(s: S, bytes: &[u8; 16], scale: S::Floats) -> Group<S> {
    Group::scaled(s, s.look_up(bytemuck::must_cast(VALUES), s.load_nibbles(bytes)), scale)
}

/// The scale of a group of IQ4_XS, in the block's units.
#[inline(always)]
fn group_scale(block: &[u8], group: usize) -> f32 {
    let (tops, lows) = (u16::from_le_bytes(*field(block, 2)), u32::from_le_bytes(*field(block, 4)));
    (((lows >> (4 * group) & 15) | u32::from(tops >> (2 * group) & 3) << 4) as i32 - 32) as f32
}

pub(super) struct Iq4Nl;

impl Encoding for Iq4Nl {
    const SPEC: Spec = Spec {
        name: "iq4_nl",
        block_weights: 32,
        block_bytes: 18,
        ggml_type: Some(20),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 64.0),
        shader: "formats/iq4_nl",
        span: 32,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        look_up(field(block, 2), f16_at(block, 0), weights);
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Groups for Iq4Nl {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], _: usize) -> Group<S> {
        look_up_group(s, field(block, 2), s.splat_f16(*field(block, 0)))
    }
}

pub(super) struct Iq4Xs;

impl Encoding for Iq4Xs {
    const SPEC: Spec = Spec {
        name: "iq4_xs",
        block_weights: 256,
        block_bytes: 136,
        ggml_type: Some(23),
        dtype: None,
        tame: |block, size| set_f16(block, 0, size / 1024.0),
        shader: "formats/iq4_xs",
        span: 32,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        for (group, weights) in weights.chunks_exact_mut(32).enumerate() {
            look_up(field(block, 8 + 16 * group), f16_at(block, 0) * group_scale(block, group), weights);
        }
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_groups::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.panels::<Self>()
    }
}

impl Groups for Iq4Xs {
    #[inline(always)]
    fn group<S: Simd>(s: S, block: &[u8], index: usize) -> Group<S> {
        let scale = s.mul(s.splat_f16(*field(block, 0)), s.splat(group_scale(block, index)));
        look_up_group(s, field(block, 8 + 16 * index), scale)
    }
}

#[inline(always)]
fn unpack_codes<S: Simd, W: Registers<S>>(s: S, words: [W::Bytes; 4]) -> [W::Bytes; 8] {
    looked_up::<S, W, 8>(s, bytemuck::must_cast(VALUES), split_nibbles::<S, W>(s, words))
}

impl Panels for Iq4Nl {
    const CODING: Coding = Coding { is_signed: true, ..Coding::around(0) };

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        sink.group(0, unpack_codes::<S, W>(s, blocks.words(s, 2)), [blocks.f16(s, 0)], None);
    }
}

impl Panels for Iq4Xs {
    const CODING: Coding = Coding { is_signed: true, ..Coding::around(0) };

    #[inline(always)]
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>) {
        let [first, lows, ..] = blocks.words(s, 0);
        let unit = W::f16_of_each(s, first, 0);
        unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
            let low = W::move_in_words(s, lows, [4 * group, 0], 0x0F);
            let scale = W::minus(s, W::or(s, low, W::move_in_words(s, first, [16 + 2 * group, 4], 0x30)), 32);
            let codes = unpack_codes::<S, W>(s, blocks.words(s, 8 + 16 * group));
            sink.group(group, codes, [W::mul(s, W::byte_of_each(s, scale, 0), unit)], None);
        });
    }
}
