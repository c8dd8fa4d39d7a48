//! Arithmetic on single vectors. A list of directions is their values, one direction after another.

use std::ops::Range;

use crate::simd::{self, GROUP, Isa, LANES, Simd, vectorised, with_simd};

/// Norms within this range have squares and products that are normal floats.
pub const NORMS: Range<f32> = 1e-15..1e15;
/// Covers the f32 rounding of a product of two vectors, as a share of the product of their norms.
pub const ROUNDING: f32 = 1e-5;

pub fn dot(isa: Isa, a: &[f32], b: &[f32]) -> f32 {
    let (a, a_rest) = a.as_chunks::<GROUP>();
    let (b, b_rest) = b.as_chunks::<GROUP>();
    with_simd!(isa, s => vectorised!(s, {
        let mut sums = [s.splat(0.0); GROUP / LANES];
        for (a, b) in a.iter().zip(b) {
            for ((sum, a), b) in sums.iter_mut().zip(a.as_chunks().0).zip(b.as_chunks().0) {
                *sum = s.mul_add(s.load(a), s.load(b), *sum);
            }
        }
        s.sum(s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3])))
            + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
    }))
}

pub fn length(isa: Isa, vector: &[f32]) -> f32 {
    dot(isa, vector, vector).sqrt()
}

/// The largest magnitude, or a NaN if there is one.
pub fn largest(isa: Isa, values: &[f32]) -> f32 {
    with_simd!(isa, s => vectorised!(s, simd::largest(values)))
}

pub fn add_times(isa: Isa, vector: &mut [f32], other: &[f32], factor: f32) {
    let pairs = vector.iter_mut().zip(other);
    with_simd!(isa, s => vectorised!(s, pairs.for_each(|(value, other)| *value += other * factor)));
}

/// Takes the directions out of a vector, and gives how much of each it had.
pub fn take_out(isa: Isa, vector: &mut [f32], directions: &[f32]) -> Vec<f32> {
    let directions = directions.chunks_exact(vector.len());
    let take = |direction: &[f32]| {
        let amount = dot(isa, vector, direction);
        add_times(isa, vector, direction, -amount);
        amount
    };
    directions.map(take).collect()
}
