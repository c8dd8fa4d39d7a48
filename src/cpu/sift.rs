//! Answering a request from bounds on the logits, by scoring exactly only the rows that could matter.
//! `shaders/screen/rescore.wgsl` is the twin.

use std::ops::Range;

use super::Cpu;
use super::sample::adjust;
use super::scratch::{Scratch, at_least};
use super::threads::{Grain, take};
use crate::sample::{Allowed, Found, Goal, Request, Scores};
use crate::screen::BLOCK;
use crate::simd::{Simd, vectorised, with_simd};
use crate::table::Head;

/// Rows that are scored for the threshold, beyond two for each that is kept.
const SPARE_SEEDS: usize = 6;
/// Weights in the smallest task of a scan, and in the largest.
const TASK_WEIGHTS: [usize; 2] = [1 << 20, 1 << 25];

/// What came of screening a state.
pub(crate) struct Sifted {
    /// `None` if it needs the full scan: too many rows were left, or one passed its bound.
    pub found: Option<Found>,
    pub rescored: usize,
    pub violated: bool,
}

/// One state's request to a head, of which `allowed` has all the ids.
pub(crate) struct Sift<'a> {
    pub head: &'a Head,
    pub allowed: &'a Allowed,
    pub state: &'a [f32],
    pub request: &'a Request<'a>,
    pub goal: Goal,
}

impl Cpu {
    /// `fill` gives a guess and a bound for each logit of some blocks, or at least for those that are allowed.
    pub fn sift(&self, sift: &Sift<'_>, fill: impl Fn(Range<usize>, [&mut [[f32; BLOCK]]; 2]) + Sync) -> Sifted {
        let Scratch { ids, values } = &mut self.scratch().memory;
        let (all, blocks) = (&sift.allowed.ids, sift.allowed.ids.len().div_ceil(BLOCK));
        if (ids.first(), ids.last(), ids.len()) != (Some(&(all.start as u32)), Some(&(all.end as u32 - 1)), all.len()) {
            ids.clear();
            ids.extend(all.start as u32..all.end as u32);
        }
        let (guesses, bounds) = at_least(values, 2 * blocks * BLOCK).as_chunks_mut().0.split_at_mut(blocks);

        let mut rest = [&mut *guesses, &mut *bounds];
        let [least, most] = TASK_WEIGHTS.map(|weights| weights.div_ceil(BLOCK * sift.state.len()));
        let claim = |len| rest.each_mut().map(|rest| take(rest, len));
        self.threads.share(blocks, Grain { least, most }, claim, |blocks, [guesses, bounds]| {
            fill(blocks.clone(), [guesses, bounds]);
            if let Some(mask) = &sift.allowed.mask {
                with_simd!(self.isa, s => forbid(s, &mask[blocks.clone()], [guesses, bounds]));
            }
            let ids = &ids[blocks.start * BLOCK..ids.len().min(blocks.end * BLOCK)];
            let logits = [guesses, bounds].map(|logits| &mut logits.as_flattened_mut()[..ids.len()]);
            with_simd!(self.isa, s => sift.to_scores(s, ids, logits));
        });
        let [guesses, bounds] = [guesses, bounds].map(|scores| &scores.as_flattened()[..ids.len()]);
        with_simd!(self.isa, s => sift.rescore(s, self, Scores { ids, scores: guesses }, bounds))
    }
}

fn forbid<S: Simd>(s: S, mask: &[u32], logits: [&mut [[f32; BLOCK]]; 2]) {
    vectorised!(s, {
        for (block, word) in logits.into_iter().flat_map(|blocks| blocks.iter_mut().zip(mask)) {
            for (bit, logit) in block.iter_mut().enumerate() {
                *logit = if word & 1 << bit == 0 { f32::NEG_INFINITY } else { *logit };
            }
        }
    });
}

impl Sift<'_> {
    /// Applies the bias, the penalties and the noise. None of them changes the order of two values for one token.
    fn to_scores<S: Simd>(&self, s: S, ids: &[u32], [first, second]: [&mut [f32]; 2]) {
        adjust(ids, first, self.request, true);
        adjust(ids, second, self.request, true);
        if self.goal.temperature > 0.0 {
            vectorised!(s, {
                let (temperature, noise) = (self.goal.temperature, self.request.noise);
                for ((first, second), &id) in first.iter_mut().zip(second).zip(ids) {
                    let noise = temperature * noise.at(id);
                    (*first, *second) = (*first + noise, *second + noise);
                }
            });
        }
    }

    fn rescore<S: Simd>(&self, s: S, cpu: &Cpu, guesses: Scores<'_>, bounds: &[f32]) -> Sifted {
        // The logits and the scores of some tokens, unless one passes its bound.
        let score = |ids: &[u32]| {
            let mut logits = vec![0.0; ids.len()];
            if !ids.is_empty() {
                cpu.project_rows((self.head, Some(ids)), self.state, &mut [&mut logits], true);
            }
            let mut scores = logits.clone();
            self.to_scores(s, ids, [&mut scores, &mut logits.clone()]);
            let bound = |id: u32| bounds[id as usize - self.allowed.ids.start];
            let holds = |(&id, &score): (&u32, &f32)| score <= bound(id) || !bound(id).is_finite();
            ids.iter().zip(&scores).all(holds).then_some((logits, scores))
        };
        let seeds = guesses.top(s, 2 * self.goal.kept.unwrap_or(1) + SPARE_SEEDS);
        let seeds: Vec<_> = seeds.iter().map(|seed| seed.id).collect();
        let Some((_, scores)) = score(&seeds) else {
            return Sifted { found: None, rescored: seeds.len(), violated: true };
        };
        let threshold = self.goal.threshold(scores).max(f32::MIN);
        let Some(ids) = reaching(s, Scores { scores: bounds, ..guesses }, threshold, self.allowed.count / 2) else {
            return Sifted { found: None, rescored: seeds.len(), violated: false };
        };
        let found = score(&ids).map(|(mut logits, _)| {
            adjust(&ids, &mut logits, self.request, true);
            Scores { ids: &ids, scores: &logits }.find(s, self.request)
        });
        Sifted { violated: found.is_none(), found, rescored: seeds.len() + ids.len() }
    }
}

/// The tokens whose bound is NaN or reaches the threshold, unless there are more than `most`.
fn reaching<S: Simd>(s: S, bounds: Scores<'_>, threshold: f32, most: usize) -> Option<Vec<u32>> {
    let mut found = Vec::new();
    vectorised!(s, {
        for (ids, bounds) in bounds.ids.chunks(BLOCK).zip(bounds.scores.chunks(BLOCK)) {
            let short =
                bounds.iter().zip(0..).fold(0u32, |bits, (&bound, bit)| bits | u32::from(bound < threshold) << bit);
            let mut bits = !short & u32::MAX >> (BLOCK - ids.len());
            while bits != 0 {
                found.push(ids[bits.trailing_zeros() as usize]);
                bits &= bits - 1;
            }
            if found.len() > most {
                return None;
            }
        }
        Some(found)
    })
}
