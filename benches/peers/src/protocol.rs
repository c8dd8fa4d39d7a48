//! A worker's side of the talk with compare.py, sampling.py and screening.py, which describe it.

use std::time::Instant;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub trait Worker {
    /// Writes the logits of `hidden` to `logits`, which has the right length.
    fn project(&mut self, hidden: &[f32], logits: &mut Vec<f32>) -> Outcome;

    /// Draws a token from the logits of `hidden`, among the rows that `mask` allows.
    fn sample(&mut self, hidden: &[f32], top_k: usize, top_p: f32, mask: Option<&[u32]>) -> Outcome<u32>;

    /// The ceilings: GFLOP/s in f32 and on bytes, and the GB/s of each way to read memory.
    fn read(&mut self) -> Outcome<Vec<f64>> {
        Ok(Vec::new())
    }
}

pub fn serve(mut worker: impl Worker, device: &str, rows: usize, width: usize) -> Outcome {
    println!("{device}");
    let (mut hidden, mut logits) = (Vec::new(), Vec::new());
    for line in std::io::stdin().lines() {
        match line?.split('\t').collect::<Vec<_>>()[..] {
            ["use", input, output] => {
                hidden = bytemuck::pod_collect_to_vec(&std::fs::read(input)?);
                logits = vec![0.0; hidden.len() / width * rows];
                worker.project(&hidden, &mut logits)?;
                std::fs::write(output, bytemuck::cast_slice(&logits))?;
                println!();
            }
            ["time"] => {
                let start = Instant::now();
                worker.project(&hidden, &mut logits)?;
                println!("{}", start.elapsed().as_secs_f64() * 1e3);
            }
            ["sample", top_k, top_p, stride] => {
                let (stride, mut mask) = (stride.parse()?, vec![0; rows.div_ceil(32)]);
                (0..rows).step_by(stride).for_each(|id| mask[id / 32] |= 1 << (id % 32));
                let start = Instant::now();
                let token = worker.sample(&hidden, top_k.parse()?, top_p.parse()?, (stride > 1).then_some(&mask))?;
                println!("{} {token}", start.elapsed().as_secs_f64() * 1e3);
            }
            ["greedy", input] => {
                let (state, start) = (bytemuck::pod_collect_to_vec(&std::fs::read(input)?), Instant::now());
                let token = worker.sample(&state, 1, 1.0, None)?;
                println!("{} {token}", start.elapsed().as_secs_f64() * 1e3);
            }
            ["read"] => println!("{}", worker.read()?.iter().map(|rate| format!("{rate} ")).collect::<String>()),
            ref other => return Err(format!("unknown request {other:?}").into()),
        }
    }
    Ok(())
}
