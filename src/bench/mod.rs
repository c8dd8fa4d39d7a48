//! Measuring, for the `bookend` command and this repository's benchmarks. Not part of the stable API: the stable
//! interface is the command and its JSON.

mod bandwidth;
pub mod gather;
pub mod random;
pub(crate) mod reference;
pub mod screening;
#[cfg(feature = "gpu")]
pub mod sweep;

use std::time::{Duration, Instant};

pub use bandwidth::{Reader, read_bandwidth};
use random::Random;
use serde::Serialize;

use crate::error::{Result, ensure};
use crate::{DeviceKind, Engine, Format, Model, Sampler, Sampling, Tier, Vocabulary};

/// Calls go on until this much time and [`LEAST_SAMPLES`] have both been reached.
const CASE_TIME: Duration = Duration::from_millis(400);
const LEAST_SAMPLES: usize = 3;
const MOST_SAMPLES: usize = 1000;
/// The most values that a case may write: 4 GiB.
const MOST_VALUES: u128 = 1 << 30;

const TOP_K: usize = 40;

/// An operation to time. Ids are uniformly random unless it says otherwise, and states are Gaussian. The variants'
/// comments are the command's help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "kebab-case")]
#[allow(missing_docs)]
pub enum Op {
    Embed,
    Project,
    /// Top-k 40 and top-p 0.95
    Sample,
    /// A gather into width x tokens
    ChannelFirst,
    /// A gather into f16, at an offset and a stride
    Fused,
    /// A gather of each distinct row once, on ids that repeat as words do
    Dedup,
    /// A gather that sums three hashes
    Hashed,
    /// Channel-first gradients to a sparse one
    Backward,
    /// A sparse Adam step
    Update,
}

/// The times of one case.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// What was timed.
    pub op: Op,
    /// The device's name.
    pub device: String,
    /// Tells a software adapter from a GPU.
    pub device_kind: DeviceKind,
    /// The tier of each part of the table.
    pub placement: Vec<Tier>,
    /// The table's format.
    pub format: &'static str,
    /// The table's rows.
    pub rows: usize,
    /// The table's width.
    pub width: usize,
    /// Tokens in a call.
    pub batch: usize,
    /// The public call, from host input to host result.
    pub median_ms: f64,
    /// The fastest call.
    pub min_ms: f64,
    /// The calls timed.
    pub samples: usize,
    /// The shaders alone, by the GPU's clock.
    pub kernel_ms: Option<f64>,
    /// Table bytes that a call must read, over `median_ms`.
    pub gb_per_s: f64,
}

/// A tied model over a random table.
pub fn random_model(format: Format, rows: usize, width: usize) -> Result<Model> {
    let table = random::table(format, rows, width, 1)?;
    Model::from_tables(Some(crate::Embedding::new(table.clone())), Some(crate::Head::new(table)))
}

/// Checks an operation's answer, then times it.
pub fn measure(engine: &Engine, vocab: &Vocabulary, op: Op, batch: usize) -> Result<Measurement> {
    let model = vocab.model();
    let gathers = !matches!(op, Op::Project | Op::Sample);
    let table = if gathers { model.embedding()?.table() } else { model.head()?.table() };
    let (rows, width) = (table.rows(), table.width());
    let values = batch as u128 * if gathers { width } else { rows.max(width) } as u128;
    ensure!(
        values <= MOST_VALUES,
        Unsupported,
        "a batch of {batch} needs {values} values, past the benchmark's limit of {MOST_VALUES}"
    );
    let mut random = Random::new(2);
    let parts = if gathers { &vocab.placement().embedding } else { &vocab.placement().head };
    let (mut placement, mut device) = (parts.iter().map(|part| part.tier).collect(), parts[0].device.clone());
    let (wall, kernel_ms, shape, bytes);
    if gathers {
        let mut case = gather::Case::new(engine, vocab, op, batch)?;
        wall = sample(|| case.run().map(milliseconds))?;
        kernel_ms =
            case.grid().map_or(Ok(None), |grid| kernel_time(vocab, Input::Ids(&random.ids(batch, rows), grid)))?;
        (shape, bytes) = (case.shape, case.bytes);
        if let Some(trained_on) = case.device {
            placement = vec![if trained_on.kind == DeviceKind::Cpu { Tier::Host } else { Tier::Device }];
            device = trained_on;
        }
    } else {
        let (hidden, mut out) = (random.normals(batch * width), vec![0.0; batch * rows]);
        vocab.project(&hidden, &mut out)?;
        reference::check_logits(model.head()?, &hidden, &out)?;
        if op == Op::Project {
            wall = sample(|| timed(|| vocab.project(&hidden, &mut out)).map(milliseconds))?;
            kernel_ms = kernel_time(vocab, Input::Hidden(&hidden))?;
        } else {
            let mut samplers = vec![Sampler::new(Sampling::default().top_k(TOP_K).top_p(0.95))?; batch];
            reference::check_tokens(model.head()?, &out, &vocab.sample_batch(&hidden, &mut samplers)?, TOP_K)?;
            wall = sample(|| timed(|| vocab.sample_batch(&hidden, &mut samplers)).map(milliseconds))?;
            kernel_ms = kernel_time(vocab, Input::Draws(&hidden, &samplers))?;
        }
        (shape, bytes) = (table.layout(), table.size());
    }
    // After a fault, the times would be the CPU's under the GPU's name.
    vocab.fault().map_or(Ok(()), |fault| Err(fault.clone()))?;
    Ok(Measurement {
        op,
        device: device.name.clone(),
        device_kind: device.kind,
        placement,
        format: shape.format.name(),
        rows: shape.rows,
        width,
        batch,
        median_ms: median(&wall),
        min_ms: wall[0],
        samples: wall.len(),
        kernel_ms,
        gb_per_s: bytes as f64 / median(&wall) / 1e6,
    })
}

/// The threads that an engine's CPU kernels use.
pub fn threads(engine: &Engine) -> usize {
    engine.cpu.threads.count()
}

#[cfg_attr(not(feature = "gpu"), expect(dead_code))]
enum Input<'a> {
    Ids(&'a [u32], crate::lookup::Grid),
    Hidden(&'a [f32]),
    Draws(&'a [f32], &'a [Sampler]),
}

#[cfg(feature = "gpu")]
fn kernel_time(vocab: &Vocabulary, input: Input<'_>) -> Result<Option<f64>> {
    use crate::gpu::timer::Timer;
    let times = match (input, &vocab.parts.embedding[..], &vocab.parts.head[..]) {
        (Input::Ids(ids, grid), [part], _) => {
            let Some((link, end)) = part.on_gpu.as_ref().filter(|_| !part.prefers_cpu) else { return Ok(None) };
            let Some(timer) = Timer::new(&link.gpu) else { return Ok(None) };
            sample(|| pollster::block_on(timer.gather(end, ids, grid)))?
        }
        (Input::Hidden(hidden), _, [part]) => {
            let Some((link, end)) = &part.on_gpu else { return Ok(None) };
            let Some(timer) = Timer::new(&link.gpu) else { return Ok(None) };
            sample(|| pollster::block_on(timer.project(end, hidden)))?
        }
        (Input::Draws(hidden, samplers), _, [part]) => {
            let Some((link, end)) = &part.on_gpu else { return Ok(None) };
            let (ids, size) = (part.token_ids(), [part.end.all_rows(), part.end.tokens()]);
            let requests = samplers.iter().map(|sampler| sampler.request(crate::sample::Want::Draw, size, 0));
            let requests = requests.collect::<Result<Vec<_>>>()?;
            let (Some(timer), Some(states)) =
                (Timer::new(&link.gpu), end.states_at_once(&link.gpu, ids.len(), &requests))
            else {
                return Ok(None);
            };
            sample(|| pollster::block_on(timer.sample(end, ids.clone(), hidden, requests.chunks(states))))?
        }
        _ => return Ok(None),
    };
    Ok(Some(median(&times)))
}

#[cfg(not(feature = "gpu"))]
fn kernel_time(_: &Vocabulary, _: Input<'_>) -> Result<Option<f64>> {
    Ok(None)
}

/// How long a call takes. What it returns is dropped after the clock is read.
fn timed<T>(call: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    call().map(|_| start.elapsed())
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

/// The milliseconds that `call` reports over a short while, sorted.
fn sample(mut call: impl FnMut() -> Result<f64>) -> Result<Vec<f64>> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.len() < LEAST_SAMPLES || (start.elapsed() < CASE_TIME && times.len() < MOST_SAMPLES) {
        times.push(call()?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times)
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[sorted.len() / 2] + sorted[(sorted.len() - 1) / 2]) / 2.0
}
