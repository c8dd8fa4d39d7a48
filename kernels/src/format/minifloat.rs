//! The 8-bit floats. In both, the top bit is the sign and `c` the low seven bits.

use super::encoding::{Elements, Encoding, Spec, Tuned, decode_elements, field};
use crate::simd::Simd;

/// `(1 + mantissa / 2^bits) * 2^exponent`.
#[inline(always)]
fn normal(exponent: i32, mantissa: u8, bits: u32) -> f32 {
    f32::from_bits(((exponent + 127) as u32) << 23 | u32::from(mantissa) << (23 - bits))
}

#[inline(always)]
fn with_sign(magnitude: f32, byte: u8) -> f32 {
    f32::from_bits(magnitude.to_bits() | u32::from(byte & 0x80) << 24)
}

/// E4M3, as in PyTorch's `float8_e4m3fn`: an exponent bias of 7, subnormals, no infinity, and NaN at `c` = 127.
pub(super) struct Fp8;

impl Encoding for Fp8 {
    const SPEC: Spec = Spec {
        name: "fp8",
        block_weights: 1,
        block_bytes: 1,
        ggml_type: None,
        dtype: Some("F8_E4M3"),
        tame: |block, _| block[0] &= 0xBF,
        shader: "formats/fp8",
        span: 16,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let c = block[0] & 0x7F;
        let magnitude = match c {
            0..8 => f32::from(c) / 512.0,
            127 => f32::from_bits(0x7FF0_0000),
            _ => normal(i32::from(c >> 3) - 7, c & 7, 3),
        };
        weights[0] = with_sign(magnitude, block[0]);
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_elements::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.elements::<Self>()
    }
}

impl Elements for Fp8 {
    const UNIT: f32 = 256.0;

    /// As the bits of an f16 below its top exponent bit, `c` has the right value over 256, subnormals included.
    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4] {
        let bytes = s.load_bytes(field(bytes, 0));
        let c = s.move_bits(bytes, 0, 7, 0);
        // Adding one to 127 carries into the top bit, which makes the f16 a NaN too.
        s.load_fields(bytes, s.or(c, s.move_bits(s.minus(c, u8::MAX), 7, 1, 7)))
    }
}

/// gemma.cpp's switching float: three mantissa bits from 2^-7 up to 1.875, and two below that, down to 2^-23.
pub(super) struct Sfp;

impl Encoding for Sfp {
    const SPEC: Spec = Spec {
        name: "sfp",
        block_weights: 1,
        block_bytes: 1,
        ggml_type: None,
        dtype: None,
        tame: |_, _| (),
        shader: "formats/sfp",
        span: 16,
    };

    #[inline(always)]
    fn reference(block: &[u8], weights: &mut [f32]) {
        let c = block[0] & 0x7F;
        let magnitude =
            if c < 64 { normal(i32::from(c >> 2) - 23, c & 3, 2) } else { normal(i32::from(c >> 3) - 15, c & 7, 3) };
        // Minus zero is reserved, and reads as zero.
        weights[0] = if c == 0 { 0.0 } else { with_sign(magnitude, block[0]) };
    }

    #[inline(always)]
    fn decode<S: Simd>(s: S, bytes: &[u8], weights: &mut [f32]) {
        decode_elements::<Self, S>(s, bytes, weights);
    }

    fn tuned<T: Tuned>(kernels: T) -> T::Output {
        kernels.elements::<Self>()
    }
}

impl Elements for Sfp {
    const UNIT: f32 = 256.0;

    /// Doubling the codes below 64 gives them a third mantissa bit. So `c + min(c, 64)` is the low five bits of an
    /// f32's exponent and the top three of its mantissa. The three bits above are 011, or zero when `c` is.
    #[inline(always)]
    fn load<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4] {
        s.load_sfp(field(bytes, 0))
    }

    #[inline(always)]
    fn load_unordered<S: Simd>(s: S, bytes: &[u8]) -> [S::Floats; 4] {
        s.load_sfp_unordered(field(bytes, 0))
    }

    fn column<S: Simd>(position: usize) -> usize {
        S::sfp_column(position)
    }
}
