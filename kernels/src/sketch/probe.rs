//! A hidden state, made ready to scan a sketch with. `shaders/screen/probe.wgsl` is the twin.

use std::array::from_fn;

use super::encode::Basis;
use super::layout::{CLIP, DEVIATIONS, DIRECTIONS, LARGEST_LEVEL, UNITS};
use crate::simd::{GROUP, Isa, LANES, Lanes, Simd, largest, vectorised, with_simd};
use crate::vectors::{NORMS, ROUNDING, length, take_out};

/// The least step, as a share of the state's norm, for a state that lies wholly along the directions.
const LEAST_STEP: f32 = 1e-10;

/// With a row's lines, its product with the state is about
/// `scale * step * (codes . levels - centre) + norm * (coefficients . amounts)`, and at most
/// `deviation * reach + norm * slack` away.
pub struct Probe {
    /// What the directions leave of the state, rotated, as signed bytes.
    pub levels: Vec<[[u8; 4]; 8]>,
    pub step: f32,
    pub centre: f32,
    pub amounts: [f32; DIRECTIONS],
    pub reach: f32,
    pub slack: f32,
}

impl Basis {
    /// `None` for a state that is too small or too large to bound. The `learnt` directions are units, but need not be quite
    /// orthogonal, and a row's coefficients along them are off by at most `error` times its norm.
    pub fn probe(&self, isa: Isa, learnt: &[f32], error: f32, state: &[f32]) -> Option<Probe> {
        let norm = Some(length(isa, state)).filter(|norm| NORMS.contains(norm))?;
        let mut rest = state.to_vec();
        // The codes know nothing of the table's directions, so those must be taken out last.
        let along_learnt = take_out(isa, &mut rest, learnt);
        let amounts = [&take_out(isa, &mut rest, &self.directions)[..], &along_learnt].concat();
        let sum_of = |amounts: &[f32]| amounts.iter().map(|amount| amount.abs()).sum::<f32>();

        let mut columns = vec![Lanes([0.0; LANES]); self.shape.groups() * GROUP];
        columns.iter_mut().zip(&rest).for_each(|(column, &value)| column.0[0] = value);
        with_simd!(isa, s => vectorised!(s, self.rotation.apply(s, &mut columns)));
        let rotated: Vec<_> = columns.iter().map(|column| column.0[0]).collect();

        let typical = length(isa, &rotated) / (rotated.len() as f32).sqrt();
        let step = ((CLIP * typical).max(largest(&rotated)) / LARGEST_LEVEL).max(norm * LEAST_STEP);
        let level = |(column, value): (usize, &f32)| {
            (value / step + self.rotation.dither(column)).floor().clamp(-LARGEST_LEVEL, LARGEST_LEVEL) as i8
        };
        let levels: Vec<_> = with_simd!(isa, s => vectorised!(s, rotated.iter().enumerate().map(level).collect()));
        Some(Probe {
            centre: self.shape.middle() * levels.iter().map(|&level| i32::from(level)).sum::<i32>() as f32,
            levels: bytemuck::cast_slice(&levels).to_vec(),
            step,
            amounts: from_fn(|at| amounts.get(at).map_or(0.0, |amount| amount / UNITS)),
            reach: DEVIATIONS * step * (LARGEST_LEVEL / CLIP),
            slack: sum_of(&amounts) / UNITS + sum_of(&along_learnt) * error + ROUNDING * norm,
        })
    }
}
