//! From a sketch to a guess and an upper bound for each logit. `shaders/screen/scan.wgsl` is the twin.

use bytemuck::must_cast;

use super::dot::CACHE_LINE;
use super::finish::finish;
use crate::screen::{BIAS, BLOCK, COEFFICIENTS, DEVIATION, FIELDS, Line, NORM, Probe, SCALE, Shape, floats};
use crate::simd::{GROUP, LANES, Simd, unroll, vectorised};
use crate::table::Head;

/// The vectors in a line.
const PARTS: usize = BLOCK / LANES;
/// Blocks from this many distant places are read in turn, as one core gets more bandwidth that way.
const STREAMS: usize = 2;
/// In bytes.
const PREFETCH_DISTANCE: usize = 2048;
/// Covers the rounding of the bias and the soft-cap, as a share of a logit.
const ROUNDING: f32 = 2e-6;

/// Some blocks of a sketch, and a state to scan them with.
pub(super) struct Scan<'a> {
    pub head: &'a Head,
    pub shape: Shape,
    pub lines: &'a [Line],
    /// The same number for each block.
    pub learnt: &'a [Line],
    /// A word for each block. A block that it wholly forbids is not read, and its outputs are left as they are.
    pub mask: Option<&'a [u32]>,
    pub probe: &'a Probe,
}

impl Scan<'_> {
    pub fn run<S: Simd>(&self, s: S, guesses: &mut [[f32; BLOCK]], bounds: &mut [[f32; BLOCK]]) {
        // As many groups as 16-bit sums can hold: 43, 18 and 8 pairs of products.
        match self.shape.bits {
            2 => self.streams::<S, 2, 4>(s, guesses, bounds),
            3 => self.streams::<S, 3, 2>(s, guesses, bounds),
            _ => self.streams::<S, 4, 1>(s, guesses, bounds),
        }
    }

    fn streams<S: Simd, const BITS: usize, const RUN: usize>(
        &self,
        s: S,
        guesses: &mut [[f32; BLOCK]],
        bounds: &mut [[f32; BLOCK]],
    ) {
        let (lines, length) = (self.shape.lines(), guesses.len().div_ceil(STREAMS));
        let pairs = self.learnt.len() / guesses.len();
        let mut blocks = Vec::with_capacity(STREAMS);
        for step in 0..length {
            blocks.clear();
            blocks
                .extend((step..guesses.len()).step_by(length).filter(|&at| self.mask.is_none_or(|mask| mask[at] != 0)));
            vectorised!(s, {
                let mut sums = [[[0.0; LANES]; PARTS]; STREAMS];
                for (run, levels) in self.probe.levels.chunks(RUN).enumerate() {
                    for (sums, block) in sums.iter_mut().zip(&blocks) {
                        let codes = &self.lines[block * lines + run * RUN * BITS..][..levels.len() * BITS];
                        multiply::<S, BITS>(s, codes.as_chunks().0, levels, sums);
                    }
                }
                for (sums, &block) in sums.iter().zip(&blocks) {
                    let side = &self.lines[block * lines..][self.shape.code_lines()..lines];
                    let learnt = &self.learnt[block * pairs..][..pairs];
                    prefetch(s, side, PREFETCH_DISTANCE);
                    prefetch(s, learnt, size_of_val(learnt));
                    [guesses[block], bounds[block]] = self.bound(must_cast(*sums), side, learnt);
                }
            });
        }
    }

    /// A block's guesses and bounds.
    #[inline(always)]
    fn bound(&self, sums: [f32; BLOCK], side: &[Line], learnt: &[Line]) -> [[f32; BLOCK]; 2] {
        let Probe { step, centre, reach, slack, ref amounts, .. } = *self.probe;
        let mut along = [0.0; BLOCK];
        for (line, [first, second]) in side[COEFFICIENTS..BIAS].iter().chain(learnt).zip(amounts.as_chunks().0) {
            for (along, word) in along.iter_mut().zip(must_cast::<_, [i32; BLOCK]>(*line)) {
                *along += (word << 16 >> 16) as f32 * first + (word >> 16) as f32 * second;
            }
        }
        let (scales, deviations, norms) = (floats(&side[SCALE]), floats(&side[DEVIATION]), floats(&side[NORM]));
        let (mut guesses, mut bounds, upward) = ([0.0; BLOCK], [0.0; BLOCK], 1f32.copysign(self.head.scale()));
        for row in 0..BLOCK {
            guesses[row] = scales[row] * step * (sums[row] - centre) + norms[row] * along[row];
            bounds[row] = guesses[row] + upward * (deviations[row] * reach + norms[row] * slack);
        }
        let bias = floats(&side[side.len() - 1]);
        finish(self.head, self.shape.has_bias.then_some(&bias), 1.0, &mut guesses);
        finish(self.head, self.shape.has_bias.then_some(&bias), 1.0, &mut bounds);
        for (bound, deviation) in bounds.iter_mut().zip(deviations) {
            *bound = if deviation < 0.0 { f32::INFINITY } else { *bound * (1.0 + ROUNDING.copysign(*bound)) };
        }
        [guesses, bounds]
    }
}

#[inline(always)]
fn prefetch<S: Simd>(s: S, lines: &[Line], distance: usize) {
    for line in lines {
        s.prefetch(line.as_ptr().wrapping_add(distance));
        s.prefetch(line.as_ptr().wrapping_add(distance + CACHE_LINE));
    }
}

/// Adds the products of some groups of a block's codes with their levels.
#[inline(always)]
fn multiply<S: Simd, const BITS: usize>(
    s: S,
    groups: &[[Line; BITS]],
    levels: &[[[u8; 4]; 8]],
    totals: &mut [[f32; LANES]; PARTS],
) {
    let mut sums = [s.load_bytes(&[0; GROUP]); PARTS];
    for (lines, levels) in groups.iter().zip(levels) {
        prefetch(s, lines, PREFETCH_DISTANCE);
        unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
            let ((line, shift), levels) = (FIELDS[BITS - 2][quad], s.splat_quad(levels[quad]));
            for part in 0..PARTS {
                let bytes = s.load_bytes(&lines[line].as_chunks().0[part]);
                let codes = if BITS == 3 && quad >= 6 {
                    let third = s.load_bytes(&lines[BITS - 1].as_chunks().0[part]);
                    s.or(s.move_bits(bytes, shift, 2, 0), s.move_bits(third, quad as u32, 1, 2))
                } else {
                    s.move_bits(bytes, shift, BITS as u32, 0)
                };
                sums[part] = s.pin(s.byte_dot(false, sums[part], codes, levels));
            }
        });
    }
    for part in 0..PARTS {
        totals[part] = s.lanes(s.add(s.load(&totals[part]), s.byte_total(false, sums[part])));
    }
}
