//! Encoding finite weights, for compression. The loops have no branches, so that they vectorise.

use half::slice::HalfFloatSliceExt;

use super::Format;
use super::encoding::set_f16;
use crate::simd::{GROUP, Isa, SHIFT, Simd, largest, round_off, vectorised, with_simd};

/// The least magnitude that rounds to infinity in f16.
const F16_OVERFLOW: f32 = 65_520.0;
const FP8_LARGEST: f32 = 448.0;
const SFP_LARGEST: f32 = 1.875;

/// The scale that brings weights into a format's range.
#[derive(Clone, Copy, PartialEq)]
pub enum Scaling {
    None,
    /// For each row, its peak over this.
    Row(f32),
    /// For the table, its peak over this, or one if that is more.
    Table(f32),
}

/// A format that tables can be compressed to.
#[derive(Clone, Copy)]
pub enum Encoder {
    Sfp,
    Fp8,
    Q8_0,
    Q4_0,
    F16,
    Bf16,
}

impl Encoder {
    pub const NAMES: &str = "sfp, fp8, q8_0, q4_0, f16 and bf16";

    pub fn of(format: Format) -> Option<Self> {
        Some(match format {
            Format::SFP => Encoder::Sfp,
            Format::FP8 => Encoder::Fp8,
            Format::Q8_0 => Encoder::Q8_0,
            Format::Q4_0 => Encoder::Q4_0,
            Format::F16 => Encoder::F16,
            Format::BF16 => Encoder::Bf16,
            _ => return None,
        })
    }

    pub fn scaling(self) -> Scaling {
        match self {
            Encoder::Sfp => Scaling::Table(SFP_LARGEST),
            Encoder::Fp8 => Scaling::Row(FP8_LARGEST),
            _ => Scaling::None,
        }
    }

    /// The least magnitude that it cannot hold.
    pub fn overflow(self) -> f32 {
        match self {
            Encoder::Sfp | Encoder::Fp8 => f32::INFINITY,
            Encoder::Q8_0 => F16_OVERFLOW * 127.0,
            Encoder::Q4_0 => F16_OVERFLOW * 8.0,
            Encoder::F16 => F16_OVERFLOW,
            Encoder::Bf16 => f32::from_bits(0x7F7F_8000),
        }
    }

    /// Encodes whole blocks of `weights / scale`. `halves` is scratch memory.
    pub fn encode(self, isa: Isa, weights: &[f32], scale: f32, out: &mut [u8], halves: &mut Vec<half::f16>) {
        with_simd!(isa, s => self.encode_with(s, weights, scale, out, halves));
    }

    fn encode_with<S: Simd>(self, s: S, weights: &[f32], scale: f32, out: &mut [u8], halves: &mut Vec<half::f16>) {
        let groups = weights.as_chunks::<GROUP>().0;
        vectorised!(
            s,
            match self {
                Encoder::Sfp => {
                    for (byte, weight) in out.iter_mut().zip(weights) {
                        *byte = sfp(weight / scale);
                    }
                }
                Encoder::Fp8 => {
                    for (byte, weight) in out.iter_mut().zip(weights) {
                        *byte = fp8(weight / scale);
                    }
                }
                Encoder::Q8_0 => {
                    for (block, weights) in out.as_chunks_mut().0.iter_mut().zip(groups) {
                        q8_0(weights, block);
                    }
                }
                Encoder::Q4_0 => {
                    for (block, weights) in out.as_chunks_mut().0.iter_mut().zip(groups) {
                        q4_0(weights, block);
                    }
                }
                Encoder::F16 => {
                    halves.resize(weights.len(), half::f16::ZERO);
                    halves.convert_from_f32_slice(weights);
                    out.copy_from_slice(bytemuck::cast_slice(halves.reinterpret_cast()));
                }
                Encoder::Bf16 => {
                    for (bytes, weight) in out.as_chunks_mut().0.iter_mut().zip(weights) {
                        *bytes = (round_off(weight.to_bits(), 16) as u16).to_le_bytes();
                    }
                }
            }
        );
    }
}

/// Rounds to bf16 first, as gemma.cpp does.
#[inline(always)]
fn sfp(value: f32) -> u8 {
    /// In bf16: 2^-7, from where there are three mantissa bits, and half of the least magnitude, 1.25 * 2^-23.
    const THREE_BITS: u32 = 120 << 7;
    const HALF_THE_LEAST: u32 = 103 << 7 | 32;
    let bits = round_off(value.abs().to_bits(), 16);
    let (large, small) = (round_off(bits, 4) as i32 - (112 << 3), round_off(bits, 5) as i32 - (104 << 2));
    let code = if bits >= THREE_BITS { large.min(127) } else { small.max(1) };
    // Minus zero is reserved.
    (if bits > HALF_THE_LEAST { code as u32 | value.to_bits() >> 31 << 7 } else { 0 }) as u8
}

#[inline(always)]
fn fp8(value: f32) -> u8 {
    const LEAST_NORMAL: f32 = 1.0 / 64.0;
    let magnitude = value.abs();
    let subnormal = (magnitude * 512.0 + SHIFT).to_bits() & 0xFF;
    let normal = round_off(magnitude.to_bits(), 20).wrapping_sub(120 << 3).min(126);
    (if magnitude < LEAST_NORMAL { subnormal } else { normal } | value.to_bits() >> 31 << 7) as u8
}

/// A scale that is zero as an f16 leaves zero codes.
#[inline(always)]
fn reciprocal(scale: f32) -> f32 {
    if scale.is_normal() { 1.0 / scale } else { 0.0 }
}

/// The bytes that ggml's reference quantiser gives: halves round away from zero.
#[inline(always)]
fn q8_0(weights: &[f32; GROUP], block: &mut [u8; 34]) {
    let scale = largest(weights) / 127.0;
    set_f16(block, 0, scale);
    for (code, weight) in block[2..].iter_mut().zip(weights) {
        *code = ((weight * reciprocal(scale)).round() + SHIFT).to_bits() as u8;
    }
}

/// The bytes that ggml's reference quantiser gives: the first weight of the largest magnitude becomes -8.
#[inline(always)]
fn q4_0(weights: &[f32; GROUP], block: &mut [u8; 18]) {
    let (peak, mut first) = (largest(weights), GROUP as u32 - 1);
    for (i, weight) in (0..).zip(weights) {
        first = first.min(if weight.abs() == peak { i } else { u32::MAX });
    }
    let scale = weights[first as usize] / -8.0;
    set_f16(block, 0, scale);
    let mut codes = [0; GROUP];
    for (code, weight) in codes.iter_mut().zip(weights) {
        *code = (((weight * reciprocal(scale) + 8.5).floor() + SHIFT).to_bits() as u8).min(15);
    }
    for (i, pair) in block[2..].iter_mut().enumerate() {
        *pair = codes[i] | codes[16 + i] << 4;
    }
}
