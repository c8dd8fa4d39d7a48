//! A benchmark's results, read from its JSON.

mod entry;
mod form;
mod page;
mod roofline;
mod sheet;
mod tables;

use std::io::Read;
use std::path::Path;

use bookend::bench::{Ceilings, System};
pub use form::Form;
pub use page::page;
use serde::Deserialize;
use serde_json::Value;

use crate::outcome::Outcome;

/// A run of every preset and format is a few megabytes.
const MOST_BYTES: u64 = 256 << 20;

/// Names are plain text here, and most keys optional, so that the files of other versions open too.
#[derive(Deserialize)]
pub struct Run {
    #[serde(skip)]
    label: String,
    #[serde(skip)]
    json: Value,
    #[serde(default)]
    version: String,
    #[serde(default)]
    system: System,
    devices: Vec<Device>,
    results: Vec<Timing>,
    #[serde(default)]
    loads: Vec<Load>,
    #[serde(default)]
    skipped: Vec<Skipped>,
    recommendation: Option<Recommendation>,
}

#[derive(Deserialize)]
struct Device {
    name: String,
    kind: String,
    backend: String,
    #[serde(default)]
    driver: String,
    threads: Option<usize>,
    #[serde(default)]
    tuned: bool,
    #[serde(flatten)]
    ceilings: Ceilings,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Timing {
    op: String,
    device: String,
    device_index: Option<usize>,
    format: String,
    rows: u64,
    width: u64,
    batch: u64,
    states: Option<String>,
    #[serde(default)]
    may_be_cached: bool,
    median_ms: f64,
    p10_ms: Option<f64>,
    p90_ms: Option<f64>,
    kernel_ms: Option<f64>,
    gb_per_s: Option<f64>,
    gflop_per_s: Option<f64>,
    bound: Option<String>,
    ceiling_share: Option<f64>,
}

#[derive(Deserialize)]
struct Load {
    device_index: usize,
    placement: String,
    format: String,
    rows: u64,
    width: u64,
    load_ms: f64,
    bytes: Bytes,
    resident_growth: Option<u64>,
    project_ms: Option<f64>,
}

#[derive(Deserialize)]
struct Bytes {
    device: u64,
}

#[derive(Deserialize)]
struct Skipped {
    device_index: usize,
    format: String,
    rows: u64,
    width: u64,
    op: Option<String>,
    batch: Option<u64>,
    reason: String,
    failed: bool,
}

#[derive(Deserialize)]
struct Recommendation {
    text: Vec<String>,
}

impl Run {
    pub fn new(label: String, json: Value) -> Outcome<Run> {
        match json.get("schema").map(Value::as_u64) {
            Some(Some(1)) => {}
            Some(Some(later @ 2..)) => {
                return Err(format!("its schema is {later}, from a later bookend; this one reads 1").into());
            }
            _ => return Err("it has no schema, so it is not from `bookend bench --json`".into()),
        }
        let run = Run::deserialize(&json).map_err(|cause| format!("it is not from `bookend bench --json`: {cause}"))?;
        if let Some(result) = run.results.iter().find(|result| !(result.median_ms > 0.0 && result.batch > 0)) {
            return Err(format!(
                "a result has a batch of {} and a median of {} ms; both must be above zero",
                result.batch, result.median_ms
            )
            .into());
        }
        Ok(Run { label, json, ..run })
    }

    /// PowerShell's `>` writes UTF-16.
    pub fn open(path: &Path) -> Outcome<Run> {
        let mut bytes = Vec::new();
        if std::fs::File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut bytes)? as u64 > MOST_BYTES {
            return Err(format!("it is past the limit of {MOST_BYTES} bytes").into());
        }
        let json = serde_json::from_str(&bookend::bench::decode_text(&bytes))
            .map_err(|cause| format!("it is not JSON: {cause}"))?;
        Run::new(path.file_stem().unwrap_or_default().to_string_lossy().into(), json)
    }

    fn results_of(&self, index: usize) -> impl Iterator<Item = &Timing> {
        let name = &self.devices[index].name;
        self.results
            .iter()
            .filter(move |result| result.device_index.map_or(result.device == *name, |ours| ours == index))
    }

    /// What the device is called where it stands beside others.
    fn title(&self, device: &Device) -> String {
        let name = if device.kind == "cpu" && !self.system.cpu.is_empty() { &self.system.cpu } else { &device.name };
        let kind = match (device.kind.as_str(), device.threads) {
            ("cpu", Some(1)) => "CPU, 1 thread".into(),
            ("cpu", Some(threads)) => format!("CPU, {threads} threads"),
            ("software", _) => "software adapter".into(),
            ("discrete" | "integrated", _) => format!("{} GPU", device.kind),
            (kind, _) => if kind == "cpu" { "CPU" } else { "GPU" }.into(),
        };
        format!("{name} ({kind}, {})", device.backend)
    }
}

pub fn system_line(system: &System) -> String {
    let System { os, arch, cpu, cores, memory, browser } = system;
    let sizes = [
        cores.map(|cores| format!("{cores} cores")),
        memory.map(|bytes| format!("{} of memory", indicatif::HumanBytes(bytes))),
    ];
    let parts = [os, arch, cpu].map(|part| Some(part.clone())).into_iter().chain(sizes).chain([browser.clone()]);
    parts.flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// Text from a driver or a file, with nothing in it that a terminal would obey.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// About three digits.
fn figure(value: f64) -> String {
    let decimals = if value.is_normal() { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) } else { 0.0 };
    format!("{value:.*}", decimals as usize)
}
