//! What the backward pass of a gather and an optimiser's step are given, on every device.

use super::Grid;

/// The gradients of some tokens' vectors, and the rows that each goes to.
#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub gradients: &'a [f32],
    pub grid: Grid,
    /// For each row of each token, the sum that it belongs to, or [`SKIPPED`](super::SKIPPED).
    pub slots: &'a [u32],
    pub ways: usize,
    /// If a token is the product of two rows, those rows, token by token. Each one's gradient is times the other.
    pub factors: Option<&'a [f32]>,
}

impl Terms<'_> {
    /// Those of some of its tokens.
    pub fn part(self, tokens: std::ops::Range<usize>) -> Self {
        let (entries, width) = (tokens.start * self.ways..tokens.end * self.ways, self.grid.width);
        let factors = self.factors.map(|rows| &rows[entries.start * width..entries.end * width]);
        Terms { grid: self.grid.part(tokens), slots: &self.slots[entries], factors, ..self }
    }
}

/// One step's numbers.
#[derive(Clone, Copy)]
pub(crate) struct Step {
    /// The learning rate, and for Adam with its corrections for bias.
    pub size: f32,
    /// For Adam, one less each beta, and epsilon.
    pub adam: Option<[f32; 3]>,
}
