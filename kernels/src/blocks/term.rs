//! A *term* is one group of one layer of a state, as the inner loop reads it.

use bytemuck::{Pod, Zeroable};

use super::rounding::Rounded;
use crate::format::{Coding, QUADS};
use crate::simd::{GROUP, Multiplier, Registers, vectorised};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Term {
    pub levels: [[u8; 4]; QUADS],
    pub step: f32,
    /// For each run, the sum to start from so that the zero code adds nothing.
    pub starts: [[u8; 4]; 2],
    /// The sum of each run's levels, negated, to multiply by a min.
    pub negated_sums: [f32; 2],
}

impl Term {
    /// Turns `[layer][unit][group]` into `[unit][layer][group]`.
    #[inline(never)]
    pub fn pack<M: Multiplier>(m: M, coding: Coding, rounded: &[Rounded], layers: usize, groups: usize) -> Vec<Term> {
        let (mut packed, in_a_layer) = (vec![Term::zeroed(); rounded.len()], rounded.len() / layers);
        vectorised!(
            m,
            for (unit, of_unit) in packed.chunks_exact_mut(layers * groups).enumerate() {
                for (layer, terms) in of_unit.chunks_exact_mut(groups).enumerate() {
                    for (term, rounded) in terms.iter_mut().zip(&rounded[layer * in_a_layer + unit * groups..]) {
                        *term = Term::new(m, coding, rounded);
                    }
                }
            }
        );
        packed
    }

    #[inline(always)]
    fn new<M: Multiplier>(m: M, coding: Coding, rounded: &Rounded) -> Self {
        let levels = coding.columns.map(|column| rounded.levels[usize::from(column) % GROUP]);
        let mut term = Term { levels: bytemuck::must_cast(levels), step: rounded.step, ..Term::zeroed() };
        let (s, zero) = (m.simd(), M::Registers::splat_quad(m.simd(), [coding.zero; 4]));
        for (run, quads) in term.levels.chunks(if coding.is_split { QUADS / 2 } else { QUADS }).enumerate() {
            let mut start = M::Registers::splat_quad(s, [0; 4]);
            for quad in quads {
                start = m.dot(coding.is_signed, start, zero, (&[quad.map(u8::wrapping_neg); 4], 0));
            }
            let sum: i32 = quads.as_flattened().iter().map(|&level| i32::from(level as i8)).sum();
            term.starts[run] = M::Registers::first_quad(s, start);
            term.negated_sums[run] = -sum as f32;
        }
        term
    }
}
