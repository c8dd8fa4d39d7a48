//! Rounding hidden states to integers.
//!
//! ggml rounds each 32 values to bytes, with the largest at 127 (each 256, for the K formats). Everything here is
//! finer than that.

use std::ops::Range;

use crate::simd::{GROUP, MAX_LEVEL, SHIFT, Simd, largest, vectorised};

/// The steps tried for each group of bytes. The best of 16 leaves about a seventh less error than the first.
const TRIALS: usize = 16;
/// The largest values of states that can be rounded with no step or sum leaving f32's normal range.
const SAFE_PEAKS: Range<f32> = 1e-20..1e20;
/// Values this small are nothing beside a safe peak.
const NEGLIGIBLE: f32 = 1e-33;
/// How far a state's largest value may stand above its median group's. Within this, one 16-bit scale for the whole
/// state is finer than bytes in that group. GPT-2's states reach about 500.
const MOST_SPREAD: f32 = 2048.0;

/// A state's largest magnitude, or `None` if the state is too extreme to round, and must be multiplied as floats.
pub(crate) fn safe_peak<S: Simd>(s: S, state: &[f32]) -> Option<f32> {
    let mut peaks = vec![0.0; state.len() / GROUP];
    vectorised!(
        s,
        for (peak, values) in peaks.iter_mut().zip(state.as_chunks::<GROUP>().0) {
            *peak = largest(values);
        }
    );
    let peak = peaks.iter().copied().fold(0.0, f32::max);
    let safe = SAFE_PEAKS.contains(&peak) && peak <= MOST_SPREAD * median(peaks);
    (safe || peak == 0.0).then_some(peak.max(SAFE_PEAKS.start))
}

pub(crate) fn median(mut values: Vec<f32>) -> f32 {
    let middle = (values.len() - 1) / 2;
    *values.select_nth_unstable_by(middle, f32::total_cmp).1
}

#[inline(always)]
fn round(value: f32) -> i16 {
    (value + SHIFT).to_bits() as i16
}

/// The step of 16-bit levels for a state with this peak.
pub(crate) fn short_step(peak: f32) -> f32 {
    peak / MAX_LEVEL
}

/// A bound on the norm of what rounding to steps of one size changes in a state.
pub(crate) fn most_change(&(state, step): &(&[f32], f32)) -> f32 {
    step / 2.0 * (state.len() as f32).sqrt()
}

#[inline(always)]
pub(crate) fn to_shorts(values: &[f32; GROUP], step: f32) -> [i16; GROUP] {
    let (mut levels, per_step) = ([0; GROUP], 1.0 / step);
    for (level, value) in levels.iter_mut().zip(values) {
        *level = round(value * per_step);
    }
    levels
}

/// One group of one state, as bytes.
#[derive(Clone, Copy)]
pub(crate) struct Rounded {
    pub levels: [i8; GROUP],
    pub step: f32,
    /// Squared, in steps.
    pub error: f32,
}

impl Rounded {
    /// Takes the best of several steps, ggml's among them.
    pub fn new<S: Simd>(s: S, values: &[f32; GROUP]) -> Self {
        vectorised!(s, {
            let peak = largest(values);
            if peak < NEGLIGIBLE {
                return Rounded { levels: [0; GROUP], step: 0.0, error: 0.0 };
            }
            let (mut steps, mut per_steps, shift) = ([0.0; TRIALS], [0.0; TRIALS], s.splat(SHIFT));
            for trial in 0..TRIALS {
                // The peak falls on a level: as it is the largest value, its error would count the most.
                steps[trial] = peak / (127 - trial) as f32;
                per_steps[trial] = 1.0 / steps[trial];
            }
            let (mut best, mut least, mut error) = (0, f32::INFINITY, 0.0);
            for trial in 0..TRIALS {
                let mut squares = s.splat(0.0);
                for values in values.as_chunks().0 {
                    let exact = s.mul(s.load(values), s.splat(per_steps[trial]));
                    let error = s.sub(exact, s.sub(s.add(exact, shift), shift));
                    squares = s.mul_add(error, error, squares);
                }
                let in_steps = s.sum(squares);
                let in_first_steps = in_steps * (steps[trial] * per_steps[0]).powi(2);
                if in_first_steps < least {
                    (best, least, error) = (trial, in_first_steps, in_steps);
                }
            }
            let mut levels = [0; GROUP];
            for (level, value) in levels.iter_mut().zip(values) {
                *level = round(value * per_steps[best]) as i8;
            }
            Rounded { levels, step: steps[best], error }
        })
    }

    /// Rounds what this leaves over of `values`.
    pub fn remainder<S: Simd>(&self, s: S, values: &[f32; GROUP]) -> Self {
        Rounded::new(s, &std::array::from_fn(|i| values[i] - self.step * f32::from(self.levels[i])))
    }

    /// The norm of what rounding changed in this group and in others, for which that was `change`.
    pub fn with_change(&self, change: f32) -> f32 {
        (f64::from(change).powi(2) + f64::from(self.error) * f64::from(self.step).powi(2)).sqrt() as f32
    }
}
