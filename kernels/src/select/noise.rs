//! Gumbel noise that is a pure function of seed, step and token id. `shaders/lib/noise.wgsl` is the twin.
//!
//! A seed's tokens are part of the API, so none of this may change.

use serde::{Deserialize, Serialize};

/// The noise of one step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Noise(pub [u32; 2]);

impl Noise {
    pub fn new(seed: u64, step: u64) -> Self {
        let key = mix(mix(mix(seed) ^ step));
        Noise([key as u32, (key >> 32) as u32])
    }

    #[inline(always)]
    pub fn bits(self, id: u32) -> u32 {
        scramble(scramble(id ^ self.0[0]).wrapping_add(self.0[1]))
    }

    #[inline(always)]
    pub fn at(self, id: u32) -> f32 {
        gumbel(self.bits(id))
    }
}

/// The first output of SplitMix64 from a state.
pub fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let word = (word ^ word >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ word >> 31
}

/// A permutation of words, with the constants of Chris Wellons's `lowbias32`.
#[inline(always)]
fn scramble(word: u32) -> u32 {
    let word = (word ^ word >> 16).wrapping_mul(0x7FEB_352D);
    let word = (word ^ word >> 15).wrapping_mul(0x846C_A68B);
    word ^ word >> 16
}

/// `-ln(-ln(1 - v))` for a uniform `v`, from 22.2 at zero bits down to -2.8. Winners have a small `v`, where floats
/// are dense.
#[inline(always)]
fn gumbel(bits: u32) -> f32 {
    let v = (((bits >> 1) as i32 as f32 + 0.5) / 2_147_483_648.0).min(1.0 - f32::EPSILON / 2.0);
    let wait = -ln(1.0 - v, -v);
    -ln(wait, wait - 1.0)
}

/// More than the noise of these bits, for a fifth of the work. The noise is below `-ln(v)`, and the bits of a float are
/// below its logarithm, once that is scaled and shifted.
#[inline(always)]
pub(super) fn at_most(bits: u32) -> f32 {
    let below_one = 2_147_483_648f32.to_bits() as i32 - ((bits >> 1) as i32 as f32 + 0.5).to_bits() as i32;
    below_one as f32 * (std::f32::consts::LN_2 / 8_388_608.0) + 1e-3
}

/// The logarithm of a normal `x`. `less_one` is `x - 1`, which the caller may know more exactly.
#[inline(always)]
fn ln(x: f32, less_one: f32) -> f32 {
    let exponent = (x.to_bits() as i32 - std::f32::consts::FRAC_1_SQRT_2.to_bits() as i32) >> 23;
    let mantissa = f32::from_bits((x.to_bits() as i32 - (exponent << 23)) as u32);
    let rest = if exponent == 0 { less_one } else { mantissa - 1.0 };
    // The series of 2 atanh(z), for |z| up to 0.172.
    let z = rest / (2.0 + rest);
    let w = z * z;
    exponent as f32 * std::f32::consts::LN_2
        + z * (2.0 + w * (2.0 / 3.0 + w * (0.4 + w * (2.0 / 7.0 + w * (2.0 / 9.0)))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn noise_is_finite_and_close_from_all_zeros_to_all_ones() {
        for bits in (0..31).map(|shift| 3 << shift).chain((0..u32::MAX - (1 << 24)).step_by(999_983)) {
            let v = (f64::from(bits >> 1) + 0.5) / f64::from(1u32 << 31);
            let expected = -(-(-v).ln_1p()).ln();
            assert!((f64::from(gumbel(bits)) - expected).abs() < 3e-6, "{bits}: {} for {expected}", gumbel(bits));
            assert!(gumbel(bits) < at_most(bits), "{bits}");
        }
        assert!((22.0..22.2).contains(&gumbel(0)) && (-2.9..-2.8).contains(&gumbel(u32::MAX)));
    }
}
