//! Times screening against the scan that a caller gets without it, and prints lines of a Markdown table.
//!
//!     cargo run --release --example screening_speed -- MODEL STATES.npy [PART OF A SETTING'S NAME]
//!
//! A run is 600 tokens, one after another, on a whole sketch that has learnt nothing yet. The runs take turns, and each
//! ratio is the median of its rounds.

use std::time::Instant;

use bookend::{Device, Engine, Model, Options, Sampler, Sampling, Vocabulary};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const TOKENS: usize = 600;
const ROUNDS: usize = 5;

#[derive(Clone, Copy)]
enum Call {
    Draw { batch: usize },
    Best(usize),
    LogProbs { error: f32 },
}

struct Case {
    name: &'static str,
    sampling: Sampling,
    call: Call,
    has_random_states: bool,
}

fn cases(rows: usize) -> Vec<Case> {
    let case = |name, sampling, call| Case { name, sampling, call, has_random_states: false };
    let (one, warm) = (Call::Draw { batch: 1 }, || Sampling::default().temperature(0.8));
    let (usual, top_p) = (|| warm().top_k(40).top_p(0.95).min_p(0.05), || warm().temperature(0.7).top_p(0.9));
    let biased = (0..rows as u32 / 5 * 4).fold(usual(), |sampling, id| sampling.bias(id, (id as f32).sin()));
    vec![
        case("greedy", Sampling::greedy(), one),
        case("top-k 40, top-p 0.95, min-p 0.05", usual(), one),
        case("top-p 0.9", top_p(), one),
        case("top-k 1000", warm().top_k(1000), one),
        case("a bias on 80% of rows", biased, one),
        case("batch of 4", usual(), Call::Draw { batch: 4 }),
        case("batch of 16", usual(), Call::Draw { batch: 16 }),
        case("best 40", Sampling::default(), Call::Best(40)),
        case("5 log-probabilities to 0.01", top_p(), Call::LogProbs { error: 0.01 }),
        Case { has_random_states: true, ..case("random states, greedy", Sampling::greedy(), one) },
        Case { has_random_states: true, ..case("random states, top-p 0.9", top_p(), one) },
    ]
}

/// The milliseconds of each call.
fn run(vocab: &Vocabulary, case: &Case, states: &[f32]) -> Outcome<Vec<f64>> {
    let batch = if let Call::Draw { batch } = case.call { batch } else { 1 };
    let samplers = (0..batch as u64).map(|seed| Sampler::new(case.sampling.clone().seed(seed)));
    let (mut samplers, mut times) = (samplers.collect::<Result<Vec<_>, _>>()?, Vec::new());
    // A batch's calls each take longer, so it has fewer.
    for hidden in states.chunks_exact(batch * vocab.model().width()).cycle().take(TOKENS / batch.isqrt()) {
        let start = Instant::now();
        match case.call {
            Call::Draw { .. } => drop(vocab.sample_batch(hidden, &mut samplers)?),
            Call::Best(count) => drop(vocab.best(hidden, &samplers[0], count)?),
            Call::LogProbs { error } => drop(vocab.sample_with_log_probs(hidden, &mut samplers[0], 5, error)?),
        }
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(times)
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn mean(times: &[f64]) -> f64 {
    times.iter().sum::<f64>() / times.len() as f64
}

fn main() -> Outcome<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, model, states, rest @ ..] = &args[..] else { return Err("usage: screening_speed MODEL STATES.npy".into()) };
    let rounds = std::env::var("ROUNDS").map_or(Ok(ROUNDS), |rounds| rounds.parse())?;
    let model = Model::open(model)?;
    let real: Vec<f32> = npyz::NpyFile::new(&std::fs::read(states)?[..])?.into_vec()?;
    let random = bookend::bench::random::Random::new(1).normals(real.len());
    let load = |options: Options| Engine::new(options.device(Device::Cpu))?.load(&model);
    let full = load(Options::default())?;

    let start = Instant::now();
    let screened = load(Options::default().screen_auto())?;
    let loaded = start.elapsed();
    screened.finish_sketch()?;
    let (built, mib) = (start.elapsed() - loaded, screened.placement().bytes.sketch as f64 / f64::from(1 << 20));
    println!("The load takes {loaded:.0?}, and then the sketch of {mib:.1} MiB takes {built:.0?}.\n");
    drop(screened);

    println!("| Settings | Full scan ms | Screened ms | Speed-up |");
    for case in cases(model.rows()).iter().filter(|case| rest.first().is_none_or(|part| case.name.contains(part))) {
        let states = if case.has_random_states { &random } else { &real };
        let round = |_| -> Outcome<[f64; 3]> {
            let screened = load(Options::default().screen(&case.sampling))?;
            screened.finish_sketch()?;
            let screened = mean(&run(&screened, case, states)?);
            let scan = mean(&run(&full, case, states)?);
            Ok([scan, screened, scan / screened])
        };
        let rounds = (0..rounds).map(round).collect::<Outcome<Vec<_>>>()?;
        let cells = (0..3).map(|column| format!("{:.2}", median(rounds.iter().map(|round| round[column]))));
        println!("| {} | {} |", case.name, Vec::from_iter(cells).join(" | "));
    }
    Ok(())
}
