//! From f32 to 16 bits, to nearest even, with no branch. `shaders/gather/narrow.wgsl` is the twin.

/// `bits >> count`, rounded to nearest, and to even on a tie.
#[inline(always)]
pub(crate) fn round_off(bits: u32, count: u32) -> u32 {
    bits.wrapping_add((1 << (count - 1)) - 1 + (bits >> count & 1)) >> count
}

#[inline(always)]
pub(crate) fn to_bf16(value: f32) -> u16 {
    (if value.is_nan() { value.to_bits() >> 16 | 0x40 } else { round_off(value.to_bits(), 16) }) as u16
}

#[inline(always)]
pub(super) fn to_f16(value: f32) -> u16 {
    const LEAST_NORMAL: f32 = 1.0 / 16384.0;
    let magnitude = value.abs();
    // Beside a half, the last place of an f32 is the least f16.
    let subnormal = (magnitude + 0.5).to_bits() & 0x7FF;
    let normal = round_off(magnitude.to_bits().wrapping_sub(112 << 23), 13).min(0x7C00);
    let nan = magnitude.to_bits() >> 13 & 0x3FF | 0x7E00;
    let finite = if magnitude < LEAST_NORMAL { subnormal } else { normal };
    (if value.is_nan() { nan } else { finite } | value.to_bits() >> 16 & 0x8000) as u16
}
