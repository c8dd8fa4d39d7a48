//! The flags that open a model and choose the hardware.

use std::path::Path;

use bookend::{Device, Format, Loader, Model, Options, Sampling, Tier};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};

use crate::progress;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum End {
    Embedding,
    Head,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Loading")]
pub struct Load {
    /// Compress the tables while loading; this changes the answers
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    #[arg(value_parser = PossibleValuesParser::new(["sfp", "fp8", "q8_0", "q4_0", "f16", "bf16"]).try_map(|name| name.parse::<Format>()))]
    pub compress: Option<Format>,
    /// Compress just one of the tables
    #[arg(long, value_name = "TABLE", requires = "compress")]
    compress_only: Option<End>,
    /// Keep the tables mapped from their files, even with --compress
    #[arg(long)]
    mmap: bool,
    /// Take the embedding from this tensor
    #[arg(long, value_name = "TENSOR")]
    embedding_name: Option<String>,
    /// Take the head from this tensor
    #[arg(long, value_name = "TENSOR")]
    head_name: Option<String>,
    /// Take the head's bias from this tensor
    #[arg(long, value_name = "TENSOR")]
    bias_name: Option<String>,
    /// Multiply rows by this, in place of the model's own scale
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    embedding_scale: Option<f32>,
    /// Multiply dot products by this, in place of the model's own scale
    #[arg(long, value_name = "X", allow_negative_numbers = true)]
    logit_scale: Option<f32>,
    /// Use this soft-cap, or none if it is 0
    #[arg(long, value_name = "X")]
    soft_cap: Option<f32>,
}

impl Load {
    pub fn uncompressed(&self) -> Load {
        Load { compress: None, ..self.clone() }
    }

    /// If the command uses only the end `used`, the other is not compressed.
    pub fn open(&self, hardware: &Hardware, model: &Path, used: Option<End>) -> bookend::Result<Model> {
        self.open_with(hardware.loader().tokenizer(false), model, used)
    }

    pub fn open_with(&self, loader: Loader, model: &Path, used: Option<End>) -> bookend::Result<Model> {
        let mut loader = loader.progress(progress::bar()).mapped(self.mmap);
        let format_for =
            |end| self.compress.filter(|_| [used, self.compress_only].iter().flatten().all(|&only| only == end));
        if let Some(format) = format_for(End::Embedding) {
            loader = loader.compress_embedding(format);
        }
        if let Some(format) = format_for(End::Head) {
            loader = loader.compress_head(format);
        }
        if let Some(name) = &self.embedding_name {
            loader = loader.embedding_name(name);
        }
        if let Some(name) = &self.head_name {
            loader = loader.head_name(name);
        }
        if let Some(name) = &self.bias_name {
            loader = loader.bias_name(name);
        }
        let mut model = loader.open(model)?;
        if let Some(scale) = self.embedding_scale {
            model = model.with_embedding(model.embedding()?.clone().with_scale(scale)?)?;
        }
        if let Some(scale) = self.logit_scale {
            model = model.with_head(model.head()?.clone().with_scale(scale)?)?;
        }
        if let Some(cap) = self.soft_cap {
            model = model.with_head(model.head()?.clone().with_soft_cap((cap != 0.0).then_some(cap))?)?;
        }
        Ok(model)
    }
}

#[derive(Args)]
pub struct Screen {
    /// Scan a small sketch of the head, and score only the rows that could win; implies --exact, but --screen=auto does not, and
    /// leaves the sketch out where it would not read fewer bytes
    #[arg(long, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "exact")]
    screen: Option<When>,
    /// Screen with a sketch of 2, 3 or 4 bits a weight [default: from the sampling settings]
    #[arg(long, value_name = "BITS", value_parser = clap::value_parser!(u32).range(2..=4))]
    sketch_bits: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum When {
    Exact,
    Auto,
}

impl Screen {
    pub fn is_automatic(&self) -> bool {
        self.screen == Some(When::Auto)
    }

    pub fn apply(&self, options: Options, usual: &Sampling) -> Options {
        let options = if self.screen.is_some() { options.screen(usual) } else { options };
        let options = if self.is_automatic() { options.screen_auto() } else { options };
        self.sketch_bits.into_iter().fold(options, Options::sketch_bits)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Hardware")]
pub struct Hardware {
    /// auto, cpu, gpu, or an index or part of a name from `bookend devices`
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// Threads for the CPU kernels and for compression [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The largest GPU binding, in bytes or such as 64MiB
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_binding: Option<u64>,
    /// Where the tables go; if they cannot, that is an error
    #[arg(long, default_value = "auto")]
    placement: Place,
    /// The same, for the embedding alone
    #[arg(long, value_name = "PLACEMENT", hide_possible_values = true)]
    embedding_placement: Option<Place>,
    /// The same, for the head alone
    #[arg(long, value_name = "PLACEMENT", hide_possible_values = true)]
    head_placement: Option<Place>,
    /// The most that a GPU holds or shares; the CPU takes the other rows [default: half of a discrete card]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    gpu_budget: Option<u64>,
    /// Another GPU for rows that do not fit; may be repeated
    #[arg(long, value_name = "DEVICE")]
    spill_to: Vec<Device>,
    /// Copy a head that stays on the CPU into the order that its kernels read fastest; the file's pages are released
    /// [default: true, unless it is screened or --exact]
    #[arg(long, value_name = "WHETHER", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    repack: Option<bool>,
    /// Ignore what `bookend tune` has stored
    #[arg(long)]
    no_tuning: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Place {
    /// The planner chooses
    Auto,
    /// The GPU reads the host's bytes in place
    Shared,
    /// The GPU gets a copy
    Device,
    /// The CPU reads the host's bytes
    Host,
    /// With --screen: the GPU gets the head's sketch, and the CPU rescores from the host's bytes
    Sketch,
}

impl Place {
    fn tier(self) -> Option<Tier> {
        match self {
            Place::Auto => None,
            Place::Shared => Some(Tier::Shared),
            Place::Device => Some(Tier::Device),
            Place::Host => Some(Tier::Host),
            Place::Sketch => Some(Tier::Sketch),
        }
    }
}

impl Hardware {
    pub fn loader(&self) -> Loader {
        Loader::new().options(&self.options(false))
    }

    pub fn options(&self, exact: bool) -> Options {
        let mut options = Options::default().device(self.device.clone()).tuning(!self.no_tuning);
        options = self.repack.into_iter().fold(options, Options::repack);
        options = self.threads.map(usize::from).into_iter().fold(options, Options::threads);
        options = self.spill_to.iter().cloned().fold(options, Options::spill_to);
        if let Some(bytes) = self.max_binding {
            options = options.max_binding(bytes);
        }
        if let Some(bytes) = self.gpu_budget {
            options = options.gpu_budget(bytes);
        }
        if let Some(tier) = self.embedding_placement.unwrap_or(self.placement).tier() {
            options = options.embedding_placement(tier);
        }
        if let Some(tier) = self.head_placement.unwrap_or(self.placement).tier() {
            options = options.head_placement(tier);
        }
        if exact { options.precision(bookend::Precision::Exact) } else { options }
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    const EXPECTED: &str = "expected bytes, or a size such as 64MiB or 1.5GB";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit: u64 = match unit.to_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        "kb" => 1_000,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        _ => return Err(EXPECTED),
    };
    number
        .trim()
        .parse()
        .ok()
        .filter(|&number: &f64| number >= 0.0)
        .map(|number| (number * unit as f64) as u64)
        .ok_or(EXPECTED)
}
