//! The leading directions of a sample of vectors. A list of directions is their values, one direction after another.

use kernels::Isa;
use kernels::select::Noise;
use kernels::sketch::{Basis, Shape, TABLE_DIRECTIONS};
use kernels::vectors::{NORMS, add_times, dot, length, take_out};

use crate::table::{Head, Table};

/// The most rows, and the most weights, that a table's directions are found from.
const SAMPLED_ROWS: usize = 512;
const SAMPLED_WEIGHTS: usize = 1 << 20;
/// Rough directions do nearly as well as exact ones.
const ITERATIONS: usize = 6;
/// What is left of a vector below this share of its length is rounding error.
const NEGLIGIBLE: f32 = 1e-4;

/// The rows of a table that its directions are found from.
pub(crate) fn sampled_rows(table: &Table) -> impl Iterator<Item = usize> + use<> {
    (0..table.rows()).step_by(table.rows().div_ceil(SAMPLED_ROWS.min(SAMPLED_WEIGHTS / table.width())))
}

/// The basis of a head's sketch. `table` is the head's, or just its [`sampled_rows`].
pub(crate) fn basis_of(isa: Isa, head: &Head, table: &Table, bits: usize) -> Basis {
    let rows = table.view(0..table.rows());
    let mut leading = Leading::new(TABLE_DIRECTIONS, table.width());
    for row in sampled_rows(table) {
        let mut weights = vec![0.0; table.width()];
        rows.read(isa, row, &mut weights);
        leading.add(isa, weights, &[]);
    }
    (0..ITERATIONS).for_each(|_| leading.step(isa, &[]));
    Basis::new(Shape { bits, width: table.width(), has_bias: head.bias().is_some() }, leading.directions)
}

/// Makes a vector a unit that is orthogonal to some lists of directions, unless next to nothing is left of it.
fn orthonormal(isa: Isa, mut vector: Vec<f32>, others: &[&[f32]]) -> Option<Vec<f32>> {
    let before = length(isa, &vector);
    // The second time takes out the rounding errors of the first.
    for directions in others.iter().chain(others) {
        take_out(isa, &mut vector, directions);
    }
    let after = length(isa, &vector);
    vector.iter_mut().for_each(|value| *value /= after);
    (NORMS.contains(&before) && after > NEGLIGIBLE * before).then_some(vector)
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

    pub fn add(&mut self, isa: Isa, sample: Vec<f32>, fixed: &[f32]) {
        self.samples.extend(orthonormal(isa, sample, &[fixed]));
    }

    /// Leaves no more directions than the samples span.
    pub fn step(&mut self, isa: Isa, fixed: &[f32]) {
        let earlier = std::mem::take(&mut self.directions);
        let Some(width) = self.samples.first().map(Vec::len) else { return };
        let mut images = vec![vec![0.0; width]; (earlier.len() / width).min(self.samples.len())];
        for sample in &self.samples {
            for (image, direction) in images.iter_mut().zip(earlier.chunks_exact(width)) {
                add_times(isa, image, sample, dot(isa, sample, direction));
            }
        }
        for image in images {
            self.directions.extend(orthonormal(isa, image, &[fixed, &self.directions]).unwrap_or_default());
        }
    }
}
