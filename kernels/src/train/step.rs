//! An optimiser's step on some rows. `shaders/train/sgd.wgsl` and `adam.wgsl` are the twins.

use crate::simd::{Isa, Simd, vectorised, with_simd};

/// One step's numbers.
#[derive(Clone, Copy)]
pub struct Step {
    /// The learning rate, and for Adam with its corrections for bias.
    pub size: f32,
    /// For Adam, one less each beta, and epsilon.
    pub adam: Option<[f32; 3]>,
}

impl Step {
    /// Moves one row. For Adam, `moments` are its two, one after the other.
    pub fn apply(self, isa: Isa, weights: &mut [f32], moments: &mut [f32], gradient: &[f32]) {
        with_simd!(isa, s => vectorised!(s, self.update(weights, moments, gradient)));
    }

    #[inline(always)]
    fn update(self, weights: &mut [f32], moments: &mut [f32], gradient: &[f32]) {
        let pairs = weights.iter_mut().zip(gradient);
        let Some([mean_share, square_share, epsilon]) = self.adam else {
            return pairs.for_each(|(weight, gradient)| *weight -= self.size * gradient);
        };
        let (means, squares) = moments.split_at_mut(gradient.len());
        for ((weight, gradient), (mean, square)) in pairs.zip(means.iter_mut().zip(squares)) {
            *mean += (gradient - *mean) * mean_share;
            *square += (gradient * gradient - *square) * square_share;
            *weight -= self.size * (*mean / (square.sqrt() + epsilon));
        }
    }
}
