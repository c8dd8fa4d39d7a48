//! Hidden states as bytes.
//!
//! A *layer* is a byte for each value of a state, with a step for each group of 32. ggml rounds in the same way, with each
//! group's largest value at 127 (for the K formats, the largest of 256). One layer here is never coarser than that. Each
//! further layer rounds what those before it left over, at least 128 times as finely, so three are about as good as f32.

use std::ops::Range;

use crate::simd::{GROUP, LANES, SHIFT, Simd, largest, vectorised};

/// The steps tried for each group of a first layer. The best of 16 leaves about a seventh less error than the first.
const TRIALS: usize = 16;
/// The largest values of states that can be rounded with no step or sum leaving f32's normal range.
pub(crate) const SAFE_PEAKS: Range<f32> = 1e-20..1e20;
/// Values this small are nothing beside a safe peak.
const NEGLIGIBLE: f32 = 1e-33;
/// A state has outliers if its mean group's squared error is this many times its median group's. Their neighbours are then
/// mostly lost. The ratio is about 8 for SmolLM2's states, and 600 for GPT-2's.
const OUTLYING: f64 = 64.0;
/// Layers are exact once the typical error is at most this share of seven in eight of a state's values. Its norm would not
/// do, as a table may have tiny weights for the largest values.
const EXACT: f32 = 1e-5;
/// Fewer are exact only by chance.
const LEAST_EXACT_LAYERS: usize = 3;

/// Whether a state can be rounded. Any other is multiplied as floats.
pub(crate) fn is_safe(state: &[f32]) -> bool {
    let peak = largest(state);
    peak == 0.0 || SAFE_PEAKS.contains(&peak)
}

/// The nearest integer.
#[inline(always)]
pub(crate) fn round(value: f32) -> i16 {
    (value + SHIFT).to_bits() as i16
}

/// How finely states are rounded.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fineness {
    /// One layer, and a second for a state with outliers.
    Bytes,
    TwoLayers,
    /// As many layers as make a state as good as f32.
    Exact,
}

/// Some states. Each one's layers depend on it alone.
pub(crate) struct Layers {
    /// `[layer][group]`, with the layers of a state together.
    pub rounded: Vec<Rounded>,
    /// How many layers each state has.
    pub counts: Vec<usize>,
    /// The norm of what they leave over of each state.
    pub changes: Vec<f32>,
}

impl Layers {
    pub fn new<S: Simd>(s: S, states: &[&[f32]], fineness: Fineness) -> Self {
        let rounded = Vec::with_capacity(states.len() * states[0].len() / GROUP);
        let mut layers = Layers { rounded, counts: Vec::new(), changes: Vec::new() };
        states.iter().for_each(|state| layers.add(s, state, fineness));
        layers
    }

    fn add<S: Simd>(&mut self, s: S, state: &[f32], fineness: Fineness) {
        let mut rest = state.to_vec();
        // It ends, as a negligible rest counts as none.
        for count in 1.. {
            let first = self.rounded.len();
            self.rounded.extend(rest.as_chunks().0.iter().map(|values| match fineness {
                Fineness::Bytes if count == 1 => Rounded::new(s, values),
                _ => Rounded::in_binary(s, values),
            }));
            let layer = &self.rounded[first..];
            let squares: f64 = layer.iter().map(Rounded::squared_change).sum();
            let is_enough = match fineness {
                Fineness::Bytes => count == 2 || !has_outliers(layer, squares),
                Fineness::TwoLayers => count == 2,
                Fineness::Exact => count >= LEAST_EXACT_LAYERS && is_exact(s, state, squares),
            };
            if is_enough || squares == 0.0 {
                self.counts.push(count);
                self.changes.push(squares.sqrt() as f32);
                return;
            }
            vectorised!(s, {
                for (values, group) in rest.as_chunks_mut::<GROUP>().0.iter_mut().zip(layer) {
                    for (value, level) in values.iter_mut().zip(group.levels) {
                        *value -= group.step * f32::from(level);
                    }
                }
            });
        }
    }
}

/// `squares` is the squared norm of what the layer leaves over.
fn has_outliers(layer: &[Rounded], squares: f64) -> bool {
    let fine = layer.iter().filter(|group| group.squared_change() * OUTLYING * (layer.len() as f64) < squares);
    2 * fine.count() > layer.len()
}

/// `squares` is the squared norm of what its layers leave over.
fn is_exact<S: Simd>(s: S, state: &[f32], squares: f64) -> bool {
    let count_from = |least: f32| vectorised!(s, state.iter().filter(|value| value.abs() >= least).count());
    let nonzero = count_from(NEGLIGIBLE);
    let typical_error = (squares / nonzero as f64).sqrt() as f32;
    8 * count_from(typical_error / EXACT) >= 7 * nonzero
}

/// One group of one layer.
#[derive(Clone, Copy)]
pub(crate) struct Rounded {
    pub levels: [i8; GROUP],
    pub step: f32,
    /// Squared, in steps.
    pub error: f32,
}

impl Rounded {
    const NOTHING: Rounded = Rounded { levels: [0; GROUP], step: 0.0, error: 0.0 };

    fn squared_change(&self) -> f64 {
        f64::from(self.error) * f64::from(self.step).powi(2)
    }

    /// Takes the best of several steps, ggml's among them.
    pub fn new<S: Simd>(s: S, values: &[f32; GROUP]) -> Self {
        vectorised!(s, {
            let peak = largest(values);
            if peak < NEGLIGIBLE {
                return Rounded::NOTHING;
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

    /// Its step is a power of two, so f32 holds exactly both the rounded values and what they leave over.
    fn in_binary<S: Simd>(s: S, values: &[f32; GROUP]) -> Self {
        const MANTISSA: u32 = (1 << 23) - 1;
        vectorised!(s, {
            let peak = largest(values);
            if peak < NEGLIGIBLE {
                return Rounded::NOTHING;
            }
            let step = f32::from_bits(((peak / 127.0).to_bits() + MANTISSA) & !MANTISSA);
            let (mut levels, mut squares, per_step) = ([0; GROUP], s.splat(0.0), 1.0 / step);
            for (level, value) in levels.iter_mut().zip(values) {
                *level = round(value * per_step) as i8;
            }
            for (levels, values) in levels.as_chunks::<LANES>().0.iter().zip(values.as_chunks().0) {
                let error = s.sub(s.mul(s.load(values), s.splat(per_step)), s.load_i8(bytemuck::must_cast_ref(levels)));
                squares = s.mul_add(error, error, squares);
            }
            Rounded { levels, step, error: s.sum(squares) }
        })
    }
}
