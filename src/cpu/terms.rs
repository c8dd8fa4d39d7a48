//! Hidden states rounded to bytes, for [`tile_bytes`](super::tile_bytes).
//!
//! ggml rounds each 32 values to bytes, with the largest at 127 (each 256, for the K formats). Two things make this
//! finer. Each group takes the best of several steps, ggml's among them. And a group that an outlier makes far
//! coarser than the rest gets a second term, which holds what the first left over.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::hidden::{SHIFT, largest, round};
use crate::format::Blocks;
use crate::simd::{GROUP, LANES, Lanes, Simd, vectorised};

/// Quads in a group.
pub(super) const QUADS: usize = GROUP / 4;
/// The steps tried for each group. The best of 16 leaves about a seventh less error than the first.
const TRIALS: usize = 16;
/// A group gets a second term when its squared error is this many times the median group's.
const COARSE: f32 = 4.0;
/// The largest values of states that can be rounded with no step or sum leaving f32's normal range.
const SAFE_PEAKS: Range<f32> = 1e-20..1e20;
/// Values this small are nothing beside a safe peak.
const NEGLIGIBLE: f32 = 1e-33;

pub(super) const fn is_signed<F: Blocks>() -> bool {
    F::REACH == 128
}

/// The parts of a group that are summed apart: each has one scale, and keeps its sums of pairs within 16 bits.
pub(super) const fn runs<F: Blocks>() -> usize {
    let runs = if F::SPLIT || (F::REACH > 16 && !is_signed::<F>()) { 2 } else { 1 };
    assert!(is_signed::<F>() || GROUP / runs / 2 * F::REACH as usize * 127 <= i16::MAX as usize);
    runs
}

/// One group of eight tokens, with a token in each lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Term {
    /// For each quad.
    pub levels: [[u8; GROUP]; QUADS],
    /// For each run, the sums to start from so that the format's zero code adds nothing.
    pub offsets: [[u8; GROUP]; 2],
    pub steps: Lanes,
    /// The sum of the rounded values, negated, to multiply by a min.
    pub negated_sums: Lanes,
}

/// The terms of a slab of tokens.
#[derive(Default)]
pub(super) struct Terms {
    /// The group of each term, in order.
    groups: Vec<usize>,
    /// For each pair of vectors, `[term][vector]`.
    pairs: Vec<Vec<Term>>,
}

impl Terms {
    /// `None` if a state is too large or too small to round safely.
    pub fn new<S: Simd, F: Blocks>(s: S, states: &[&[f32]]) -> Option<Self> {
        let Some(first) = states.first() else { return Some(Terms::default()) };
        let count = first.len() / GROUP;
        let mut errors = vec![0.0; count];
        let mut rounded = Vec::with_capacity(states.len() * count);
        for state in states {
            let peak = vectorised!(s, largest(state));
            if peak != 0.0 && !SAFE_PEAKS.contains(&peak) {
                return None;
            }
            for (values, error) in state.as_chunks().0.iter().zip(&mut errors) {
                let group = Rounding::best(s, values);
                *error += group.error * (group.step / peak.max(SAFE_PEAKS.start)).powi(2);
                rounded.push(group);
            }
        }
        let mut sorted = errors.clone();
        let median = *sorted.select_nth_unstable_by((count - 1) / 2, f32::total_cmp).1;
        let groups: Vec<_> = (0..count)
            .flat_map(|group| std::iter::repeat_n(group, if errors[group] > COARSE * median { 2 } else { 1 }))
            .collect();

        let pack = |(states, rounded): (&[&[f32]], &[Rounding])| {
            let vectors = states.len().div_ceil(LANES);
            let mut terms = vec![Term::zeroed(); groups.len() * vectors];
            for (token, state) in states.iter().enumerate() {
                for (index, &group) in groups.iter().enumerate() {
                    let first = &rounded[token * count + group];
                    let is_second = index > 0 && groups[index - 1] == group;
                    let rounding = if is_second { &first.remainder(s, &state.as_chunks().0[group]) } else { first };
                    terms[index * vectors + token / LANES].put(token % LANES, rounding);
                }
            }
            terms.iter_mut().for_each(|term| term.offset::<S, F>(s));
            terms
        };
        let pairs = states.chunks(2 * LANES).zip(rounded.chunks(2 * LANES * count)).map(pack).collect();
        Some(Terms { groups, pairs })
    }

    /// The groups of the terms in `columns`, and those terms for a pair of vectors.
    pub fn within(&self, columns: Range<usize>, pair: usize) -> (&[usize], &[Term]) {
        let [start, end] =
            [columns.start, columns.end].map(|column| self.groups.partition_point(|group| group * GROUP < column));
        let vectors = self.pairs[pair].len() / self.groups.len();
        (&self.groups[start..end], &self.pairs[pair][start * vectors..end * vectors])
    }
}

impl Term {
    fn put(&mut self, lane: usize, rounding: &Rounding) {
        for (levels, quad) in self.levels.iter_mut().zip(rounding.levels.chunks_exact(4)) {
            levels[4 * lane..][..4].copy_from_slice(bytemuck::cast_slice(quad));
        }
        self.steps.0[lane] = rounding.step;
        self.negated_sums.0[lane] =
            -rounding.step * rounding.levels.iter().map(|&level| i32::from(level)).sum::<i32>() as f32;
    }

    fn offset<S: Simd, F: Blocks>(&mut self, s: S) {
        vectorised!(s, {
            for (offsets, levels) in self.offsets.iter_mut().zip(self.levels.chunks(QUADS / runs::<F>())) {
                let mut sums = s.load_bytes(&[0; GROUP]);
                for levels in levels {
                    sums = s.byte_dot(
                        false,
                        sums,
                        s.splat_quad([F::ZERO; 4]),
                        s.load_bytes(&levels.map(u8::wrapping_neg)),
                    );
                }
                *offsets = s.store_bytes(sums);
            }
        });
    }
}

/// One group of one token.
struct Rounding {
    levels: [i8; GROUP],
    step: f32,
    /// Squared, in steps.
    error: f32,
}

impl Rounding {
    fn best<S: Simd>(s: S, values: &[f32; GROUP]) -> Self {
        vectorised!(s, {
            let peak = largest(values);
            if peak < NEGLIGIBLE {
                return Rounding { levels: [0; GROUP], step: 0.0, error: 0.0 };
            }
            let (per_peak, shift) = (1.0 / peak, s.splat(SHIFT));
            let (mut top, mut least) = (127.0, f32::INFINITY);
            for trial in 0..TRIALS {
                // The peak always falls on a level: as it is the largest value, its error would count the most.
                let level = 127.0 - trial as f32;
                let mut squares = s.splat(0.0);
                for values in values.as_chunks().0 {
                    let exact = s.mul(s.load(values), s.splat(level * per_peak));
                    let error = s.sub(exact, s.sub(s.add(exact, shift), shift));
                    squares = s.mul_add(error, error, squares);
                }
                let error = s.sum(squares) * (1.0 / (level * level));
                if error < least {
                    (top, least) = (level, error);
                }
            }
            let mut levels = [0; GROUP];
            for (level, value) in levels.iter_mut().zip(values) {
                *level = round(value * (top * per_peak)).0 as i8;
            }
            Rounding { levels, step: peak / top, error: least * top * top }
        })
    }

    /// Rounds what this leaves over of `values`.
    fn remainder<S: Simd>(&self, s: S, values: &[f32; GROUP]) -> Self {
        Rounding::best(s, &std::array::from_fn(|i| values[i] - self.step * f32::from(self.levels[i])))
    }
}
