//! The leading directions of a sample of vectors. A list of directions is their values, one direction after another.

use crate::sample::Noise;
use crate::simd::{LANES, Simd, vectorised};

/// Rough directions do nearly as well as exact ones.
const ITERATIONS: usize = 6;
/// What is left of a vector below this share of its length is rounding error.
const NEGLIGIBLE: f32 = 1e-4;

pub(super) fn dot<S: Simd>(s: S, a: &[f32], b: &[f32]) -> f32 {
    vectorised!(s, {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
        let mut sums = s.splat(0.0);
        for (a, b) in a.iter().zip(b) {
            sums = s.mul_add(s.load(a), s.load(b), sums);
        }
        s.sum(sums) + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
    })
}

pub(super) fn length<S: Simd>(s: S, vector: &[f32]) -> f32 {
    dot(s, vector, vector).sqrt()
}

fn add_times<S: Simd>(s: S, vector: &mut [f32], other: &[f32], factor: f32) {
    vectorised!(s, vector.iter_mut().zip(other).for_each(|(value, other)| *value += other * factor));
}

/// Takes the directions out of a vector, and gives how much of each it had.
pub(super) fn take_out<S: Simd>(s: S, vector: &mut [f32], directions: &[f32]) -> Vec<f32> {
    let directions = directions.chunks_exact(vector.len());
    let take = |direction: &[f32]| {
        let amount = dot(s, vector, direction);
        add_times(s, vector, direction, -amount);
        amount
    };
    directions.map(take).collect()
}

/// Makes a vector a unit that is orthogonal to some lists of directions, unless next to nothing is left of it.
fn orthonormal<S: Simd>(s: S, mut vector: Vec<f32>, others: &[&[f32]]) -> Option<Vec<f32>> {
    let before = length(s, &vector);
    // The second time takes out the rounding errors of the first.
    for directions in others.iter().chain(others) {
        take_out(s, &mut vector, directions);
    }
    let after = length(s, &vector);
    vector.iter_mut().for_each(|value| *value /= after);
    (super::NORMS.contains(&before) && after > NEGLIGIBLE * before).then_some(vector)
}

/// Up to `count` orthonormal directions, orthogonal to `fixed`, along which the samples lie most. Each sample counts
/// alike, however long it is.
pub(super) fn leading<S: Simd>(s: S, samples: impl Iterator<Item = Vec<f32>>, fixed: &[f32], count: usize) -> Vec<f32> {
    let samples: Vec<_> = samples.filter_map(|sample| orthonormal(s, sample, &[fixed])).collect();
    let Some(width) = samples.first().map(Vec::len) else { return Vec::new() };
    let noise = Noise::new(0, 0);
    let mut directions = Vec::from_iter((0..count * width).map(|at| noise.bits(at as u32) as i32 as f32 / 2e9));
    for _ in 0..ITERATIONS {
        for direction in std::mem::take(&mut directions).chunks_exact(width) {
            let mut image = vec![0.0; width];
            samples.iter().for_each(|sample| add_times(s, &mut image, sample, dot(s, sample, direction)));
            directions.extend(orthonormal(s, image, &[fixed, &directions]).unwrap_or_default());
        }
    }
    directions
}
