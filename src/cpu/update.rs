//! An optimiser's step on some rows. `shaders/train/sgd.wgsl` and `adam.wgsl` are the twins.

use super::Cpu;
use super::gather::TASK_WEIGHTS;
use crate::lookup::Step;
use crate::simd::{Simd, vectorised, with_simd};
use crate::threads::{Grain, take};

impl Cpu {
    /// Each of `rows` is its weights and, for Adam, its two moments one after the other.
    pub fn update(&self, step: Step, mut rows: &mut [[&mut [f32]; 2]], gradients: &[f32], width: usize) {
        let (count, least) = (rows.len(), TASK_WEIGHTS.div_ceil(width));
        self.threads.share(
            count,
            Grain { least, most: 16 * least },
            |len| take(&mut rows, len),
            |range, rows| {
                for ([weights, moments], gradient) in
                    rows.iter_mut().zip(gradients[range.start * width..].chunks_exact(width))
                {
                    with_simd!(self.isa, s => vectorised!(s, step.apply(weights, moments, gradient)));
                }
            },
        );
    }
}

impl Step {
    #[inline(always)]
    fn apply(self, weights: &mut [f32], moments: &mut [f32], gradient: &[f32]) {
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
