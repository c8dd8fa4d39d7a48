//! One operation at one batch size: its inputs, its check and its calls.

use half::f16;
use web_time::Instant;

use super::clock::ms_since;
use super::random::Random;
use super::{Op, reference, verify};
use crate::error::{Result, ensure};
use crate::table::Layout;
use crate::{Engine, Format, Hashing, Lookup, Optimizer, RowLayout, Sampler, Sampling, TrainableTable, Vocabulary};

/// The most values that a case may write: 4 GiB, or a quarter of that in wasm.
pub(super) const MOST_VALUES: u128 = if cfg!(target_family = "wasm") { 1 << 28 } else { 1 << 30 };
/// The most rows that are made trainable, as Adam on a GPU takes 12 bytes a weight.
const TRAINED_ROWS: usize = 32_000;
const HASHES: u32 = 3;
/// The offset of a fused gather, and the gap after each of its rows.
const GAP: usize = 64;
const TOP_K: usize = 40;
/// The states that each sketch sees before it is timed, and the synthetic ones that it is timed on.
const SETTLING_STATES: usize = 24;
const SYNTHETIC_STATES: usize = 64;
const CHECKED_STATES: usize = 2;

pub(super) enum Work {
    Floats(RowLayout, Vec<f32>),
    Halves(RowLayout, Vec<f16>),
    /// Channel-first gradients, and the table that they update.
    Train(Vec<f32>, Option<Box<TrainableTable>>),
    Project {
        hidden: Vec<f32>,
        logits: Vec<f32>,
    },
    Sample {
        hidden: Vec<f32>,
        samplers: Vec<Sampler>,
    },
    /// One after another.
    Screen {
        hidden: Vec<f32>,
        sampler: Sampler,
    },
}

pub struct Case {
    pub(super) op: Op,
    pub(super) batch: usize,
    engine: Engine,
    /// Copies of one model, which take turns.
    pub(super) vocabs: Vec<Vocabulary>,
    calls: usize,
    random: Random,
    pub(super) work: Work,
    /// The table that it works on.
    pub(super) shape: Layout,
}

impl Case {
    /// Checks the operation's answer. For [`Op::Screen`], the vocabularies have sketches, and `states` are real ones.
    pub async fn new(
        engine: &Engine,
        vocabs: &[Vocabulary],
        op: Op,
        batch: usize,
        states: Option<&[f32]>,
    ) -> Result<Case> {
        let model = vocabs[0].model();
        let table = if op.uses_head() { model.head()?.table() } else { model.embedding()?.table() };
        let Layout { format, rows, width } = table.layout();
        let values = batch as u128 * if op.uses_head() { rows.max(width) } else { width + GAP } as u128;
        ensure!(
            values <= MOST_VALUES,
            Unsupported,
            "a batch of {batch} needs {values} values, past the benchmark's limit of {MOST_VALUES}"
        );
        let shape = match op {
            Op::Backward => Layout { format: Format::F32, rows, width },
            Op::Update => Layout { format: Format::F32, rows: rows.min(TRAINED_ROWS), width },
            _ => Layout { format, rows, width },
        };
        let mut random = Random::new(2);
        let work = match op {
            Op::Project => Work::Project { hidden: random.normals(batch * width), logits: vec![0.0; batch * rows] },
            Op::Sample => Work::Sample {
                hidden: random.normals(batch * width),
                samplers: vec![Sampler::new(Sampling::default().top_k(TOP_K).top_p(0.95))?; batch],
            },
            Op::Screen => Work::Screen {
                hidden: states.map_or_else(|| random.normals(SYNTHETIC_STATES * width), <[f32]>::to_vec),
                sampler: Sampler::new(Sampling::greedy())?,
            },
            Op::Backward | Op::Update => Work::Train(random.normals(batch * width), None),
            Op::Fused => {
                let layout = RowLayout::TOKEN_FIRST.offset(GAP).stride(width + GAP);
                Work::Halves(layout, vec![f16::ZERO; batch * (width + GAP)])
            }
            Op::ChannelFirst => Work::Floats(RowLayout::CHANNEL_FIRST, vec![0.0; batch * width]),
            Op::Embed | Op::Dedup | Op::Hashed | Op::Load => {
                Work::Floats(RowLayout::TOKEN_FIRST, vec![0.0; batch * width])
            }
        };
        let mut vocabs = vocabs.to_vec();
        vocabs.iter_mut().filter(|_| op == Op::Dedup).for_each(|vocab| vocab.deduplicate = Some(true));
        let mut case = Case { op, batch, engine: engine.clone(), vocabs, calls: 0, random, work, shape };
        case.check().await?;
        Ok(case)
    }

    async fn check(&mut self) -> Result<()> {
        let (lookup, vocab) = (self.lookup()?, &self.vocabs[0]);
        match &mut self.work {
            Work::Floats(layout, out) => verify::rows(vocab, &lookup, *layout, out, |value| value).await,
            Work::Halves(layout, out) => verify::rows(vocab, &lookup, *layout, out, f16::to_f32).await,
            Work::Train(gradients, table) => {
                let sparse = verify::gradient(&self.engine, &lookup, gradients, self.shape).await?;
                if self.op == Op::Update {
                    let source = vocab.model().embedding()?.table().slice(0..self.shape.rows);
                    *table = Some(Box::new(verify::update(&self.engine, &source, &sparse).await?));
                }
                Ok(())
            }
            Work::Project { hidden, logits } => verify::logits(vocab, hidden, logits).await,
            Work::Sample { hidden, samplers } => verify::draws(vocab, hidden, samplers, TOP_K).await,
            Work::Screen { hidden, sampler } => {
                for state in hidden.chunks(self.shape.width).take(CHECKED_STATES) {
                    verify::draws(vocab, state, std::slice::from_mut(sampler), 1).await?;
                }
                // The sketch learns from the first half, so that it is not timed on what it has learnt by heart.
                let timed = hidden[hidden.len() / self.shape.width / 2 * self.shape.width..].to_vec();
                hidden.truncate((hidden.len() - timed.len()).max(self.shape.width));
                let sampler = sampler.clone();
                self.run(SETTLING_STATES * self.vocabs.len()).await?;
                self.work = Work::Screen { hidden: timed, sampler };
                Ok(())
            }
        }
    }

    /// New ids for each call, or the cache would serve them all.
    pub(super) fn lookup(&mut self) -> Result<Lookup> {
        let (batch, rows) = (if self.op.uses_head() { 0 } else { self.batch }, self.shape.rows);
        match self.op {
            Op::Dedup => Ok(Lookup::new(&self.random.zipf_ids(batch, rows))),
            Op::Hashed => Hashing::hashes(rows, HASHES, 0)?
                .lookup(&Vec::from_iter(self.random.ids(batch, 1 << 31).into_iter().map(u64::from))),
            _ => Ok(Lookup::new(&self.random.ids(batch, rows))),
        }
    }

    /// The vocabulary whose turn it is.
    pub(super) fn turn(&mut self) -> usize {
        self.calls += 1;
        self.calls % self.vocabs.len()
    }

    /// The milliseconds of that many calls.
    pub async fn run(&mut self, calls: usize) -> Result<f64> {
        const LAYOUT: RowLayout = RowLayout::CHANNEL_FIRST;
        let lookups = (0..calls).map(|_| self.lookup()).collect::<Result<Vec<_>>>()?;
        let (Layout { rows, width, .. }, mut steps) = (self.shape, Vec::new());
        if let Work::Train(gradients, Some(table)) = &self.work {
            for lookup in &lookups {
                steps.push(table.gradient_async(lookup, gradients, LAYOUT).await?);
            }
        }
        let start = Instant::now();
        for (call, lookup) in lookups.iter().enumerate() {
            let turn = self.turn();
            let vocab = &self.vocabs[turn];
            match &mut self.work {
                Work::Floats(layout, out) => vocab.embed_into_async(lookup, *layout, out).await?,
                Work::Halves(layout, out) => vocab.embed_into_async(lookup, *layout, out).await?,
                Work::Train(_, Some(table)) => table.step_async(&steps[call], Optimizer::adam(verify::RATE)).await?,
                Work::Train(gradients, None) => {
                    self.engine.sparse_gradient_async(lookup, gradients, LAYOUT, [rows, width]).await.map(drop)?
                }
                Work::Project { hidden, logits } => vocab.project_async(hidden, logits).await?,
                Work::Sample { hidden, samplers } => vocab.sample_batch_async(hidden, samplers).await.map(drop)?,
                Work::Screen { hidden, sampler } => {
                    let state = self.calls / self.vocabs.len() % (hidden.len() / width);
                    vocab.sample_async(&hidden[state * width..][..width], sampler).await.map(drop)?
                }
            }
        }
        let ms = ms_since(start);
        self.vocabs.iter().try_for_each(reference::check_no_fault).map(|()| ms)
    }

    /// The bytes of the table that a call must read, and the flops of its products.
    pub(super) fn cost(&self) -> Result<(u64, u64)> {
        let distinct =
            || std::collections::BTreeSet::from_iter(Random::new(2).zipf_ids(self.batch, self.shape.rows)).len();
        let (model, batch) =
            (self.vocabs[0].model(), if self.op == Op::Dedup { distinct() } else { self.batch } as u64);
        Ok(match self.op {
            Op::Screen => {
                let counters = self.vocabs[0].counters();
                (counters.bytes_read / counters.states.max(1), 0)
            }
            Op::Project | Op::Sample => {
                (model.head()?.table().size(), 2 * batch * self.shape.rows as u64 * self.shape.width as u64)
            }
            Op::Backward | Op::Update => (batch * self.shape.row_bytes() as u64, 0),
            _ => {
                let ways = if self.op == Op::Hashed { u64::from(HASHES) } else { 1 };
                (batch * ways * (model.embedding()?.table().size() / self.shape.rows as u64), 0)
            }
        })
    }
}
