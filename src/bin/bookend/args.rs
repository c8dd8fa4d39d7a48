//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use bookend::bench::Op;
use bookend::{Format, Sampling};
use clap::{Args, Parser, ValueEnum};

use crate::estimate::PRESETS;
use crate::setup::{Hardware, Load, Screen};

const MODEL_HELP: &str = "A .safetensors or .gguf file, a shard, an index file, a model folder or a Hugging Face id";

/// The two ends of a language model: ids to vectors, and hidden states to logits.
#[derive(Parser)]
#[command(name = "bookend", version)]
pub enum Command {
    /// List the devices, best first
    Devices {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show a model's tables, scales and placement
    Inspect(Inspect),
    /// Work out sizes, flops and time floors for each format
    Estimate(Estimate),
    /// Gather the embedding rows of token ids
    Embed(Embed),
    /// Project hidden states to logits
    Project(Project),
    /// Draw a token from each hidden state, as the steps of one sequence
    Sample(Sample),
    /// Measure what compressing the head costs on your hidden states
    Quality(Quality),
    /// Time the operations, on a model or on random tables
    Bench(Bench),
}

impl Command {
    pub fn threads(&self) -> Option<u16> {
        match self {
            Command::Devices { .. } | Command::Estimate(_) => None,
            Command::Inspect(Inspect { hardware, .. })
            | Command::Embed(Embed { hardware, .. })
            | Command::Project(Project { hardware, .. })
            | Command::Sample(Sample { hardware, .. })
            | Command::Quality(Quality { hardware, .. })
            | Command::Bench(Bench { hardware, .. }) => hardware.threads,
        }
    }
}

#[derive(Args)]
pub struct Inspect {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    /// The usual tokens in a projection, for the planner
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pub batch: u32,
    #[command(flatten)]
    pub screen: Screen,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub hardware: Hardware,
}

#[derive(Args)]
pub struct Embed {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    /// Ids such as 5,17,9, or a .npy file of integers
    #[arg(long, allow_hyphen_values = true)]
    pub ids: OsString,
    /// Where to write the rows, as f32 [ids, width]
    #[arg(long, value_name = "ROWS.npy")]
    pub out: PathBuf,
    /// The order of the output's dimensions
    #[arg(long, default_value = "token-first")]
    pub layout: Layout,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub hardware: Hardware,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Layout {
    /// As ids, then width
    TokenFirst,
    /// As width, then ids
    ChannelFirst,
}

#[derive(Args)]
pub struct Project {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    /// States after the final norm: f16, f32 or f64, [width] or [n, width]
    #[arg(long, value_name = "HIDDEN.npy")]
    pub hidden: PathBuf,
    /// Where to write the logits, as f32 [rows] or [n, rows]
    #[arg(long, value_name = "LOGITS.npy")]
    pub out: PathBuf,
    /// Never round hidden states, even for a block-quantised table
    #[arg(long)]
    pub exact: bool,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub hardware: Hardware,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct Sample {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    /// States after the final norm: f16, f32 or f64, [width] or [n, width]
    #[arg(long, value_name = "HIDDEN.npy")]
    pub hidden: PathBuf,
    #[command(flatten)]
    pub draw: Draw,
    /// The allowed tokens, as 32-bit words with the lowest bit first: [words], or [n, words] for a mask at each step
    #[arg(long, value_name = "WORDS.npy")]
    pub mask: Option<PathBuf>,
    /// Tokens before the first step, for the penalties: such as 5,17,9, or a .npy file
    #[arg(long, value_name = "IDS")]
    pub prompt: Option<OsString>,
    /// The ids from this one on are padding [default: from the tokenizer]
    #[arg(long, value_name = "N")]
    pub token_count: Option<usize>,
    /// Also list this many of the likeliest tokens at each step, with their log-probabilities
    #[arg(long, value_name = "N")]
    pub candidates: Option<usize>,
    /// Never round hidden states, so that a seed gives the same tokens on every device
    #[arg(long)]
    pub exact: bool,
    #[command(flatten)]
    pub screen: Screen,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub hardware: Hardware,
}

#[derive(Args)]
pub struct Draw {
    /// Divides the logits; 0 is greedy
    #[arg(long, value_name = "T", default_value = "1")]
    temperature: f32,
    /// Keep the K best tokens; 0 keeps all
    #[arg(long, value_name = "K", default_value = "0")]
    top_k: usize,
    /// Keep the fewest best tokens that have this share of the probability
    #[arg(long, value_name = "P", default_value = "1")]
    top_p: f32,
    /// Keep the tokens with at least this share of the best one's probability
    #[arg(long, value_name = "P", default_value = "0")]
    min_p: f32,
    /// Chooses the noise
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    /// Add to some tokens' logits, such as 17=2.5,9=-inf
    #[arg(long, value_name = "ID=X", value_delimiter = ',', value_parser = bias)]
    logit_bias: Vec<(u32, f32)>,
    /// Divides the logit of a token that has come before, or multiplies a negative one
    #[arg(long, value_name = "X", default_value = "1")]
    repetition_penalty: f32,
    /// Taken off a token's logit for each time that it has come
    #[arg(long, value_name = "X", default_value = "0")]
    frequency_penalty: f32,
    /// Taken off the logit of a token that has come
    #[arg(long, value_name = "X", default_value = "0")]
    presence_penalty: f32,
}

impl Draw {
    pub fn sampling(&self) -> Sampling {
        let sampling = Sampling::default().temperature(self.temperature).top_k(self.top_k).top_p(self.top_p);
        let sampling = sampling.min_p(self.min_p).seed(self.seed).repetition_penalty(self.repetition_penalty);
        let sampling = sampling.frequency_penalty(self.frequency_penalty).presence_penalty(self.presence_penalty);
        self.logit_bias.iter().fold(sampling, |sampling, &(id, bias)| sampling.bias(id, bias))
    }
}

#[derive(Args)]
#[command(mut_arg("compress", |arg| arg.required(true)), mut_arg("mmap", |arg| arg.hide(true).conflicts_with("compress")))]
#[command(mut_arg("compress_only", |arg| arg.hide(true).conflicts_with("compress")))]
pub struct Quality {
    #[arg(help = MODEL_HELP)]
    pub model: PathBuf,
    /// States after the final norm: f16, f32 or f64, [width] or [n, width]
    #[arg(long, value_name = "HIDDEN.npy")]
    pub hidden: PathBuf,
    /// The token that should follow each state, for the cross-entropy
    #[arg(long, value_name = "IDS.npy", allow_hyphen_values = true)]
    pub targets: Option<OsString>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub hardware: Hardware,
}

#[derive(Args)]
pub struct Estimate {
    #[arg(required_unless_present = "shape", conflicts_with = "shape")]
    #[arg(help = format!("{MODEL_HELP}, or one of {}", PRESETS.map(|preset| preset.0).join(", ")))]
    pub model: Option<PathBuf>,
    /// The table's shape
    #[arg(long, value_name = "ROWSxWIDTH", value_parser = shape)]
    pub shape: Option<(usize, usize)>,
    /// The formats to show [default: all that fit the width]
    #[arg(long, value_delimiter = ',')]
    pub format: Vec<Format>,
    /// Tokens in a projection
    #[arg(long, default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pub batch: u32,
    /// Memory bandwidth for the time floor, in GB/s
    #[arg(long, value_name = "GB/S", default_value = "100", value_parser = bandwidth)]
    pub bandwidth: f64,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Bench {
    #[arg(help = MODEL_HELP, conflicts_with_all = ["shape", "format"])]
    pub model: Option<PathBuf>,
    /// The shape of the random tables [default: 128256x2048; on a software adapter, 4096x2048]
    #[arg(long, value_name = "ROWSxWIDTH", value_parser = shape)]
    pub shape: Option<(usize, usize)>,
    /// The operations to time
    #[arg(long, value_delimiter = ',', default_value = "embed,project,sample")]
    pub op: Vec<Op>,
    /// The formats of the random tables [default: those of f16,bf16,q8_0,q6_k,q4_k,q4_0 that fit the width]
    #[arg(long, value_delimiter = ',')]
    pub format: Vec<Format>,
    /// Tokens in a call
    #[arg(long, value_delimiter = ',', default_value = "1,8,64", value_parser = clap::value_parser!(u32).range(1..))]
    pub batch: Vec<u32>,
    /// Never round hidden states, even for a block-quantised table
    #[arg(long)]
    pub exact: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub load: Load,
    #[command(flatten)]
    pub hardware: Hardware,
}

fn shape(text: &str) -> Result<(usize, usize), &'static str> {
    let parts = text
        .split_once(['x', 'X'])
        .and_then(|(rows, width)| Some((rows.trim().parse().ok()?, width.trim().parse().ok()?)));
    parts.filter(|&(rows, width)| rows > 0 && width > 0).ok_or("expected ROWSxWIDTH, such as 128256x2048")
}

fn bias(text: &str) -> Result<(u32, f32), &'static str> {
    let parts = text.split_once('=').and_then(|(id, bias)| Some((id.trim().parse().ok()?, bias.trim().parse().ok()?)));
    parts.ok_or("expected ID=BIAS, such as 17=2.5 or 9=-inf")
}

fn bandwidth(text: &str) -> Result<f64, &'static str> {
    let number = text.to_lowercase().trim_end_matches("gb/s").trim().parse().ok();
    number.filter(|number: &f64| number.is_normal() && *number > 0.0).ok_or("expected GB/s, above zero")
}
