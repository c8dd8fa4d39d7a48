//! A term as the kernels read it.

use bytemuck::{Pod, Zeroable};

use crate::blocks::rounding::Rounded;
use crate::format::{Coding, QUADS};
use crate::simd::{GROUP, Multiplier, Registers, vectorised};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Term {
    pub levels: [[u8; 4]; QUADS],
    pub step: f32,
    /// For each run, the sum to start from so that the zero code adds nothing.
    pub starts: [[u8; 4]; 2],
    /// The sum of each run's rounded values, negated, to multiply by a min.
    pub negated_sums: [f32; 2],
}

impl Term {
    /// Turns `[layer][term]` into `[term][layer]`.
    #[inline(never)]
    pub fn pack<M: Multiplier>(m: M, coding: Coding, rounded: &[Rounded], layers: usize) -> Vec<Term> {
        let (mut packed, count) = (vec![Term::zeroed(); rounded.len()], rounded.len() / layers);
        vectorised!(
            m,
            for (term, layers) in packed.chunks_exact_mut(layers).enumerate() {
                for (layer, packed) in layers.iter_mut().enumerate() {
                    *packed = Term::new(m, coding, &rounded[layer * count + term]);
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
            term.negated_sums[run] = -rounded.step * sum as f32;
        }
        term
    }
}
