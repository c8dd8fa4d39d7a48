//! Answering requests from a sketch's bounds on the logits. `shaders/screen/rescore.wgsl` does the same on a GPU.

use std::ops::Range;

use super::Cpu;
use super::sample::{adjust, distinct};
use super::scratch::{Scratch, at_least};
use crate::memory;
use crate::sample::{Allowed, Brackets, EXACT_COST, Found, Goal, Request, Scores, Stop, seeds_for};
use crate::screen::BLOCK;
use crate::simd::{Simd, vectorised, with_simd};
use crate::table::Head;
use crate::threads::{Grain, take};

/// Weights in the smallest task of a scan, and in the largest.
const TASK_WEIGHTS: [usize; 2] = [1 << 20, 1 << 25];

/// For one state, a guess and an upper bound for each logit of some blocks.
pub(crate) type Bounds<'a> = [&'a mut [[f32; BLOCK]]; 2];

/// What came of screening a state.
#[derive(Clone, Default)]
pub(crate) struct Sifted {
    /// `None` if it needs the full scan: too many rows were left, or one passed its bound.
    pub found: Option<Found>,
    pub rescored: usize,
    pub violated: bool,
}

/// Some states' requests to a head, of which `allowed` has all the ids. Each has a [`Goal`].
#[derive(Clone, Copy)]
pub(crate) struct Sift<'a> {
    pub head: &'a Head,
    /// Of each of its rows. With none, no row is multiplied by a rounded state.
    pub norms: &'a [f32],
    pub allowed: &'a Allowed,
    pub hidden: &'a [f32],
    pub requests: &'a [Request<'a>],
}

/// One state's tokens, with bounds on their scores.
pub(super) struct Bounded<'a> {
    pub ids: &'a [u32],
    /// Lower bounds if `is_two_sided`, and otherwise mere guesses.
    pub lower: &'a mut [f32],
    pub upper: &'a mut [f32],
    pub is_two_sided: bool,
    /// As for [`Brackets`].
    pub budget: usize,
}

impl<'a> Sift<'a> {
    /// Only one, if all are the same.
    pub fn distinct_states(&self) -> &'a [f32] {
        distinct(self.hidden, self.head.table().width())
    }

    pub fn can_round(&self) -> bool {
        !self.norms.is_empty() && self.head.table().format().may_round()
    }

    /// Scores as few rows as it can, on `cpu`.
    pub(super) fn answer(&self, cpu: &Cpu, state: usize, bounded: Bounded<'_>) -> Sifted {
        let Bounded { ids, lower, upper, is_two_sided, budget } = bounded;
        let (request, width) = (&self.requests[state], self.head.table().width());
        let Some(goal) = Goal::of(request) else { return Sifted::default() };
        let score = |ids: &[u32]| {
            let mut scores = memory::filled(0.0, ids.len());
            cpu.project_rows((self.head, Some(ids)), &self.hidden[state * width..][..width], &mut [&mut scores], true);
            adjust(ids, &mut scores, request, true);
            scores
        };
        let narrow = |ids: &[u32]| self.narrow(cpu, state, ids);
        let narrow = (!is_two_sided && self.can_round()).then_some(&narrow as _);
        with_simd!(cpu.isa, s => {
            let seeds = Scores { ids, scores: lower }.top(s, seeds_for(request, goal).min(budget / (2 * EXACT_COST)));
            let seeds = memory::collected(seeds.iter().map(|seed| ids.partition_point(|&id| id < seed.id)));
            if !is_two_sided {
                lower.fill(f32::NEG_INFINITY);
            }
            let mut brackets = Brackets { s, request, ids, lower, upper, score: &score, narrow, budget, scored: Vec::new() };
            let found = brackets.find(goal, seeds);
            Sifted { violated: found == Err(Stop::Violated), found: found.ok(), rescored: brackets.scored.len() }
        })
    }
}

impl Cpu {
    /// `fill` gives the bounds of some blocks for each of the distinct states, or at least those of the allowed rows.
    pub fn sift(&self, sift: &Sift<'_>, fill: &(dyn Fn(Range<usize>, &mut [Bounds<'_>]) + Sync)) -> Vec<Sifted> {
        let Scratch { ids, values } = &mut self.scratch().memory;
        let (all, width) = (&sift.allowed.ids, sift.head.table().width());
        if (ids.first(), ids.last(), ids.len()) != (Some(&(all.start as u32)), Some(&(all.end as u32 - 1)), all.len()) {
            ids.clear();
            memory::extend(ids, all.start as u32..all.end as u32);
        }
        let (blocks, filled) = (all.len().div_ceil(BLOCK), sift.distinct_states().len() / width);
        let values = at_least(values, 2 * sift.requests.len() * blocks * BLOCK).as_chunks_mut::<BLOCK>().0;
        let masks = Vec::from_iter(sift.requests.chunks(1).map(|own| Allowed::new(all.clone(), own).mask));

        let mut rest = Vec::from_iter(values.chunks_exact_mut(blocks));
        let [least, most] = TASK_WEIGHTS.map(|weights| weights.div_ceil(BLOCK * width));
        let claim = |len| Vec::from_iter(rest.iter_mut().map(|rest| take(rest, len)));
        self.threads.share(blocks, Grain { least, most }, claim, |blocks, mut arrays| {
            let (bounds, repeats) = arrays.as_chunks_mut().0.split_at_mut(filled);
            fill(blocks.clone(), bounds);
            for repeat in repeats {
                repeat.iter_mut().zip(&bounds[0]).for_each(|(copy, first)| copy.copy_from_slice(first));
            }
            let ids = &ids[blocks.start * BLOCK..ids.len().min(blocks.end * BLOCK)];
            for (at, logits) in arrays.into_iter().enumerate() {
                if let Some(mask) = &masks[at / 2] {
                    with_simd!(self.isa, s => forbid(s, &mask[blocks.clone()], logits));
                }
                // Neither a bias nor a penalty changes the order of two values for one token.
                adjust(ids, &mut logits.as_flattened_mut()[..ids.len()], &sift.requests[at / 2], true);
            }
        });

        // Past this, listed rows cost about as much as the full scan would. A float's scan is as exact as they are.
        let is_in_blocks = sift.head.table().format().may_round();
        let budget = sift.allowed.count * if is_in_blocks { 2 } else { 2 * EXACT_COST } / 3;
        self.each_state(Vec::from_iter(values.chunks_exact_mut(2 * blocks)), &|cpu, state, arrays| {
            let (guesses, bounds) = arrays.as_flattened_mut().split_at_mut(blocks * BLOCK);
            let (lower, upper) = (&mut guesses[..ids.len()], &mut bounds[..ids.len()]);
            sift.answer(cpu, state, Bounded { ids, lower, upper, is_two_sided: false, budget })
        })
    }

    /// One state has all the threads to score its rows on, and each of several has one.
    pub(super) fn each_state<T: Send>(
        &self,
        inputs: Vec<T>,
        answer: &(dyn Fn(&Cpu, usize, T) -> Sifted + Sync),
    ) -> Vec<Sifted> {
        let (mut sifted, alone) = (vec![Sifted::default(); inputs.len()], self.alone());
        let (states, mut rest) = (inputs.len(), inputs.into_iter().zip(&mut sifted));
        let claim = |len| Vec::from_iter(rest.by_ref().take(len));
        self.threads.share(states, Grain { least: 1, most: 1 }, claim, |range, claimed| {
            for (state, (input, sifted)) in range.zip(claimed) {
                *sifted = answer(if states == 1 { self } else { &alone }, state, input);
            }
        });
        sifted
    }
}

fn forbid<S: Simd>(s: S, mask: &[u32], logits: &mut [[f32; BLOCK]]) {
    vectorised!(s, {
        for (block, word) in logits.iter_mut().zip(mask) {
            for (bit, logit) in block.iter_mut().enumerate() {
                *logit = if word & 1 << bit == 0 { f32::NEG_INFINITY } else { *logit };
            }
        }
    });
}
