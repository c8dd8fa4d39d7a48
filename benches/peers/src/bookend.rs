//! `bookend-worker TABLE.gguf THREADS DEVICE [screen | mapped]`: the public call, on the mapped file.

mod protocol;

use bookend::bench::Reader;
use bookend::{Engine, Model, Options, Sampler, Sampling, Vocabulary};
use protocol::{Outcome, Worker, serve};

struct Bookend(Vocabulary, Reader, Sampler);

impl Worker for Bookend {
    fn project(&mut self, hidden: &[f32], logits: &mut Vec<f32>) -> Outcome {
        self.0.project(hidden, logits)?;
        self.0.fault().map_or(Ok(()), |fault| Err(fault.clone().into()))
    }

    fn sample(&mut self, hidden: &[f32], top_k: usize, top_p: f32, mask: Option<&[u32]>) -> Outcome<u32> {
        self.2.set_sampling(if top_k == 1 {
            Sampling::greedy()
        } else {
            Sampling::default().top_k(top_k).top_p(top_p)
        })?;
        self.2.set_mask(mask)?;
        let token = self.0.sample(hidden, &mut self.2)?;
        self.0.fault().map_or(Ok(token), |fault| Err(fault.clone().into()))
    }

    fn read(&mut self) -> Outcome<Vec<f64>> {
        Ok([self.1.arithmetic().into(), self.1.round()].concat())
    }
}

fn main() -> Outcome {
    let args: Vec<_> = std::env::args().collect();
    let model = Model::open(&args[1])?;
    let options = Options::default().threads(args[2].parse()?).device(args[3].parse()?);
    let engine = Engine::new(match args.get(4).map(String::as_str) {
        Some("mapped") => options.repack(false),
        Some(_) => options.screen(&Sampling::greedy()),
        None => options,
    })?;
    let device = format!("{} {}", engine.device(), engine.device().driver);
    let vocab = engine.load(&model)?;
    vocab.finish_sketch()?;
    serve(Bookend(vocab, Reader::new(&engine)?, Sampler::default()), &device, model.rows(), model.width())
}
