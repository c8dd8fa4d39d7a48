//! Holds screening to the full scan on real hidden states, and prints what it reads, as lines of a Markdown table.
//!
//!     cargo run --release --example screening -- MODEL STATES.npy [DEVICE [DRAWS]]
//!
//! `benches/hidden_states.py` records the states. If there are more draws than states, they come round again with new noise.

use bookend::{Device, Engine, Model, Options, Precision, Result, Sampler, Sampling, Vocabulary};

/// On the CPU, every row's error is measured for one call in this many.
const MEASURED: usize = 50;
/// That of log-probabilities.
const ERROR: f32 = 0.01;

/// A call, which gives tokens and a value for each.
type Ask = fn(&Vocabulary, &[f32], &mut [Sampler]) -> Result<Vec<(u32, f32)>>;

fn draw(vocab: &Vocabulary, hidden: &[f32], samplers: &mut [Sampler]) -> Result<Vec<(u32, f32)>> {
    Ok(vocab.sample_batch(hidden, samplers)?.into_iter().map(|id| (id, 0.0)).collect())
}

fn best(vocab: &Vocabulary, hidden: &[f32], samplers: &mut [Sampler]) -> Result<Vec<(u32, f32)>> {
    Ok(vocab.best(hidden, &samplers[0], 40)?.remove(0))
}

fn log_probs(vocab: &Vocabulary, hidden: &[f32], samplers: &mut [Sampler]) -> Result<Vec<(u32, f32)>> {
    let drawn = vocab.sample_with_log_probs(hidden, &mut samplers[0], 5, ERROR)?;
    Ok(drawn.best.iter().chain([&drawn.token]).map(|each| (each.id, each.log_prob)).collect())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().collect();
    let [_, model, states, rest @ ..] = &args[..] else { return Err("usage: screening MODEL STATES.npy".into()) };
    let device: Device = rest.first().map_or("cpu", String::as_str).parse()?;
    let model = Model::open(model)?;
    let states: Vec<f32> = npyz::NpyFile::new(&std::fs::read(states)?[..])?.into_vec()?;
    let (width, draws) = (model.width(), rest.get(1).map_or(Ok(states.len() / model.width()), |draws| draws.parse())?);
    let options = Options::default().device(device).precision(Precision::Exact);
    let full = Engine::new(options.clone())?.load(&model)?;

    let (warm, cool) = (|| Sampling::default().temperature(0.8), || Sampling::default().temperature(0.7));
    let penalised = Sampling::default().temperature(1.2).repetition_penalty(1.2).presence_penalty(0.3);
    let usual = || warm().top_k(40).top_p(0.95).min_p(0.05);
    let cases: [(_, _, Ask); 9] = [
        ("greedy", vec![Sampling::greedy()], draw),
        ("T 1.2, penalties", vec![penalised.clone()], draw),
        ("top-k 40, top-p 0.95, min-p 0.05", vec![usual()], draw),
        ("top-p 0.9", vec![cool().top_p(0.9)], draw),
        ("top-k 1000", vec![Sampling::default().top_k(1000)], draw),
        ("min-p 0.05", vec![warm().min_p(0.05)], draw),
        (
            "16 samplers",
            [Sampling::greedy(), usual(), cool().top_p(0.9), penalised].into_iter().cycle().take(16).collect(),
            draw,
        ),
        ("best 40", vec![Sampling::default()], best),
        ("5 log-probabilities", vec![cool().top_p(0.9)], log_probs),
    ];
    println!("| Settings | Draws | Differ | Bytes | Rescored | Fallbacks | Violations | Errors: largest, rms |");
    for (name, settings, ask) in cases {
        let screened = Engine::new(options.clone().screen(&settings[0]))?.load(&model)?;
        screened.finish_sketch()?;
        let samplers = (0..).zip(settings).map(|(seed, sampling)| Sampler::new(sampling.seed(seed)));
        let (mut samplers, mut differ) = (samplers.collect::<Result<Vec<_>>>()?, 0);
        let (mut largest, mut squares, mut count) = (0f32, 0.0, 0.0);
        let batches = states.chunks_exact(samplers.len() * width).cycle().take(draws.div_ceil(samplers.len()));
        for (step, hidden) in batches.enumerate() {
            let (found, expected) =
                (ask(&screened, hidden, &mut samplers.clone())?, ask(&full, hidden, &mut samplers)?);
            let agree = |(a, b): &(&(u32, f32), &(u32, f32))| a.0 == b.0 && (a.1 - b.1).abs() <= ERROR;
            differ += expected.len().max(found.len()) - found.iter().zip(&expected).filter(agree).count();
            let errors =
                (step % MEASURED == 0).then(|| bookend::bench::screening::errors(&screened, &hidden[..width]).ok());
            for error in errors.flatten().unwrap_or_default() {
                (largest, squares, count) = (largest.max(error.abs()), squares + f64::from(error * error), count + 1.0);
            }
        }
        screened.fault().map_or(Ok(()), |fault| Err(fault.clone()))?;
        let (work, table) = (screened.counters(), model.head()?.table());
        let percent = |count: u64, of: u64| 100.0 * count as f64 / (of * draws as u64) as f64;
        let errors = if count > 0.0 { format!("{largest:.2}, {:.3}", (squares / count).sqrt()) } else { "".into() };
        println!(
            "| {name} | {draws} | {differ} | {:.1}% | {:.2}% | {} | {} | {errors} |",
            percent(work.bytes_read, table.size()),
            percent(work.rows_rescored, table.rows() as u64),
            work.fallbacks,
            work.violations,
        );
    }
    Ok(())
}
