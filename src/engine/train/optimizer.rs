//! An optimiser's settings.

use crate::error::{Result, ensure};
use crate::lookup::Step;

/// How [`TrainableTable::step`](crate::TrainableTable::step) moves rows. It holds no state, so a schedule can make a new
/// one for each step.
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct Optimizer {
    rate: f64,
    is_adam: bool,
    betas: [f64; 2],
    epsilon: f64,
}

impl Optimizer {
    /// Takes the learning rate times the gradient off each row, as PyTorch's `SGD` does with no momentum.
    pub fn sgd(learning_rate: f64) -> Self {
        Optimizer { is_adam: false, ..Optimizer::adam(learning_rate) }
    }

    /// PyTorch's `SparseAdam`: a row's moments move only when it has a gradient, and the correction for bias counts
    /// all the table's Adam steps.
    pub fn adam(learning_rate: f64) -> Self {
        Optimizer { rate: learning_rate, is_adam: true, betas: [0.9, 0.999], epsilon: 1e-8 }
    }

    /// Sets how slowly Adam's two moments move. The defaults are 0.9 and 0.999.
    pub fn betas(self, first: f64, second: f64) -> Self {
        Optimizer { betas: [first, second], ..self }
    }

    /// Sets what Adam adds to the root of the second moment. The default is 1e-8.
    pub fn epsilon(self, epsilon: f64) -> Self {
        Optimizer { epsilon, ..self }
    }

    /// The step that follows this many of Adam's.
    pub(super) fn step(self, adam_steps: u64) -> Result<Step> {
        let Optimizer { rate, betas: [first, second], epsilon, .. } = self;
        let are_shares = self.betas.iter().all(|beta| (0.0..1.0).contains(beta));
        ensure!(are_shares, Input, "the betas are {first} and {second}; each must be from 0 to below 1");
        ensure!(
            (epsilon as f32).is_normal() && epsilon > 0.0,
            Input,
            "epsilon is {epsilon}; it must be finite and above zero"
        );
        let lacking = |beta: f64| 1.0 - beta.powf(adam_steps as f64 + 1.0);
        let size = if self.is_adam { rate * lacking(second).sqrt() / lacking(first) } else { rate } as f32;
        ensure!(
            size.is_finite() && rate >= 0.0,
            Input,
            "the learning rate is {rate}; it must be finite and not negative"
        );
        Ok(Step { size, adam: self.is_adam.then(|| [1.0 - first, 1.0 - second, epsilon].map(|value| value as f32)) })
    }
}
