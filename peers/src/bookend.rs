//! `bookend-worker TABLE.gguf THREADS DEVICE`: the public call, on the mapped file.

mod protocol;

use bookend::bench::Reader;
use bookend::{Engine, Model, Options, Vocabulary};
use protocol::{Outcome, Worker, serve};

struct Bookend(Vocabulary, Reader);

impl Worker for Bookend {
    fn project(&mut self, hidden: &[f32], logits: &mut Vec<f32>) -> Outcome {
        self.0.project(hidden, logits)?;
        self.0.fault().map_or(Ok(()), |fault| Err(fault.clone().into()))
    }

    fn read(&mut self) -> Outcome<Vec<f64>> {
        Ok(self.1.round()?)
    }
}

fn main() -> Outcome {
    let args: Vec<_> = std::env::args().collect();
    let model = Model::open(&args[1])?;
    let engine = Engine::new(Options::default().threads(args[2].parse()?).device(args[3].parse()?))?;
    let device = format!("{} {}", engine.device(), engine.device().driver);
    serve(Bookend(engine.load(&model)?, Reader::new(&engine)?), &device, model.rows(), model.width())
}
