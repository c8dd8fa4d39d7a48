//! Passes over exact scores. Minus infinity is a token that cannot be had.

use std::ops::Range;

use super::noise::Noise;
use crate::simd::{Isa, LANES, SHIFT, Simd, vectorised, with_simd};

const RUN: usize = 128;

/// A signed word that orders as the scores do, with both zeros alike and every NaN above infinity.
#[inline(always)]
fn order(score: f32) -> i32 {
    let magnitude = score.abs().to_bits() as i32;
    if score < 0.0 { -magnitude } else { magnitude }
}

/// `exp(x)` for `x` up to 88, within two roundings. Unlike the library's, it vectorises.
#[inline(always)]
pub fn exp(x: f32) -> f32 {
    const LEAST: f32 = -87.0;
    /// The logarithm of two in two parts, the first with few bits.
    const LN_2: [f32; 2] = [0.693_359_4, -2.121_944_4e-4];
    let shifted = x.max(LEAST) * std::f32::consts::LOG2_E + SHIFT;
    let power = shifted - SHIFT;
    let r = x - power * LN_2[0] - power * LN_2[1];
    let series =
        1.0 + r * (1.0 + r * (0.5 + r * (1.0 / 6.0 + r * (1.0 / 24.0 + r * (1.0 / 120.0 + r * (1.0 / 720.0))))));
    if x >= LEAST { series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23) } else { 0.0 }
}

/// The first position of the largest score, where a NaN is above all. `None` if no token can be had.
pub fn best(isa: Isa, scores: &[f32]) -> Option<usize> {
    with_simd!(isa, s => largest(s, scores.len(), #[inline(always)] |start, keys| {
        keys.iter_mut().zip(&scores[start..]).for_each(|(key, &score)| *key = order(score));
    }))
}

/// The next short run, from `start` on, that has a score above `floor`.
pub fn next_run_above(isa: Isa, scores: &[f32], start: usize, floor: f32) -> Option<Range<usize>> {
    const SHORT_RUN: usize = RUN / 4;
    with_simd!(isa, s => vectorised!(s, {
        for (first, run) in (start..).step_by(SHORT_RUN).zip(scores[start..].chunks(SHORT_RUN)) {
            if run.iter().fold(false, |any, &score| any | (score > floor)) {
                return Some(first..first + run.len());
            }
        }
        None
    }))
}

pub fn count_equal(isa: Isa, scores: &[f32], wanted: f32) -> usize {
    with_simd!(isa, s => vectorised!(s, scores.iter().filter(|&&score| score == wanted).count()))
}

/// The sum of `exp((score - best) / temperature)` over all tokens, and over those with a score above `edge`.
pub fn masses(isa: Isa, scores: &[f32], best: f32, temperature: f32, edge: f32) -> [f64; 2] {
    let sharpness = 1.0 / temperature;
    let mut totals = [0.0; 2];
    with_simd!(isa, s => vectorised!(s, {
        for run in scores.chunks(RUN) {
            let (mut all, mut above) = ([0.0; RUN], [0.0; RUN]);
            for ((all, above), &score) in all.iter_mut().zip(&mut above).zip(run) {
                *all = exp((score - best) * sharpness);
                *above = if score > edge { *all } else { 0.0 };
            }
            for (total, masses) in totals.iter_mut().zip([&all, &above]) {
                let mut sums = s.splat(0.0);
                for masses in masses.as_chunks::<LANES>().0 {
                    sums = s.add(sums, s.load(masses));
                }
                *total += s.lanes(sums).into_iter().map(f64::from).sum::<f64>();
            }
        }
    }));
    totals
}

/// A draw among the tokens whose scores reach `floor`: the largest score plus `temperature` times its noise wins.
#[derive(Clone, Copy)]
pub struct Draw {
    pub floor: f32,
    pub temperature: f32,
    pub noise: Noise,
}

/// The position of the token that wins a draw.
pub fn winner(isa: Isa, ids: &[u32], scores: &[f32], draw: Draw) -> Option<usize> {
    with_simd!(isa, s => largest(s, scores.len(), #[inline(always)] |start, keys| {
        // Copies, and noise for every token, so that nothing is loaded under a condition and this vectorises.
        let Draw { floor, temperature, noise } = draw;
        for ((key, &score), &id) in keys.iter_mut().zip(&scores[start..]).zip(&ids[start..]) {
            let noisy = order(score + temperature * noise.at(id));
            *key = noisy.min(if score >= floor { i32::MAX } else { order(f32::NEG_INFINITY) });
        }
    }))
}

/// The first position of the largest of `len` keys, unless that is minus infinity's. `fill` makes a run of them.
fn largest<S: Simd>(s: S, len: usize, fill: impl Fn(usize, &mut [i32])) -> Option<usize> {
    vectorised!(s, {
        let (mut most, mut found, mut keys) = (order(f32::NEG_INFINITY), None, [0; RUN]);
        for start in (0..len).step_by(RUN) {
            let keys = &mut keys[..RUN.min(len - start)];
            fill(start, keys);
            let peak = keys.iter().fold(i32::MIN, |peak, &key| peak.max(key));
            if peak > most {
                (most, found) = (peak, keys.iter().position(|&key| key == peak).map(|at| start + at));
            }
        }
        found
    })
}

#[cfg(test)]
#[test]
fn exp_is_close_down_to_its_floor() {
    for x in (-80_000..87_000).map(|step| step as f32 * -0.001) {
        assert!((f64::from(exp(x)) / f64::from(x).exp() - 1.0).abs() < 4e-7, "exp({x}) gave {}", exp(x));
    }
    assert_eq!([0.0, -88.0, f32::NEG_INFINITY].map(exp), [1.0, 0.0, 0.0]);
}
