//! Hidden states, rounded and laid out for the kernels.

use std::array::from_fn;

use bytemuck::Zeroable;

use crate::simd::{GROUP, LANES, Lanes, MAX_LEVEL, Packed, Simd, vectorised};

/// A hidden state as 16-bit levels, with one step for the whole state.
pub(super) struct Rounded {
    pub step: f32,
    levels: Vec<[i16; GROUP]>,
}

impl Rounded {
    /// Rounds a state whose width is whole groups, unless that would lose too much.
    ///
    /// ggml rounds to 8 bits with a step for each 32 values or more. One 16-bit step is far finer than that, except
    /// where a huge outlier sets it and the rest of the state is tiny. Such a state is refused: the error must be at
    /// most a quarter of what steps for each 32 would leave.
    pub fn new<S: Simd>(s: S, state: &[f32]) -> Option<Self> {
        vectorised!(s, {
            let (groups, _) = state.as_chunks::<GROUP>();
            let peak = largest(state);
            let (step, per_step) = (peak / MAX_LEVEL, MAX_LEVEL / peak);
            if !step.is_normal() {
                return None;
            }
            let mut levels = vec![[0; GROUP]; groups.len()];
            let (mut error, mut error_in_8_bits) = ([0.0; GROUP], [0.0; GROUP]);
            for (values, levels) in groups.iter().zip(&mut levels) {
                let coarse = (largest(values) * per_step / 127.0).max(f32::MIN_POSITIVE);
                for i in 0..GROUP {
                    let exact = values[i] * per_step;
                    let (level, rounded) = round(exact);
                    levels[i] = level;
                    error[i] += (exact - rounded).powi(2);
                    error_in_8_bits[i] += (exact - round(exact / coarse).1 * coarse).powi(2);
                }
            }
            (16.0 * error.iter().sum::<f32>() <= error_in_8_bits.iter().sum()).then_some(Rounded { step, levels })
        })
    }

    fn group_sum(&self, group: usize) -> f32 {
        self.levels[group].iter().map(|&level| i32::from(level)).sum::<i32>() as f32
    }
}

/// The largest magnitude among finite values, which order as their bits do.
#[inline(always)]
pub(super) fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |most, value| most.max(value.abs().to_bits())))
}

/// 1.5 * 2^23. Adding it leaves the nearest integer in the low bits, and vectorises where a cast does not.
pub(super) const SHIFT: f32 = 12_582_912.0;

/// The nearest integer, both ways.
#[inline(always)]
pub(super) fn round(value: f32) -> (i16, f32) {
    let shifted = value + SHIFT;
    (shifted.to_bits() as i16, shifted - SHIFT)
}

/// Rounded states for a kernel, with the sums of each group's levels negated, to multiply by the groups' mins.
pub(super) struct Levels {
    pub levels: Vec<Packed>,
    pub negated_sums: Vec<Lanes>,
}

/// For streaming: `[column / 8][token]`, padded with zeros to whole groups.
pub(super) fn floats_by_column(states: &[&[f32]]) -> Vec<Lanes> {
    let mut packed = vec![Lanes::zeroed(); states[0].len().next_multiple_of(GROUP) / LANES * states.len()];
    for (token, state) in states.iter().enumerate() {
        let (vectors, tail) = state.as_chunks();
        for (i, vector) in vectors.iter().enumerate() {
            packed[i * states.len() + token].0 = *vector;
        }
        if !tail.is_empty() {
            packed[vectors.len() * states.len() + token].0[..tail.len()].copy_from_slice(tail);
        }
    }
    packed
}

/// For streaming: levels as `[group][token]`, and sums as `[group / 8][token]` with a group in each lane.
pub(super) fn levels_by_column<S: Simd>(s: S, states: &[Rounded]) -> Levels {
    let groups = states[0].levels.len();
    let mut packed = Levels { levels: Vec::with_capacity(groups * states.len()), negated_sums: Vec::new() };
    for group in 0..groups {
        packed.levels.extend(states.iter().map(|state| s.pack_levels(&state.levels[group])));
        if group % LANES == LANES - 1 {
            let sums = |state: &Rounded| Lanes(from_fn(|i| -state.group_sum(group + 1 - LANES + i)));
            packed.negated_sums.extend(states.iter().map(sums));
        }
    }
    packed
}

/// For tiles of up to 16 tokens: `[column][token / 8]` with a token in each lane, padded with zeros to whole groups.
pub(super) fn floats_by_token(states: &[&[f32]]) -> Vec<Lanes> {
    let mut packed = vec![Lanes::zeroed(); 2 * states[0].len().next_multiple_of(GROUP)];
    for (token, state) in states.iter().enumerate() {
        for (column, &value) in state.iter().enumerate() {
            packed[2 * column + token / LANES].0[token % LANES] = value;
        }
    }
    packed
}
