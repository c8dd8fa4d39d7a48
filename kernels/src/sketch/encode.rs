//! From rows to the lines of a sketch. Eight rows are worked on at once, one in each lane.

use std::array::from_fn;

use bytemuck::must_cast;

use super::layout::{
    BAND, BIAS, CLIP, COEFFICIENTS, DEVIATION, FIELDS, LARGEST_LEVEL, Line, NORM, SCALE, Shape, TABLE_DIRECTIONS, UNITS,
};
use super::rotation::Rotation;
use crate::blocks::rounding::Rounded;
use crate::rows::Rows;
use crate::simd::{GROUP, Isa, LANES, Lanes, SHIFT, Simd, vectorised, with_simd};
use crate::vectors::{NORMS, length};

/// For 2, 3 and 4 bits, the step that quantises a standard Gaussian best (Max, 1960).
const STEPS: [f32; 3] = [0.9957, 0.586, 0.3352];
/// The columns of eight rows that are decoded and turned at once. They stay in the L1 cache.
const TURNED: usize = 256;
/// A rest whose squares sum to less is dropped. The least deviation covers it.
const LEAST_SQUARES: f32 = 1e-36;

/// What all the rows of a sketch share.
pub struct Basis {
    pub shape: Shape,
    /// [`TABLE_DIRECTIONS`] of them, with zeros for those that the table lacks.
    pub directions: Vec<f32>,
    pub rotation: Rotation,
}

impl Basis {
    /// `directions` are the table's leading ones, orthonormal, up to [`TABLE_DIRECTIONS`].
    pub fn new(shape: Shape, mut directions: Vec<f32>) -> Self {
        directions.resize(TABLE_DIRECTIONS * shape.width, 0.0);
        Basis { shape, directions, rotation: Rotation::new(shape.groups() * GROUP) }
    }

    /// Fills whole bands from a head's rows and bias, starting at band `first`. Rows past the last are zeros.
    pub fn encode(&self, isa: Isa, rows: &Rows<'_>, bias: Option<&[f32]>, first: usize, lines: &mut [Line]) {
        with_simd!(isa, s => self.encode_with(s, rows, bias, first, lines));
    }

    fn encode_with<S: Simd>(&self, s: S, rows: &Rows<'_>, bias: Option<&[f32]>, first: usize, lines: &mut [Line]) {
        let shape = self.shape;
        let mut weights = vec![0.0; LANES * TURNED];
        let mut columns = vec![Lanes([0.0; LANES]); shape.groups() * GROUP];
        for (start, band) in (first * BAND..).step_by(BAND).zip(lines.chunks_exact_mut(shape.lines())) {
            for part in 0..BAND / LANES {
                transpose(s, rows, start + part * LANES, &mut weights, &mut columns);
                let put = |line: usize, words: [u32; LANES]| {
                    band[line].as_chunks_mut().0[part] = must_cast::<_, [u8; 32]>(words)
                };
                vectorised!(s, self.encode_lanes(s, &mut columns, put));
            }
            if let Some(bias) = bias {
                let bias: [f32; BAND] = from_fn(|row| bias.get(start + row).copied().unwrap_or(0.0));
                band[shape.code_lines() + BIAS] = must_cast(bias);
            }
        }
    }

    #[inline(always)]
    fn encode_lanes<S: Simd>(&self, s: S, columns: &mut [Lanes], mut put: impl FnMut(usize, [u32; LANES])) {
        let (shape, side) = (self.shape, self.shape.code_lines());
        let norms = s.lanes(squares(s, columns)).map(f32::sqrt);
        let amounts = self.take_out_directions(s, columns);
        self.rotation.apply(s, columns);
        let rests = s.lanes(squares(s, columns));
        let [with_row, with_itself] = quantise(s, shape, columns, rests, &mut put);

        let (mut scales, mut deviations, stored_norms) = ([0.0; LANES], [-1.0; LANES], norms.map(stored_norm));
        for lane in (0..LANES).filter(|&lane| norms[lane] < NORMS.end) {
            // This scale leaves an error that is orthogonal to the row, which is what makes it unbiased.
            scales[lane] = if rests[lane] > LEAST_SQUARES { rests[lane] / with_row[lane] } else { 0.0 };
            let decoded = scales[lane] * (scales[lane] * with_itself[lane]);
            let of_codes = (decoded - rests[lane]).max(0.0) * columns.len() as f32 / (columns.len() - 1) as f32;
            // A state's levels are rounded at random, each within a range of one step.
            let of_levels = decoded * (CLIP / LARGEST_LEVEL / 2.0).powi(2);
            deviations[lane] = (of_codes + of_levels).sqrt().max(NORMS.start);
        }
        for (line, values) in [(SCALE, scales), (DEVIATION, deviations), (NORM, stored_norms)] {
            put(side + line, must_cast(values));
        }
        for (line, [first, second]) in amounts.as_chunks().0.iter().enumerate() {
            put(side + COEFFICIENTS + line, from_fn(|lane| pair([first[lane], second[lane]], stored_norms[lane])));
        }
    }

    #[inline(always)]
    fn take_out_directions<S: Simd>(&self, s: S, columns: &mut [Lanes]) -> [[f32; LANES]; TABLE_DIRECTIONS] {
        let width = self.shape.width;
        let directions: [_; TABLE_DIRECTIONS] = from_fn(|index| &self.directions[index * width..][..width]);
        let mut amounts = [s.splat(0.0); TABLE_DIRECTIONS];
        for (at, column) in columns[..width].iter().enumerate() {
            for (amount, direction) in amounts.iter_mut().zip(directions) {
                *amount = s.mul_add(s.load(&column.0), s.splat(direction[at]), *amount);
            }
        }
        for (at, column) in columns[..width].iter_mut().enumerate() {
            let mut rest = s.load(&column.0);
            for (amount, direction) in amounts.iter().zip(directions) {
                rest = s.mul_add(*amount, s.splat(-direction[at]), rest);
            }
            column.0 = s.lanes(rest);
        }
        must_cast([s.lanes(amounts[0]), s.lanes(amounts[1]), s.lanes(amounts[2]), s.lanes(amounts[3])])
    }
}

/// Puts eight rows along the lanes, padded with zeros.
fn transpose<S: Simd>(s: S, rows: &Rows<'_>, first: usize, weights: &mut [f32], columns: &mut [Lanes]) {
    for (start, columns) in (0..).step_by(TURNED).zip(columns.chunks_mut(TURNED)) {
        for (row, weights) in (first..).zip(weights.chunks_exact_mut(TURNED)) {
            let len = if row < rows.layout.rows { TURNED.min(rows.layout.width - start) } else { 0 };
            if len > 0 {
                rows.read_from(s, row, start, &mut weights[..len]);
            }
            weights[len..].fill(0.0);
        }
        vectorised!(s, {
            for (at, columns) in columns.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
                let mut vectors = [s.splat(0.0); LANES];
                for (vector, weights) in vectors.iter_mut().zip(weights.as_chunks::<TURNED>().0) {
                    *vector = s.load(&weights.as_chunks().0[at]);
                }
                for (column, vector) in columns.iter_mut().zip(s.transpose(vectors)) {
                    column.0 = s.lanes(vector);
                }
            }
        });
    }
}

#[inline(always)]
fn squares<S: Simd>(s: S, columns: &[Lanes]) -> S::Floats {
    let mut total = s.splat(0.0);
    for group in columns.as_chunks::<GROUP>().0 {
        let mut sums = s.splat(0.0);
        for column in group {
            sums = s.mul_add(s.load(&column.0), s.load(&column.0), sums);
        }
        total = s.add(total, sums);
    }
    total
}

/// Writes the codes. Gives the product of each row's centred codes with the row, and with themselves.
#[inline(always)]
fn quantise<S: Simd>(
    s: S,
    shape: Shape,
    columns: &[Lanes],
    squares: [f32; LANES],
    put: &mut impl FnMut(usize, [u32; LANES]),
) -> [[f32; LANES]; 2] {
    let (middle, step) = (shape.middle(), STEPS[shape.bits - 2] / (columns.len() as f32).sqrt());
    let per_step = squares.map(|squares| 1.0 / (step * squares.max(LEAST_SQUARES).sqrt()));
    let mut totals = [s.splat(0.0); 2];
    for (group, columns) in columns.as_chunks::<GROUP>().0.iter().enumerate() {
        let (mut words, mut sums) = ([[0; LANES]; 4], [s.splat(0.0); 2]);
        for (quad, (columns, (line, shift))) in
            columns.as_chunks::<4>().0.iter().zip(FIELDS[shape.bits - 2]).enumerate()
        {
            let mut codes = [0; LANES];
            for (byte, column) in columns.iter().enumerate() {
                let mut centred = [0.0; LANES];
                for lane in 0..LANES {
                    // In this order, NaN becomes a code too.
                    let position = column.0[lane] * per_step[lane] + middle;
                    let position = if position > 0.0 { position } else { 0.0 };
                    let shifted = if position < 2.0 * middle { position } else { 2.0 * middle } + SHIFT;
                    codes[lane] |= (shifted.to_bits() & 0xF) << (8 * byte);
                    centred[lane] = shifted - SHIFT - middle;
                }
                sums[0] = s.mul_add(s.load(&centred), s.load(&column.0), sums[0]);
                sums[1] = s.mul_add(s.load(&centred), s.load(&centred), sums[1]);
            }
            for lane in 0..LANES {
                if shape.bits == 3 && quad >= 6 {
                    words[2][lane] |= (codes[lane] & 0x0404_0404) << (quad - 2);
                    codes[lane] &= 0x0303_0303;
                }
                words[line][lane] |= codes[lane] << shift;
            }
        }
        (0..shape.bits).for_each(|line| put(group * shape.bits + line, words[line]));
        totals = [s.add(totals[0], sums[0]), s.add(totals[1], sums[1])];
    }
    [s.lanes(totals[0]), s.lanes(totals[1])]
}

/// The unit of a row's coefficients. A row whose norm is NaN or too large has no bound, so any will do.
#[inline(always)]
fn stored_norm(norm: f32) -> f32 {
    if NORMS.contains(&norm) { norm } else { NORMS.start }
}

/// A row's products with two directions, as a word. `shaders/screen/coefficients.wgsl` is the twin.
#[inline(always)]
fn pair(products: [f32; 2], norm: f32) -> u32 {
    must_cast(products.map(|product| ((product / norm).clamp(-1.0, 1.0) * UNITS + SHIFT).to_bits() as u16))
}

/// The line of a band's products with one direction or two.
pub fn coefficient_line(products: &[&[f32]], norms: &[f32]) -> Line {
    let product = |which: usize, row: usize| products.get(which).and_then(|each| each.get(row)).copied().unwrap_or(0.0);
    let norm = |row: usize| stored_norm(norms.get(row).copied().unwrap_or(0.0));
    must_cast::<[u32; BAND], _>(from_fn(|row| pair([product(0, row), product(1, row)], norm(row))))
}

/// Moves a unit vector a little, to where the kernels that round states leave it alone. It stays a unit.
pub fn snap_to_levels(isa: Isa, direction: &mut [f32]) {
    for values in direction.as_chunks_mut().0 {
        let Rounded { levels, step, .. } = with_simd!(isa, s => Rounded::new(s, values));
        *values = levels.map(|level| f32::from(level) * step);
    }
    let norm = length(isa, direction);
    direction.iter_mut().for_each(|value| *value /= norm);
}
