//! A worker's side of the talk with compare.py, which describes it.

use std::time::Instant;

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub trait Worker {
    /// Writes the logits of `hidden` to `logits`, which has the right length.
    fn project(&mut self, hidden: &[f32], logits: &mut Vec<f32>) -> Outcome;

    /// The GB/s of each way to read memory.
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
            ["read"] => println!("{}", worker.read()?.iter().map(|rate| format!("{rate} ")).collect::<String>()),
            ref other => return Err(format!("unknown request {other:?}").into()),
        }
    }
    Ok(())
}
