//! Times the CPU path on random tables, in turn, and prints Markdown: each format's time for a byte against Q4_K's, and
//! each batch's time for a token against that of one token fewer.

use std::time::Instant;

use bookend::bench::random::Random;
use bookend::bench::random_model;
use bookend::{Device, Engine, Format, Options, Vocabulary};

const ROWS: usize = 49_152;
const WIDTH: usize = 2048;
const ROUNDS: usize = 21;
const MOST_BATCH: usize = 18;
const SHIPPED: [Format; 7] =
    [Format::F16, Format::BF16, Format::Q8_0, Format::Q6_K, Format::Q5_K, Format::Q4_K, Format::Q4_0];

/// The milliseconds in each round of each case: a vocabulary and a batch.
fn in_turn(cases: &[(&Vocabulary, usize)]) -> bookend::Result<Vec<Vec<f64>>> {
    let (hidden, mut logits) = (Random::new(1).normals(MOST_BATCH * WIDTH), vec![0.0; MOST_BATCH * ROWS]);
    let mut times = vec![Vec::new(); cases.len()];
    for _ in 0..ROUNDS {
        for (&(vocab, batch), times) in cases.iter().zip(&mut times) {
            let start = Instant::now();
            vocab.project(&hidden[..batch * WIDTH], &mut logits[..batch * ROWS])?;
            times.push(start.elapsed().as_secs_f64() * 1e3);
        }
    }
    Ok(times)
}

fn median(mut values: Vec<f64>) -> f64 {
    *values.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1
}

fn main() -> bookend::Result<()> {
    let engine = Engine::new(Options::default().device(Device::Cpu))?;
    let load = |format| engine.load(&random_model(format, ROWS, WIDTH)?);
    let q4_k = load(Format::Q4_K)?;
    println!("| Format | Batch 1 ms | For a byte, over Q4_K | Worst step, for a token |\n|---|---|---|---|");
    for &format in Format::ALL {
        let vocab = load(format)?;
        let most_batch = if SHIPPED.contains(&format) { MOST_BATCH } else { 1 };
        let cases = [(&q4_k, 1)].into_iter().chain((1..=most_batch).map(|batch| (&vocab, batch)));
        let times = in_turn(&Vec::from_iter(cases))?;
        // The machine drifts less within a round than between them.
        let over_last = |case: usize| median(times[case].iter().zip(&times[case - 1]).map(|(a, b)| a / b).collect());
        let for_a_byte = over_last(1) * q4_k.model().size() as f64 / vocab.model().size() as f64;
        let steps = (2..=most_batch).map(|batch| (over_last(batch) * (batch - 1) as f64 / batch as f64, batch));
        let worst = steps.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(step, batch)| format!("{step:.2} at {batch}"));
        println!("| {format} | {:.1} | {for_a_byte:.1} | {} |", median(times[1].clone()), worst.unwrap_or_default());
    }
    Ok(())
}
