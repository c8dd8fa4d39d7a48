//! The float formats.

use super::encoding::{Elements, Encoding, Spec, Tuned, decode_elements, f16_at, field, set_f16};
use crate::simd::{Registers, Simd};

pub(super) struct F32;

impl Encoding for F32 {
    const SPEC: Spec = Spec {
        name: "f32",
        block_weights: 1,
        block_bytes: 4,
        ggml_type: Some(0),
        dtype: Some("F32"),
        tame: |block, size| block.copy_from_slice(&size.to_le_bytes()),
        shader: "formats/f32",
        span: 4,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        weights[0] = f32::from_le_bytes(*field(block, 0));
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_elements::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.elements::<Self>()
    }
}

impl Elements for F32 {
    #[inline(always)]
    fn load_register<S: Simd, W: Registers<S>>(s: S, bytes: &[u8], index: usize) -> W::Floats {
        W::of_f32(s, bytes, index)
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4] {
        [
            s.load_f32(field(bytes, 0)),
            s.load_f32(field(bytes, 32)),
            s.load_f32(field(bytes, 64)),
            s.load_f32(field(bytes, 96)),
        ]
    }
}

pub(super) struct F16;

impl Encoding for F16 {
    const SPEC: Spec = Spec {
        name: "f16",
        block_weights: 1,
        block_bytes: 2,
        ggml_type: Some(1),
        dtype: Some("F16"),
        tame: |block, size| set_f16(block, 0, size),
        shader: "formats/f16",
        span: 8,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        weights[0] = f16_at(block, 0);
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_elements::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.elements::<Self>()
    }
}

impl Elements for F16 {
    const IS_F16: bool = true;

    #[inline(always)]
    fn load_register<S: Simd, W: Registers<S>>(s: S, bytes: &[u8], index: usize) -> W::Floats {
        W::of_f16(s, bytes, index)
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4] {
        s.load_halves(field(bytes, 0))
    }
}

pub(super) struct BF16;

impl Encoding for BF16 {
    const SPEC: Spec = Spec {
        name: "bf16",
        block_weights: 1,
        block_bytes: 2,
        ggml_type: Some(30),
        dtype: Some("BF16"),
        tame: |block, size| block.copy_from_slice(&size.to_le_bytes()[2..]),
        shader: "formats/bf16",
        span: 8,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        weights[0] = f32::from_le_bytes([0, 0, block[0], block[1]]);
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_elements::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.elements::<Self>()
    }
}

impl Elements for BF16 {
    #[inline(always)]
    fn load_register<S: Simd, W: Registers<S>>(s: S, bytes: &[u8], index: usize) -> W::Floats {
        W::of_bf16(s, bytes, index)
    }

    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4] {
        [
            s.load_bf16(field(bytes, 0)),
            s.load_bf16(field(bytes, 16)),
            s.load_bf16(field(bytes, 32)),
            s.load_bf16(field(bytes, 48)),
        ]
    }
}
