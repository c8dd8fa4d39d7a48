//! Hidden states as bytes, laid out for [`tile_bytes`](super::tile_bytes).
//!
//! Each group of columns is one term of the product. A group that an outlier makes far coarser than the rest gets a
//! second term, which holds what the first left over.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::rounding::{Rounded, median, offsets, safe_peak};
use super::tile::band_of;
use crate::format::Blocks;
use crate::memory;
use crate::simd::{GROUP, LANES, LINE, Line, Registers, Simd, vectorised};

/// Quads in a group.
pub(super) const QUADS: usize = GROUP / 4;
/// A group gets a second term when its squared error is this many times the median group's.
const COARSE: f32 = 4.0;

pub(super) const fn is_signed<F: Blocks>() -> bool {
    F::REACH == 128
}

/// The parts of a group that are summed apart: each has one scale, and keeps its sums of pairs within 16 bits.
pub(super) const fn runs<F: Blocks>() -> usize {
    let runs = if F::SPLIT || (F::REACH > 16 && !is_signed::<F>()) { 2 } else { 1 };
    assert!(is_signed::<F>() || GROUP / runs / 2 * F::REACH as usize * 127 <= i16::MAX as usize);
    runs
}

/// The lanes of each token in a band of this many. If half a register would be empty, each takes two, for the even and
/// the odd quads.
pub(super) const fn lanes_each<S: Simd, W: Registers<S>>(tokens: usize) -> usize {
    if W::PARTS == 1 && tokens <= LANES { 2 } else { 1 }
}

/// One group of a line of tokens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Term {
    /// For each quad.
    pub levels: [Line; QUADS],
    /// For each run, the sums to start from so that the format's zero code adds nothing.
    pub offsets: [Line; 2],
    pub steps: Line,
    /// The sum of the rounded values, negated, to multiply by a min.
    pub negated_sums: Line,
}

/// The terms of a slab of tokens.
#[derive(Default)]
pub(super) struct Terms {
    /// The group of each term, in order.
    groups: Vec<usize>,
    /// For each band of tokens, `[term][line]`.
    bands: Vec<Vec<Term>>,
}

impl Terms {
    /// `None` if a state is too extreme to round. `changes` start as zeros, and get the norm of each state's rounding.
    pub fn new<S: Simd, F: Blocks, W: Registers<S>>(s: S, states: &[&[f32]], changes: &mut [f32]) -> Option<Self> {
        let Some(first) = states.first() else { return Some(Terms::default()) };
        let count = first.len() / GROUP;
        let mut errors = memory::filled(0.0, count);
        let mut rounded = Vec::new();
        memory::reserve(&mut rounded, states.len() * count);
        for state in states {
            let peak = safe_peak(s, state)?;
            for (values, error) in state.as_chunks().0.iter().zip(&mut errors) {
                let group = Rounded::new(s, values, None);
                *error += group.error * (group.step / peak).powi(2);
                rounded.push(group);
            }
        }
        let median = median(errors.clone());
        let groups: Vec<_> = (0..count)
            .flat_map(|group| std::iter::repeat_n(group, if errors[group] > COARSE * median { 2 } else { 1 }))
            .collect();

        let pack = |states: &[&[f32]], rounded: &[Rounded], changes: &mut [f32]| {
            let (lines, each) = (states.len().div_ceil(LINE), lanes_each::<S, W>(states.len()));
            let mut terms = memory::filled(Term::zeroed(), groups.len() * lines);
            for (token, state) in states.iter().enumerate() {
                for (index, &group) in groups.iter().enumerate() {
                    let first = &rounded[token * count + group];
                    let is_second = index > 0 && groups[index - 1] == group;
                    let rounding = if is_second { &first.remainder(s, &state.as_chunks().0[group]) } else { first };
                    terms[index * lines + token / LINE].put(token % LINE * each, each, rounding);
                    if groups.get(index + 1) != Some(&group) {
                        changes[token] = rounding.with_change(changes[token]);
                    }
                }
            }
            terms.iter_mut().for_each(|term| term.offset::<S, F>(s, each));
            terms
        };
        let band = band_of::<S, W>();
        let bands = states
            .chunks(band)
            .zip(rounded.chunks(band * count))
            .zip(changes.chunks_mut(band))
            .map(|((states, rounded), changes)| pack(states, rounded, changes))
            .collect();
        Some(Terms { groups, bands })
    }

    /// The groups of the terms in `columns`, and those terms for a band of tokens.
    pub fn within(&self, columns: Range<usize>, band: usize) -> (&[usize], &[Term]) {
        let [start, end] =
            [columns.start, columns.end].map(|column| self.groups.partition_point(|group| group * GROUP < column));
        let lines = self.bands[band].len() / self.groups.len();
        (&self.groups[start..end], &self.bands[band][start * lines..end * lines])
    }
}

impl Term {
    fn put(&mut self, lane: usize, each: usize, rounding: &Rounded) {
        for (levels, quads) in self.levels.iter_mut().zip(rounding.levels.as_chunks::<4>().0.chunks(each)) {
            bytemuck::must_cast_mut::<_, [[i8; 4]; LINE]>(levels)[lane..lane + each].copy_from_slice(quads);
        }
        self.steps.0[lane..lane + each].fill(rounding.step);
        self.negated_sums.0[lane] = -rounding.step * rounding.level_sum();
    }

    fn offset<S: Simd, F: Blocks>(&mut self, s: S, each: usize) {
        vectorised!(
            s,
            for (sums, levels) in self.offsets.iter_mut().zip(self.levels.chunks(QUADS / runs::<F>() / each)) {
                for (half, sums) in sums.halves_mut().iter_mut().enumerate() {
                    *sums = offsets(s, F::ZERO, levels.iter().map(|levels| levels.halves()[half]));
                }
            }
        );
    }
}
