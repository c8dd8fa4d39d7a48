//! Known answers: holding the very pipelines that will serve a table to the host's f64 sums over a few of its rows.
//!
//! A [`Trial`] is a recording and a judge of its output, so that a load can compile all its trials at once.

use std::ops::Range;

use crate::error::{Result, ensure, error};
use crate::gpu::memory::KnownRows;
use crate::gpu::ops::project::{GpuHead, Taken};
use crate::gpu::ops::selection::read_results;
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{Gpu, Recording};
use crate::sample::{Allowed, Entry, Found, Request, Sampler, Sampling, Want, mix};
use crate::table::Head;
use kernels::Isa;

/// The states that differ. A larger batch repeats them.
const STATES: usize = 3;
/// The size of every value of a state. With one size, a kernel that rounds states to bytes loses nothing.
const VALUE: f32 = 0.125;
/// The error allowed, as a share of the sum of the products' sizes. f32 sums stay far below it, and a wrong weight or
/// a lost one does not.
pub(super) const TOLERANCE: f64 = 2e-5;
/// The same for a kernel that rounds weights to f16.
const ROUNDED_TOLERANCE: f64 = 1e-3;
/// Below this a GPU may flush a product to zero, and above its inverse a sum may overflow.
pub(super) const TINY: f64 = 1e-33;
pub(crate) const TOP_K: usize = 8;

type Judge = Box<dyn FnOnce(&[u8]) -> Result<()> + Send>;

pub(crate) struct Trial {
    pub recording: Recording,
    judge: Judge,
}

impl Trial {
    pub fn new(recording: Recording, judge: impl FnOnce(&[u8]) -> Result<()> + Send + 'static) -> Self {
        Trial { recording, judge: Box::new(judge) }
    }

    pub async fn run(self, gpu: &Gpu) -> Result<()> {
        let programs: Vec<_> = self.recording.programs().cloned().collect();
        let verdict = gpu.round_trip(self.recording, self.judge).await?;
        verdict.or_else(|fault| {
            if gpu.quirks().is_trusted {
                return Ok(());
            }
            let labels: Vec<_> = programs.iter().map(|program| program.label()).collect();
            let place = format!("{} gave a wrong answer through {}", gpu.info.name, labels.join(", "));
            Err(fault.within(place).unproven())
        })
    }
}

pub(super) fn weights(known: &KnownRows, row: usize) -> Vec<f32> {
    let mut weights = vec![0.0; known.table.width()];
    known.table.view(0..known.table.rows()).read(Isa::best(), row - known.first, &mut weights);
    weights
}

/// A number, and how far from it an answer may be.
#[derive(Clone, Copy)]
pub(crate) struct Known {
    pub value: f64,
    pub slack: f64,
}

impl Known {
    pub(super) fn admits(self, found: f32) -> bool {
        (f64::from(found) - self.value).abs() <= self.slack
    }
}

/// The logits of a head's known rows.
pub(crate) struct KnownLogits {
    first_id: usize,
    /// The first run, less any padding.
    pub sampled: Range<usize>,
    pub head_rows: [usize; 2],
    pub states: [Vec<f32>; STATES],
    runs: Vec<Run>,
}

struct Run {
    rows: Range<usize>,
    /// For each row and state. A row that is not finite, or could overflow, has none.
    logits: Vec<Option<[Known; STATES]>>,
}

impl KnownLogits {
    pub fn new(head: &Head, known: &[KnownRows], rounds_weights: bool) -> Self {
        let tolerance = if rounds_weights { ROUNDED_TOLERANCE } else { TOLERANCE };
        let value =
            |state: usize, column: usize| if mix((STATES * column + state) as u64) & 1 == 0 { VALUE } else { -VALUE };
        let states =
            std::array::from_fn(|state| (0..head.table().width()).map(|column| value(state, column)).collect());
        let run = |known: &KnownRows| Run {
            rows: known.rows(),
            logits: known.rows().map(|row| logits_of(head, row, &weights(known, row), &states, tolerance)).collect(),
        };
        let first_id = head.ids().start;
        KnownLogits {
            first_id,
            sampled: first_id..(first_id + known[0].table.rows()).min(head.tokens()),
            head_rows: [head.all_rows(), head.tokens()],
            runs: known.iter().map(run).collect(),
            states,
        }
    }

    pub fn batch(&self, batch: usize) -> Vec<f32> {
        self.states.iter().cycle().take(batch).flatten().copied().collect()
    }

    /// The projection of a batch that fits one slab.
    pub fn logits_trial(&self, head: &GpuHead, batch: usize) -> Trial {
        let mut recording = head.recording("prove logits");
        let hidden = Hidden::sent(&mut recording, &self.batch(batch));
        let mut expected = Vec::new();
        for Run { rows, logits } in &self.runs {
            let output = recording.output(batch * rows.len());
            head.record_logits(&mut recording, &hidden, batch, &Taken::rows(rows.clone()), &output);
            for state in 0..batch {
                let each = rows.clone().zip(logits);
                expected
                    .extend(each.map(|(row, known)| (self.first_id + row, known.map(|known| known[state % STATES]))));
            }
        }
        Trial::new(recording, move |bytes| {
            for (found, (id, known)) in bytemuck::pod_collect_to_vec::<u8, f32>(bytes).into_iter().zip(expected) {
                if let Some(known) = known.filter(|known| !known.admits(found)) {
                    return Err(error!(Device, "the logit of token {id} is {found}, not {}", known.value));
                }
            }
            Ok(())
        })
    }

    /// A sampler of the best few, and the scores that it should see for a state.
    pub fn question(&self, state: usize, step: u64, is_masked: bool) -> Result<(Sampler, Scores)> {
        let biased = self.sampled.end - 1;
        let mut sampler = Sampler::new(Sampling::default().top_k(TOP_K).bias(biased as u32, 1.0).seed(state as u64))?;
        sampler.set_step(step);
        let is_allowed = |id: &usize| !is_masked || (biased - id) % 3 != 1;
        if is_masked {
            let mut mask = vec![0; self.sampled.end.div_ceil(32)];
            self.sampled.clone().filter(is_allowed).for_each(|id| mask[id / 32] |= 1 << (id % 32));
            sampler.set_mask(Some(&mask))?;
        }
        let score = |id: usize| {
            let Known { value, slack } = self.runs[0].logits[id - self.first_id]?[state % STATES];
            Some((id as u32, Known { value: value + f64::from(id == biased), slack: slack + f64::from(f32::EPSILON) }))
        };
        Ok((sampler, Scores(self.sampled.clone().filter(is_allowed).map(score).collect())))
    }

    /// A full scan of the first rows, for their best few and then for some draws. None if they are all padding, or the
    /// batch does not fit one submission.
    pub fn scan_trials(&self, head: &GpuHead, batch: usize, is_masked: bool) -> Result<Vec<Trial>> {
        if self.sampled.is_empty() {
            return Ok(Vec::new());
        }
        let mut trials = Vec::new();
        // One draw could be right by chance.
        for (step, want) in (0..).zip([Want::Top(TOP_K), Want::Draw, Want::Draw, Want::Draw]) {
            let questions =
                (0..batch).map(|state| self.question(state, step, is_masked)).collect::<Result<Vec<_>>>()?;
            let (samplers, scores): (Vec<_>, Vec<_>) = questions.into_iter().unzip();
            let head_rows = self.head_rows;
            let requests = requests_of(&samplers, want, head_rows)?;
            if head.states_at_once(self.sampled.len(), &requests).is_none_or(|most| most < batch) {
                break;
            }
            let recording =
                head.scan_recording(&self.batch(batch), &Allowed::new(self.sampled.clone(), &requests), &requests);
            trials.push(Trial::new(recording, move |bytes| {
                let requests = requests_of(&samplers, want, head_rows)?;
                let mut each = read_results(bytes, &requests).into_iter().zip(&requests).zip(scores);
                each.try_for_each(|((picked, request), scores)| scores.judge(&picked.found, request))
            }));
        }
        Ok(trials)
    }

    /// Each state's, for the first rows.
    pub fn first_logits(&self) -> &[Option<[Known; STATES]>] {
        &self.runs[0].logits
    }
}

fn requests_of(samplers: &[Sampler], want: Want, head_rows: [usize; 2]) -> Result<Vec<Request<'_>>> {
    samplers.iter().map(|sampler| sampler.request(want, head_rows, 0)).collect()
}

fn logits_of(
    head: &Head,
    row: usize,
    weights: &[f32],
    states: &[Vec<f32>; STATES],
    tolerance: f64,
) -> Option<[Known; STATES]> {
    let (scale, bias) = (f64::from(head.scale()), head.bias().map_or(0.0, |bias| f64::from(bias[row])));
    let size = weights.iter().map(|&weight| f64::from(weight.abs() * VALUE)).sum::<f64>();
    let scaled_size = size * scale.abs() + bias.abs();
    let logit = |state: &Vec<f32>| {
        let product: f64 =
            weights.iter().zip(state).map(|(&weight, &value)| f64::from(weight) * f64::from(value)).sum();
        let uncapped = product * scale + bias;
        let value = head.soft_cap().map(f64::from).map_or(uncapped, |cap| cap * (uncapped / cap).tanh());
        let magnifiers = 1.0 + scale.abs() + f64::from(head.soft_cap().unwrap_or(0.0));
        Known { value, slack: tolerance * scaled_size + TINY * magnifiers }
    };
    (size + scaled_size < 1.0 / TINY).then(|| states.each_ref().map(logit))
}

/// The scores of the allowed tokens. `None` if one is not known, and then any answer stands.
pub(crate) struct Scores(Option<Vec<(u32, Known)>>);

impl Scores {
    fn judge(&self, found: &Found, request: &Request<'_>) -> Result<()> {
        let Some(scores) = &self.0 else { return Ok(()) };
        if request.want != Want::Draw {
            self.judge_best(&found.entries, TOP_K)?;
            let best = scores.iter().map(|(_, known)| known.value).fold(f64::MIN, f64::max);
            let value = best + scores.iter().map(|(_, known)| (known.value - best).exp()).sum::<f64>().ln();
            let slack = scores.iter().map(|(_, known)| known.slack).fold(0.0, f64::max) + 1e-4;
            let found = f64::from(found.normaliser.best) + found.normaliser.mass.ln();
            ensure!(
                (found - value).abs() <= slack,
                Device,
                "the logarithm of the tokens' mass is {found}, not {value}"
            );
            return Ok(());
        }
        self.judge_best(&found.entries, 1)?;
        // No token that is surely among the best may surely beat it with noise.
        let noisy = |id: u32, score: f64| score + f64::from(request.noise.at(id));
        let Entry { id: drawn, score } = found.entries[0];
        let is_surely_kept = |own: &Known| {
            scores.iter().filter(|(_, other)| other.value + other.slack >= own.value - own.slack).count() <= TOP_K
        };
        let wins = |(id, known): &&(u32, Known)| {
            noisy(*id, known.value - known.slack) > noisy(drawn, score.into()) + 1e-3 && is_surely_kept(known)
        };
        scores.iter().find(wins).map_or(Ok(()), |(id, _)| Err(error!(Device, "token {drawn} was drawn, not {id}")))
    }

    /// There must be `count` entries, each with its right score, and among the best [`TOP_K`].
    pub fn judge_best(&self, entries: &[Entry], count: usize) -> Result<()> {
        let Some(scores) = &self.0 else { return Ok(()) };
        let (found, expected) = (entries.len(), count.min(scores.len()));
        let are_distinct = entries.is_sorted_by(|first, second| first.id < second.id);
        ensure!(found == expected && are_distinct, Device, "it found {found} tokens, not {expected} distinct ones");
        for &Entry { id, score } in entries {
            let is_right = scores.iter().any(|(other, known)| *other == id && known.admits(score));
            let better = scores.iter().filter(|(_, known)| known.value - known.slack > f64::from(score)).count();
            ensure!(
                is_right && better < TOP_K,
                Device,
                "it took token {id}, with a score of {score}, for one of the best"
            );
        }
        Ok(())
    }
}
