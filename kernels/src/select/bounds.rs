//! Passes over bounds on scores.

use super::noise;
use super::scores::{Draw, exp};
use crate::finish::FINISHING;
use crate::simd::{Isa, LANES, Simd, vectorised, with_simd};
use crate::vectors::{NORMS, ROUNDING, length};

const RUN: usize = 32;
/// A token this many temperatures below the best adds nothing to a mass.
pub const WEIGHTLESS: f32 = 40.0;
/// A bound this many temperatures above the best outweighs all tokens, and sums of such weights still fit an f32.
const OVERWHELMING: f32 = 80.0;

/// How far the logits of a rounded state may be from the exact ones. Rounding moves a product by at most the row's norm
/// times the norm of what it changed, and a soft-cap only brings logits closer.
#[derive(Clone, Copy)]
pub struct Margin {
    /// For each unit of a row's norm. NaN for a state that is too small or too large to bound.
    each: f32,
}

impl Margin {
    /// `error` is the norm of what rounding changed in the state, and `scale` is the head's.
    pub fn new(isa: Isa, state: &[f32], error: f32, scale: f32) -> Self {
        let norm = length(isa, state);
        Margin { each: if NORMS.contains(&norm) { scale.abs() * (error + ROUNDING * norm) } else { f32::NAN } }
    }

    /// Writes a lower and an upper bound for each logit. `norms` are those of their rows.
    pub fn bound(self, isa: Isa, logits: &[f32], norms: &[f32], lower: &mut [f32], upper: &mut [f32]) {
        let each = lower.iter_mut().zip(upper).zip(logits.iter().zip(norms));
        with_simd!(isa, s => vectorised!(s, {
            for ((lower, upper), (&logit, &norm)) in each {
                [*lower, *upper] = self.around(logit, norm);
            }
        }));
    }

    #[inline(always)]
    fn around(self, logit: f32, norm: f32) -> [f32; 2] {
        let margin = self.each * if norm < NORMS.end { norm.max(NORMS.start) } else { f32::NAN };
        let (lower, upper) = (logit - margin, logit + margin);
        let bounds = [lower * (1.0 - FINISHING.copysign(lower)), upper * (1.0 + FINISHING.copysign(upper))];
        if upper < f32::INFINITY { bounds } else { [f32::NEG_INFINITY, f32::INFINITY] }
    }
}

/// Sets each value whose bit in `mask` is clear to minus infinity.
pub fn forbid(isa: Isa, mask: &[u32], values: &mut [[f32; 32]]) {
    with_simd!(isa, s => vectorised!(s, {
        for (run, word) in values.iter_mut().zip(mask) {
            for (bit, value) in run.iter_mut().enumerate() {
                *value = if word & 1 << bit == 0 { f32::NEG_INFINITY } else { *value };
            }
        }
    }));
}

/// Calls `each` with the place of every set flag of a run.
#[inline(always)]
fn each_set(flags: impl Iterator<Item = bool>, mut each: impl FnMut(usize)) {
    let mut bits = flags.enumerate().fold(0u32, |bits, (at, flag)| bits | u32::from(flag) << at);
    while bits != 0 {
        each(bits.trailing_zeros() as usize);
        bits &= bits - 1;
    }
}

/// The positions whose upper bound is NaN or reaches the threshold, but for tokens that cannot be had.
pub fn reaching(isa: Isa, upper: &[f32], threshold: f32) -> Vec<usize> {
    let threshold = threshold.max(f32::MIN);
    let mut found = Vec::new();
    with_simd!(isa, s => vectorised!(s, {
        for (run, bounds) in upper.chunks(RUN).enumerate() {
            if !bounds.iter().fold(true, |all, &bound| all & (bound < threshold)) {
                each_set(bounds.iter().map(|&bound| (bound >= threshold) | bound.is_nan()), |at| found.push(run * RUN + at));
            }
        }
    }));
    found
}

/// The tokens that could win a draw.
#[derive(Default)]
pub struct Rivals {
    pub positions: Vec<usize>,
    /// Each one's upper bound plus its noise.
    pub noisy: Vec<f32>,
}

impl Rivals {
    /// Keeps those that could still win, now that the best score plus noise is `lead`.
    pub fn retain(&mut self, lead: f32) {
        let each = self.positions.iter().copied().zip(self.noisy.iter().copied());
        (self.positions, self.noisy) = each.filter(|&(_, noisy)| noisy >= lead).unzip();
    }
}

/// Those of a draw in which the best score plus noise so far is `lead`.
pub fn rivals(isa: Isa, ids: &[u32], upper: &[f32], draw: Draw, lead: f32) -> Rivals {
    let Draw { floor, temperature, noise } = draw;
    let mut found = Rivals::default();
    with_simd!(isa, s => vectorised!(s, {
        let can_win = |bound: f32, noise: f32| (bound >= floor) & (bound + temperature * noise >= lead);
        for (run, (bounds, ids)) in upper.chunks(RUN).zip(ids.chunks(RUN)).enumerate() {
            // Each test rules out most runs that the next would, for a fraction of its cost.
            let may_win = |(&bound, &id): (&f32, &u32)| can_win(bound, noise::at_most(noise.bits(id)));
            if !bounds.iter().fold(false, |any, &bound| any | can_win(bound, noise::at_most(0)))
                || !bounds.iter().zip(ids).fold(false, |any, each| any | may_win(each))
            {
                continue;
            }
            let mut noises = [0.0; RUN];
            noises.iter_mut().zip(ids).for_each(|(own, &id)| *own = noise.at(id));
            each_set(bounds.iter().zip(noises).map(|(&bound, noise)| can_win(bound, noise)), |at| {
                found.positions.push(run * RUN + at);
                found.noisy.push(bounds[at] + temperature * noises[at]);
            });
        }
    }));
    found
}

/// The sum of `exp((bound - best) / temperature)`, where a bound may be far above `best`.
pub fn mass_of_bounds(isa: Isa, bounds: &[f32], best: f32, temperature: f32) -> f64 {
    let sharpness = 1.0 / temperature;
    let mut total = 0.0;
    with_simd!(isa, s => vectorised!(s, {
        for run in bounds.chunks(RUN) {
            if run.iter().fold(false, |any, &bound| any | ((bound - best) * sharpness > -WEIGHTLESS)) {
                let mut weights = [0.0; RUN];
                for (weight, &bound) in weights.iter_mut().zip(run) {
                    *weight = exp(((bound - best) * sharpness).min(OVERWHELMING));
                }
                let mut sums = s.splat(0.0);
                for weights in weights.as_chunks::<LANES>().0 {
                    sums = s.add(sums, s.load(weights));
                }
                total += f64::from(s.sum(sums));
            }
        }
    }));
    total
}
