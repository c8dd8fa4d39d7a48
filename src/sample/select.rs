//! Selecting among scores on the host, in linear time. `shaders/sample/pick.wgsl` is the twin.
//!
//! Top-p needs no sort. The token that wins among all is drawn first. If it turns out not to be kept, then no kept
//! token ranks after it, so the draw repeats among those before it. Each round leaves half the probability, on average.

use super::Noise;
use super::request::{Entry, Found, Normaliser, Request, Want};
use super::settings::Filters;
use crate::memory;
use crate::simd::{LANES, SHIFT, Simd, vectorised};

/// Scores are looked at in runs of this many, without a branch inside, so that the loops vectorise.
const RUN: usize = 128;

/// The scores of tokens, in order of id. Minus infinity is a token that cannot be had.
#[derive(Clone, Copy)]
pub(crate) struct Scores<'a> {
    pub ids: &'a [u32],
    pub scores: &'a [f32],
}

/// The ids and the scores of some entries.
pub(super) fn columns(entries: &[Entry]) -> (Vec<u32>, Vec<f32>) {
    (
        memory::collected(entries.iter().map(|entry| entry.id)),
        memory::collected(entries.iter().map(|entry| entry.score)),
    )
}

/// A signed word that orders as the scores do, with both zeros alike and every NaN above infinity.
#[inline(always)]
fn order(score: f32) -> i32 {
    let magnitude = score.abs().to_bits() as i32;
    if score < 0.0 { -magnitude } else { magnitude }
}

/// `exp(x)` for `x` up to 88, within two roundings. Unlike the library's, it vectorises.
#[inline(always)]
pub(super) fn exp(x: f32) -> f32 {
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

impl Scores<'_> {
    fn entry(self, at: usize) -> Entry {
        Entry { id: self.ids[at], score: self.scores[at] }
    }

    fn entries(self) -> impl Iterator<Item = Entry> {
        self.ids.iter().zip(self.scores).map(|(&id, &score)| Entry { id, score })
    }

    /// Answers a request, whose mask and adjustments are in the scores already.
    pub fn find<S: Simd>(self, s: S, request: &Request<'_>) -> Found {
        let Some(best) = self.best(s) else { return Found::default() };
        let (filters, alone) = (request.filters, |entry| Found { entries: vec![entry], ..Default::default() });
        let entries = match request.want {
            _ if !best.score.is_finite() => return alone(best),
            Want::Draw => return alone(self.draw(s, best, filters, request.noise)),
            Want::Top(count) => self.top(s, count),
            Want::Score(id) => {
                let entry = self.ids.binary_search(&id).map(|at| self.entry(at));
                entry.into_iter().filter(|entry| entry.score.is_finite()).collect()
            }
        };
        let [mass, _] = self.masses(s, best.score, filters.spread(), f32::INFINITY);
        Found { entries, normaliser: Normaliser { best: best.score, mass } }
    }

    /// The first token in rank, where a NaN ranks above all. `None` if none can be had.
    pub fn best<S: Simd>(self, s: S) -> Option<Entry> {
        let at = largest(s, self.scores.len(), |start, keys| {
            keys.iter_mut().zip(&self.scores[start..]).for_each(|(key, &score)| *key = order(score));
        });
        at.map(|at| self.entry(at))
    }

    /// The `count` best tokens, in order of id.
    pub fn top<S: Simd>(self, s: S, count: usize) -> Vec<Entry> {
        let (mut kept, mut floor) = (Vec::<Entry>::new(), f32::NEG_INFINITY);
        let trim = |kept: &mut Vec<Entry>| {
            let last = kept.select_nth_unstable_by(count - 1, Entry::rank).1.score;
            kept.truncate(count);
            last
        };
        if count == 0 {
            return kept;
        }
        for (ids, scores) in self.ids.chunks(RUN / 4).zip(self.scores.chunks(RUN / 4)) {
            // A later token that only ties with the last one kept ranks after it.
            if vectorised!(s, scores.iter().fold(false, |any, &score| any | (score > floor))) {
                memory::extend(&mut kept, Scores { ids, scores }.entries().filter(|entry| entry.score > floor));
                if kept.len() / 2 >= count {
                    floor = trim(&mut kept);
                }
            }
        }
        if kept.len() > count {
            trim(&mut kept);
        }
        crate::order::sort_by(&mut kept, |entry| entry.id);
        kept
    }

    /// The sum of `exp((score - best) / temperature)` over all tokens, and over those with a score above `edge`.
    pub fn masses<S: Simd>(self, s: S, best: f32, temperature: f32, edge: f32) -> [f64; 2] {
        let (sharpness, mut totals) = (1.0 / temperature, [0.0; 2]);
        vectorised!(s, {
            for run in self.scores.chunks(RUN) {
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
        });
        totals
    }

    /// Draws a token. `best` is the first in rank, and is finite.
    pub fn draw<S: Simd>(self, s: S, best: Entry, filters: Filters, noise: Noise) -> Entry {
        if filters.is_greedy() {
            return best;
        }
        if (1..self.scores.len()).contains(&filters.top_k) {
            let (ids, scores) = columns(&self.top(s, filters.top_k));
            return Scores { ids: &ids, scores: &scores }.draw(s, best, Filters { top_k: 0, ..filters }, noise);
        }
        let (temperature, floor) = (filters.temperature, best.score - filters.reach());
        let (mut ahead, mut whole): (Option<(Vec<u32>, Vec<f32>)>, _) = (None, None);
        loop {
            let field = ahead.as_ref().map_or(self, |(ids, scores)| Scores { ids, scores });
            let Some(at) = field.winner(s, floor, temperature, noise) else { return best };
            let drawn = field.entry(at);
            if filters.top_p >= 1.0 || drawn == best {
                return drawn;
            }
            let [all, above] = field.masses(s, best.score, temperature, drawn.score);
            let ties = vectorised!(s, field.scores[..at].iter().filter(|&&score| score == drawn.score).count());
            let before = above + ties as f64 * f64::from(exp((drawn.score - best.score) * (1.0 / temperature)));
            if before < f64::from(filters.top_p) * *whole.get_or_insert(all) {
                return drawn;
            }
            ahead = Some(columns(&memory::collected(field.entries().filter(|entry| entry.rank(&drawn).is_lt()))));
        }
    }

    /// The position of the largest score plus noise, among the scores from `floor` up.
    fn winner<S: Simd>(self, s: S, floor: f32, temperature: f32, noise: Noise) -> Option<usize> {
        largest(
            s,
            self.scores.len(),
            #[inline(always)]
            |start, keys| {
                // Copies, and noise for every token, so that nothing is loaded under a condition and this vectorises.
                let (floor, temperature, noise) = (floor, temperature, noise);
                for ((key, &score), &id) in keys.iter_mut().zip(&self.scores[start..]).zip(&self.ids[start..]) {
                    let noisy = order(score + temperature * noise.at(id));
                    *key = noisy.min(if score >= floor { i32::MAX } else { order(f32::NEG_INFINITY) });
                }
            },
        )
    }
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
