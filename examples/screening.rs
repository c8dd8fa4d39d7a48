//! Holds screening to the full scan on real hidden states, and prints what it reads, as lines of a Markdown table.
//!
//!     cargo run --release --example screening -- MODEL STATES.npy [DEVICE [STATES]]
//!
//! `scripts/hidden_states.py` records the states. A head in F32 is made BF16 first, so that all have 16 bits.

use bookend::{Device, Engine, Format, Model, Options, Precision, Sampler, Sampling};

/// The states that screening gets to adapt in, before its bytes are counted.
const ADAPTING: usize = 40;
/// On the CPU, every row's error is measured for one state in this many.
const MEASURED: usize = 5;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let args: Vec<_> = std::env::args().collect();
    let [_, model, states, rest @ ..] = &args[..] else { return Err("usage: screening MODEL STATES.npy".into()) };
    let device: Device = rest.first().map_or("cpu", String::as_str).parse()?;
    let mut model = Model::open(model)?;
    if model.head()?.table().format() == Format::F32 {
        model = bookend::Loader::new().compress_head(Format::BF16).open(&args[1])?;
    }
    let states: Vec<f32> = npyz::NpyFile::new(&std::fs::read(states)?[..])?.into_vec()?;
    let states: Vec<_> =
        states.chunks_exact(model.width()).take(rest.get(1).map_or(Ok(usize::MAX), |most| most.parse())?).collect();
    let options = Options::default().device(device).precision(Precision::Exact);
    let full = Engine::new(options.clone())?.load(&model)?;

    let warm = || Sampling::default().temperature(0.8);
    let settings = [
        ("greedy", Sampling::greedy()),
        ("T 0.8", warm().seed(1)),
        ("top-k 40, top-p 0.95", warm().top_k(40).top_p(0.95).seed(2)),
        ("min-p 0.05", warm().min_p(0.05).seed(3)),
        (
            "T 1.2, penalties",
            Sampling::default().temperature(1.2).repetition_penalty(1.2).presence_penalty(0.3).seed(4),
        ),
    ];
    println!("| Settings | Bits | Steps | Differ | Bytes | Rescored | Fallbacks | Violations | Errors: largest, rms |");
    for (turn, (name, sampling)) in settings.into_iter().enumerate() {
        let screened = Engine::new(options.clone().screen(&sampling))?.load(&model)?;
        let (mut sampler, mut differ, mut adapted) = (Sampler::new(sampling)?, 0, screened.counters());
        let (mut largest, mut squares, mut count) = (0f32, 0.0, 0.0);
        for (step, state) in states.iter().enumerate() {
            differ += usize::from(screened.sample(state, &mut sampler.clone())? != full.sample(state, &mut sampler)?);
            if step + 1 == ADAPTING {
                adapted = screened.counters();
            }
            let errors = (step % MEASURED == turn).then(|| bookend::bench::screening::errors(&screened, state).ok());
            for error in errors.flatten().unwrap_or_default() {
                (largest, squares, count) = (largest.max(error.abs()), squares + f64::from(error * error), count + 1.0);
            }
        }
        screened.fault().map_or(Ok(()), |fault| Err(fault.clone()))?;
        let (all, table) = (screened.counters(), model.head()?.table());
        let percent = |count: u64, of: u64| 100.0 * count as f64 / (of * (all.states - adapted.states)) as f64;
        let errors =
            if count > 0.0 { format!("{largest:.2}, {:.3} of {count}", (squares / count).sqrt()) } else { "".into() };
        println!(
            "| {name} | {} | {} | {differ} | {:.1}% | {:.2}% | {} | {} | {errors} |",
            screened.placement().sketch_bits.unwrap_or(0),
            all.states,
            percent(all.bytes_read - adapted.bytes_read, table.size()),
            percent(all.rows_rescored - adapted.rows_rescored, table.rows() as u64),
            all.fallbacks,
            all.violations,
        );
    }
    Ok(())
}
