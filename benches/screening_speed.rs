//! Times what a token costs beyond its projection, and what screening saves, and prints a Markdown table.
//!
//!     cargo run --release --example screening_speed -- MODEL STATES.npy [PART OF A SETTING'S NAME]
//!
//! A run is 600 tokens, one after another, on a whole sketch that has learnt nothing yet. The sides take turns of 20 calls.

use std::time::Instant;

use bookend::{Device, Engine, Model, Options, Precision, Sampler, Sampling, Vocabulary};

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

const TOKENS: usize = 600;
const TURN: usize = 20;

#[derive(Clone, Copy)]
enum Call {
    Project,
    Draw,
    Best(usize),
    LogProbs { error: f32 },
}

struct Case {
    name: &'static str,
    sampling: Sampling,
    call: Call,
    batch: usize,
    /// With this, the states are Gaussian, and of this deviation.
    random_states: Option<f32>,
}

fn cases(rows: usize) -> Vec<Case> {
    let case = |name, sampling, call| Case { name, sampling, call, batch: 1, random_states: None };
    let (one, warm) = (Call::Draw, || Sampling::default().temperature(0.8));
    let (usual, top_p) = (|| warm().top_k(40).top_p(0.95).min_p(0.05), || warm().temperature(0.7).top_p(0.9));
    let biased = (0..rows as u32 / 5 * 4).fold(usual(), |sampling, id| sampling.bias(id, (id as f32).sin()));
    vec![
        case("greedy", Sampling::greedy(), one),
        case("top-k 40, top-p 0.95, min-p 0.05", usual(), one),
        case("top-p 0.9", top_p(), one),
        case("top-k 1000", warm().top_k(1000), one),
        case("a bias on 80% of rows", biased, one),
        Case { batch: 2, ..case("batch of 2", usual(), one) },
        Case { batch: 4, ..case("batch of 4", usual(), one) },
        Case { batch: 16, ..case("batch of 16", usual(), one) },
        case("best 10", Sampling::default(), Call::Best(10)),
        case("best 40", Sampling::default(), Call::Best(40)),
        case("5 log-probabilities to 0.01", top_p(), Call::LogProbs { error: 0.01 }),
        Case { random_states: Some(1.0), ..case("random states, greedy", Sampling::greedy(), one) },
        Case { random_states: Some(1.0), ..case("random states, top-p 0.9", top_p(), one) },
        Case { random_states: Some(0.05), ..case("flat logits, top-p 0.9", top_p(), one) },
    ]
}

/// One way to serve a case, and the seconds that it has taken.
struct Side<'a> {
    vocab: &'a Vocabulary,
    call: Call,
    samplers: Vec<Sampler>,
    logits: Vec<f32>,
    seconds: f64,
}

impl<'a> Side<'a> {
    fn new(vocab: &'a Vocabulary, call: Call, case: &Case) -> Outcome<Self> {
        let samplers = (0..case.batch as u64).map(|seed| Sampler::new(case.sampling.clone().seed(seed)));
        let logits = vec![1.0; case.batch * vocab.model().rows()];
        Ok(Side { vocab, call, samplers: samplers.collect::<Result<_, _>>()?, logits, seconds: 0.0 })
    }

    fn run(&mut self, hidden: &[f32]) -> Outcome<()> {
        let (vocab, start) = (self.vocab, Instant::now());
        match self.call {
            Call::Project => vocab.project(hidden, &mut self.logits)?,
            Call::Draw => drop(vocab.sample_batch(hidden, &mut self.samplers)?),
            Call::Best(count) => drop(vocab.best(hidden, &self.samplers[0], count)?),
            Call::LogProbs { error } => drop(vocab.sample_with_log_probs(hidden, &mut self.samplers[0], 5, error)?),
        }
        self.seconds += start.elapsed().as_secs_f64();
        Ok(())
    }
}

fn main() -> Outcome<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, model, states, rest @ ..] = &args[..] else { return Err("usage: screening_speed MODEL STATES.npy".into()) };
    let model = Model::open(model)?;
    let real: Vec<f32> = npyz::NpyFile::new(&std::fs::read(states)?[..])?.into_vec()?;
    let random = bookend::bench::random::Random::new(1).normals(real.len());
    let load = |options: Options| Engine::new(options.device(Device::Cpu))?.load(&model);

    let start = Instant::now();
    let full = load(Options::default())?;
    let loaded = start.elapsed();
    full.sample(&real[..model.width()], &mut Sampler::default())?;
    println!("The load takes {loaded:.0?}, and the first draw {:.0?}.", start.elapsed() - loaded);
    let exact = load(Options::default().precision(Precision::Exact).repack(true))?;

    let start = Instant::now();
    let screened = load(Options::default().screen_auto())?;
    let loaded = start.elapsed();
    screened.finish_sketch()?;
    let (built, mib) = (start.elapsed() - loaded, screened.placement().bytes.sketch as f64 / f64::from(1 << 20));
    println!("With screening it takes {loaded:.0?}, and then the sketch of {mib:.1} MiB takes {built:.0?}.\n");
    drop(screened);

    println!("| Settings | `project` ms | Exact `project` ms | Call ms | Over `project` | Screened ms | Speed-up |");
    for case in cases(model.rows()).iter().filter(|case| rest.first().is_none_or(|part| case.name.contains(part))) {
        let scaled = |by: f32| Vec::from_iter(random.iter().map(|value| value * by));
        let states = case.random_states.map_or_else(|| real.clone(), scaled);
        // A batch's calls each take longer, so it has fewer.
        let calls = Vec::from_iter(states.chunks_exact(case.batch * model.width()).cycle().take(TOKENS / case.batch));
        let screened = load(Options::default().screen_auto())?;
        screened.finish_sketch()?;
        let mut sides = [
            Side::new(&full, Call::Project, case)?,
            Side::new(&exact, Call::Project, case)?,
            Side::new(&full, case.call, case)?,
            Side::new(&screened, case.call, case)?,
        ];
        for turn in calls.chunks(TURN) {
            sides.iter_mut().try_for_each(|side| turn.iter().try_for_each(|hidden| side.run(hidden)))?;
        }
        let [project, exact, call, screened] = sides.map(|side| side.seconds * 1e3 / calls.len() as f64);
        let cells = [project, exact, call, call / project, screened, call / screened].map(|cell| format!("{cell:.2}"));
        println!("| {} | {} |", case.name, cells.join(" | "));
    }
    Ok(())
}
