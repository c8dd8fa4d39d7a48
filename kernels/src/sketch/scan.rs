//! From a sketch to a guess and an upper bound for each logit. `shaders/screen/scan.wgsl` is the twin.

use bytemuck::{Zeroable, must_cast};

use super::layout::{BAND, BIAS, COEFFICIENTS, DEVIATION, FIELDS, Line, NORM, SCALE, Shape, floats};
use super::probe::Probe;
use crate::finish::{FINISHING, Finish};
use crate::simd::{
    self, CACHE_LINE, Isa, LANES, LINE, Multiplier, Registers, Simd, keep_order, unroll, vectorised, with_multiplier,
};

/// The vectors in a line.
const PARTS: usize = BAND / LANES;
/// Bands from this many distant places are read in turn, as one core gets more bandwidth that way.
const STREAMS: usize = 2;
/// In bytes.
const PREFETCH_DISTANCE: usize = 4096;
/// The states of a batch that share each unpacking of codes. Three are enough to pay for that.
const TOGETHER: usize = 4;

/// A band's products of codes and levels.
type Sums = [simd::Line; BAND / LINE];

/// For one state, a guess and an upper bound for each logit of some bands.
pub type Bounds<'a> = [&'a mut [[f32; BAND]]; 2];

/// Some bands of a sketch.
pub struct Scan<'a> {
    /// These two are the head's. Its bias is in the lines.
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub shape: Shape,
    pub lines: &'a [Line],
    /// The same number for each band.
    pub learnt: &'a [Line],
    /// A word for each band. A band that it wholly forbids is not read, and its outputs are left as they are.
    pub mask: Option<&'a [u32]>,
}

impl Scan<'_> {
    /// Reads them once, for all the probes.
    pub fn run(&self, isa: Isa, probes: &[Probe], bounds: &mut [Bounds<'_>]) {
        // As many groups as 16-bit sums can hold: 43, 18 and 8 pairs of products.
        with_multiplier!(isa, m => match self.shape.bits {
            2 => self.streams::<_, 2, 4>(m, probes, bounds),
            3 => self.streams::<_, 3, 2>(m, probes, bounds),
            _ => self.streams::<_, 4, 1>(m, probes, bounds),
        })
    }

    fn streams<M: Multiplier, const BITS: usize, const RUN: usize>(
        &self,
        m: M,
        probes: &[Probe],
        bounds: &mut [Bounds<'_>],
    ) {
        let count = self.lines.len() / self.shape.lines();
        let (length, mut bands) = (count.div_ceil(STREAMS), Vec::with_capacity(STREAMS));
        for step in 0..length {
            bands.clear();
            bands.extend((step..count).step_by(length).filter(|&at| self.mask.is_none_or(|mask| mask[at] != 0)));
            for (probes, bounds) in probes.chunks(TOGETHER).zip(bounds.chunks_mut(TOGETHER)) {
                if const { !M::Simd::CRAMPED } && probes.len() >= TOGETHER - 1 {
                    self.pass::<M, BITS, RUN, TOGETHER>(m, &bands, probes, bounds);
                } else {
                    let each = probes.chunks(1).zip(bounds.chunks_mut(1));
                    each.for_each(|(probe, bounds)| self.pass::<M, BITS, RUN, 1>(m, &bands, probe, bounds));
                }
            }
        }
    }

    /// If there are fewer than `B` probes, the last stands in for the rest.
    fn pass<M: Multiplier, const BITS: usize, const RUN: usize, const B: usize>(
        &self,
        m: M,
        bands: &[usize],
        probes: &[Probe],
        bounds: &mut [Bounds<'_>],
    ) {
        let (lines, groups) = (self.shape.lines(), self.shape.groups());
        let levels: [_; B] = std::array::from_fn(|state| &probes[state.min(probes.len() - 1)].levels[..]);
        let mut sums = [[Sums::zeroed(); B]; STREAMS];
        vectorised!(m, {
            for first in (0..groups).step_by(RUN) {
                for (sums, band) in sums.iter_mut().zip(bands) {
                    let codes = &self.lines[band * lines + first * BITS..][..RUN.min(groups - first) * BITS];
                    multiply::<_, _, BITS, B>(m, codes.as_chunks().0, (levels, first), sums);
                }
            }
        });
        for (sums, &band) in sums.iter().zip(bands) {
            self.bound_band(m.simd(), band, (sums, probes), bounds);
        }
    }

    #[inline(never)]
    fn bound_band<S: Simd>(&self, s: S, band: usize, (sums, probes): (&[Sums], &[Probe]), bounds: &mut [Bounds<'_>]) {
        let lines = self.shape.lines();
        let pairs = self.learnt.len() / (self.lines.len() / lines);
        let side = &self.lines[band * lines..][self.shape.code_lines()..lines];
        let learnt = &self.learnt[band * pairs..][..pairs];
        vectorised!(s, {
            prefetch(s, side, PREFETCH_DISTANCE);
            prefetch(s, learnt, size_of_val(learnt));
            for ((sums, probe), [guesses, bounds]) in sums.iter().zip(probes).zip(bounds) {
                [guesses[band], bounds[band]] = self.bound(s, probe, sums, side, learnt);
            }
        });
    }

    /// A band's guesses and bounds.
    #[inline(always)]
    fn bound<S: Simd>(&self, s: S, probe: &Probe, sums: &Sums, side: &[Line], learnt: &[Line]) -> [[f32; BAND]; 2] {
        let Probe { step, centre, reach, slack, ref amounts, .. } = *probe;
        let (mut along, mut amounts) = ([s.splat(0.0); PARTS], amounts.as_chunks().0.iter());
        for lines in [&side[COEFFICIENTS..BIAS], learnt] {
            for (line, &[first, second]) in lines.iter().zip(&mut amounts) {
                for (along, words) in along.iter_mut().zip(line.as_chunks().0) {
                    let [even, odd] = s.load_i16_pairs(words);
                    *along = s.add(*along, s.mul_add(even, s.splat(first), s.mul(odd, s.splat(second))));
                }
            }
        }
        let (mut guesses, mut bounds, upward) =
            ([[0.0; LANES]; PARTS], [[0.0; LANES]; PARTS], 1f32.copysign(self.scale));
        for part in 0..PARTS {
            let scales = s.load_f32(&side[SCALE].as_chunks().0[part]);
            let deviations = s.load_f32(&side[DEVIATION].as_chunks().0[part]);
            let norms = s.load_f32(&side[NORM].as_chunks().0[part]);
            let products = s.sub(s.load(&sums[part / 2].halves()[part % 2]), s.splat(centre));
            let guess = s.mul_add(s.mul(scales, s.splat(step)), products, s.mul(norms, along[part]));
            let margin = s.mul_add(deviations, s.splat(reach), s.mul(norms, s.splat(slack)));
            (guesses[part], bounds[part]) = (s.lanes(guess), s.lanes(s.mul_add(margin, s.splat(upward), guess)));
        }
        let [mut guesses, mut bounds]: [[f32; BAND]; 2] = must_cast([guesses, bounds]);
        let bias = floats(&side[side.len() - 1]);
        let finish = Finish { scale: self.scale, bias: self.shape.has_bias.then_some(&bias), soft_cap: self.soft_cap };
        finish.apply(1.0, &mut guesses);
        finish.apply(1.0, &mut bounds);
        for (bound, deviation) in bounds.iter_mut().zip(floats(&side[DEVIATION])) {
            *bound = if deviation < 0.0 { f32::INFINITY } else { *bound * (1.0 + FINISHING.copysign(*bound)) };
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

/// Adds the products of some groups of a band's codes with each state's levels, from group `first` of those on.
#[inline(always)]
fn multiply<S: Simd, W: Registers<S>, const BITS: usize, const B: usize>(
    m: impl Multiplier<Simd = S, Registers = W>,
    groups: &[[Line; BITS]],
    (levels, first): ([&[[[u8; 4]; 8]]; B], usize),
    totals: &mut [Sums; B],
) {
    let (s, registers) = (m.simd(), BAND / W::LANES);
    let (zeros, words) = (W::splat_quad(s, [0; 4]), |part: usize| 4 * W::LANES * part..);
    // The registers of rows whose sums fit beside each other.
    let at_once = if B == 1 { registers } else { 2 };
    for first_part in (0..registers).step_by(at_once) {
        let mut sums = [[zeros; PARTS]; B];
        for (group, lines) in (first..).zip(groups) {
            prefetch(s, lines, PREFETCH_DISTANCE);
            let mut quads = [&[[0; 4]; 8]; B];
            for b in 0..B {
                quads[b] = &levels[b][group];
            }
            unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                let ((line, shift), mut codes) = (FIELDS[BITS - 2][quad], [zeros; PARTS]);
                for part in 0..at_once {
                    let bytes = W::of_bytes(s, &lines[line][words(first_part + part)]);
                    codes[part] = if BITS == 3 && quad >= 6 {
                        let third = W::of_bytes(s, &lines[BITS - 1][words(first_part + part)]);
                        W::or(s, W::move_bits(s, bytes, shift, 2, 0), W::move_bits(s, third, quad as u32, 1, 2))
                    } else {
                        W::move_bits(s, bytes, shift, BITS as u32, 0)
                    };
                }
                for b in 0..B {
                    let levels = (&quads[b].as_chunks().0[quad / 4], quad % 4);
                    for part in 0..at_once {
                        sums[b][part] = W::pin(s, m.dot(false, sums[b][part], codes[part], levels));
                    }
                }
                if B > 1 {
                    keep_order();
                }
            });
        }
        for (totals, sums) in totals.iter_mut().zip(sums) {
            for part in 0..at_once {
                let (line, within) = (&mut totals[(first_part + part) / W::PARTS], (first_part + part) % W::PARTS);
                W::store(s, line, within, W::add(s, W::load(s, line, within), m.total(false, sums[part])));
            }
        }
    }
}
