//! The leading directions of a sample of vectors. A list of directions is their values, one direction after another.

use crate::sample::Noise;
use crate::simd::{GROUP, LANES, Simd, vectorised};

/// What is left of a vector below this share of its length is rounding error.
const NEGLIGIBLE: f32 = 1e-4;

pub(super) fn dot<S: Simd>(s: S, a: &[f32], b: &[f32]) -> f32 {
    vectorised!(s, {
        let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<GROUP>(), b.as_chunks::<GROUP>());
        let mut sums = [s.splat(0.0); GROUP / LANES];
        for (a, b) in a.iter().zip(b) {
            for ((sum, a), b) in sums.iter_mut().zip(a.as_chunks().0).zip(b.as_chunks().0) {
                *sum = s.mul_add(s.load(a), s.load(b), *sum);
            }
        }
        s.sum(s.add(s.add(sums[0], sums[1]), s.add(sums[2], sums[3])))
            + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f32>()
    })
}

pub(crate) fn length<S: Simd>(s: S, vector: &[f32]) -> f32 {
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

/// A power iteration for the orthonormal directions along which some samples lie most. Each sample counts alike, however
/// long it is. All are orthogonal to the `fixed` directions, which are the same in every call.
#[derive(Default)]
pub(super) struct Leading {
    samples: Vec<Vec<f32>>,
    /// They are random until the first step.
    pub directions: Vec<f32>,
}

impl Leading {
    pub fn new(count: usize, width: usize) -> Self {
        let noise = Noise::new(0, 0);
        let directions = (0..count * width).map(|at| noise.bits(at as u32) as i32 as f32 / 2e9).collect();
        Leading { samples: Vec::new(), directions }
    }

    pub fn add<S: Simd>(&mut self, s: S, sample: Vec<f32>, fixed: &[f32]) {
        self.samples.extend(orthonormal(s, sample, &[fixed]));
    }

    /// Leaves no more directions than the samples span.
    pub fn step<S: Simd>(&mut self, s: S, fixed: &[f32]) {
        let earlier = std::mem::take(&mut self.directions);
        let Some(width) = self.samples.first().map(Vec::len) else { return };
        let mut images = vec![vec![0.0; width]; (earlier.len() / width).min(self.samples.len())];
        for sample in &self.samples {
            for (image, direction) in images.iter_mut().zip(earlier.chunks_exact(width)) {
                add_times(s, image, sample, dot(s, sample, direction));
            }
        }
        for image in images {
            self.directions.extend(orthonormal(s, image, &[fixed, &self.directions]).unwrap_or_default());
        }
    }
}
