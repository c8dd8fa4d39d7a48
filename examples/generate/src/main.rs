//! SmolLM2 answers a prompt, with its transformer layers on candle and both ends on bookend. It then answers again
//! with the head screened, and with candle's own ends.
//!
//!     cargo run --release --manifest-path examples/generate/Cargo.toml -- "Why is the sky blue?"

mod layers;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use bookend::{Device, Engine, Model, Options, Sampler, Sampling, Vocabulary};
use candle_core::{DType, Tensor};
use candle_nn::VarBuilder;
use clap::Parser;
use layers::{Config, Layers};
use tokenizers::Tokenizer;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SYSTEM: &str = "You are a helpful AI assistant named SmolLM, trained by Hugging Face";

/// Answers a prompt greedily with SmolLM2-135M-Instruct.
#[derive(Parser)]
struct Args {
    #[arg(default_value = "Why is the sky blue?")]
    prompt: String,
    /// Where the two ends run: auto, cpu, gpu, an index or a name
    #[arg(long, default_value = "auto")]
    device: Device,
    /// The most tokens in the answer
    #[arg(long, default_value = "96", value_parser = clap::value_parser!(u16).range(2..))]
    tokens: u16,
}

/// What a model does before and after its layers.
trait Ends {
    fn embed(&mut self, ids: &[u32]) -> Outcome<Tensor>;
    fn next_token(&mut self, state: &Tensor) -> Outcome<u32>;
}

struct Bookend(Vocabulary, Sampler);

impl Ends for Bookend {
    fn embed(&mut self, ids: &[u32]) -> Outcome<Tensor> {
        let mut rows = vec![0.0; ids.len() * self.0.model().width()];
        self.0.embed(ids, &mut rows)?;
        Ok(Tensor::from_vec(rows, (ids.len(), ()), &candle_core::Device::Cpu)?)
    }

    fn next_token(&mut self, state: &Tensor) -> Outcome<u32> {
        Ok(self.0.sample(&state.flatten_all()?.to_vec1()?, &mut self.1)?)
    }
}

/// The tied table in f32, like the layers: candle has no product of bf16 matrices on the CPU.
struct Candle(Tensor);

impl Ends for Candle {
    fn embed(&mut self, ids: &[u32]) -> Outcome<Tensor> {
        Ok(self.0.embedding(&Tensor::new(ids, self.0.device())?)?)
    }

    fn next_token(&mut self, state: &Tensor) -> Outcome<u32> {
        Ok(state.matmul(&self.0.t()?)?.flatten_all()?.argmax(0)?.to_scalar()?)
    }
}

struct App {
    model: Model,
    config: Config,
    tokenizer: Tokenizer,
    layers: Layers,
    table: Tensor,
}

/// The tokens, and the times of all the steps after the prompt's.
#[derive(Default)]
struct Answer {
    tokens: Vec<u32>,
    in_layers: Duration,
    in_ends: Duration,
}

impl App {
    fn load() -> Outcome<App> {
        // This also brings the three files that the app reads into the Hub's cache.
        let model = Model::open(MODEL)?;
        let cache = std::env::var_os("HF_HUB_CACHE")
            .map_or_else(hf_hub::Cache::from_env, |path| hf_hub::Cache::new(path.into()));
        let file = |name: &str| -> Outcome<PathBuf> {
            Ok(cache.model(MODEL.into()).get(name).ok_or(format!("{name} is missing"))?)
        };
        let config: Config = serde_json::from_slice(&std::fs::read(file("config.json")?)?)?;
        let bytes = std::fs::read(file("model.safetensors")?)?;
        let weights = VarBuilder::from_buffered_safetensors(bytes, DType::F32, &candle_core::Device::Cpu)?;
        let table = weights.get((config.vocab_size, config.hidden_size), "model.embed_tokens.weight")?;
        let (tokenizer, layers) = (Tokenizer::from_file(file("tokenizer.json")?)?, Layers::load(config, &weights)?);
        Ok(App { model, config, tokenizer, layers, table })
    }

    fn bookend(&self, options: Options) -> Outcome<Bookend> {
        Ok(Bookend(Engine::new(options)?.load(&self.model)?, Sampler::new(Sampling::greedy())?))
    }

    fn answer(&self, ends: &mut dyn Ends, prompt: &str, most: usize) -> Outcome<Answer> {
        let turn = |role: &str, text: &str| format!("<|im_start|>{role}\n{text}<|im_end|>\n");
        let chat = turn("system", SYSTEM) + &turn("user", prompt) + "<|im_start|>assistant\n";
        let (mut layers, mut answer) = (self.layers.clone(), Answer::default());
        let state = layers.forward(ends.embed(self.tokenizer.encode(chat, false)?.get_ids())?)?;
        let mut token = ends.next_token(&state)?;
        answer.tokens.push(token);
        while token != self.config.eos_token_id && answer.tokens.len() < most {
            let start = Instant::now();
            let rows = ends.embed(&[token])?;
            let embedded = Instant::now();
            let state = layers.forward(rows)?;
            let in_layers = embedded.elapsed();
            token = ends.next_token(&state)?;
            answer.tokens.push(token);
            answer.in_layers += in_layers;
            answer.in_ends += start.elapsed() - in_layers;
        }
        Ok(answer)
    }
}

impl Answer {
    fn report(&self, ends: &str) {
        let (steps, in_ends) = (self.tokens.len() as f64 - 1.0, self.in_ends.as_secs_f64());
        let total = self.in_layers.as_secs_f64() + in_ends;
        if steps > 0.0 {
            let (rate, each, share) = (steps / total, 1e3 * in_ends / steps, 100.0 * in_ends / total);
            println!("{rate:6.1} tokens/s; the ends take {each:6.2} ms a token, {share:4.1}% of the time, on {ends}");
        }
    }
}

fn main() -> Outcome {
    let (args, app) = (Args::parse(), App::load()?);
    let (options, most) = (Options::default().device(args.device), args.tokens.into());
    let mut ends = app.bookend(options.clone())?;
    let ours = app.answer(&mut ends, &args.prompt, most)?;
    println!("{}\n", app.tokenizer.decode(&ours.tokens, true)?);
    ours.report(&format!("bookend, {}", ends.0.placement().device));

    let mut ends = app.bookend(options.screen(&Sampling::greedy()).screen_auto())?;
    let screened = app.answer(&mut ends, &args.prompt, most)?;
    let read = ends.0.counters().bytes_read as f64 / (screened.tokens.len() as u64 * app.model.size()) as f64;
    screened.report(&format!("bookend, screened: it read {:.0}% of the bytes", 100.0 * read));
    let theirs = app.answer(&mut Candle(app.table.clone()), &args.prompt, most)?;
    theirs.report("candle, cpu");
    for (name, other) in [("screening", screened), ("candle's ends", theirs)] {
        if other.tokens != ours.tokens {
            println!("{name} gave other tokens");
        }
    }
    Ok(())
}

/// `tests/fixtures/make/generate_fixture.py` records transformers' answers.
#[test]
fn greedy_answers_are_those_of_transformers_on_either_device() {
    let expected: Vec<(String, Vec<u32>)> = serde_json::from_str(include_str!("../expected.json")).unwrap();
    let app = App::load().unwrap();
    for (device, screens) in
        [Device::Cpu, Device::Gpu].into_iter().flat_map(|device| [(device.clone(), false), (device, true)])
    {
        let options = Options::default().device(device.clone());
        let mut ends = app.bookend(if screens { options.screen(&Sampling::greedy()) } else { options }).unwrap();
        ends.0.finish_sketch().unwrap();
        for (prompt, tokens) in expected.iter().take(if screens { 1 } else { usize::MAX }) {
            assert_eq!(app.answer(&mut ends, prompt, 48).unwrap().tokens, *tokens, "{device:?}");
        }
        let counters = ends.0.counters();
        assert!(ends.0.fault().is_none() && counters.violations == 0);
        assert_eq!(counters.rows_rescored > 0, screens, "{counters:?}");
    }
}
