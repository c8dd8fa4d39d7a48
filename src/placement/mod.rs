//! Where a model's tables go, and why. Pure functions of plain facts.

mod choose;
mod facts;
mod plan;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;

pub(crate) use choose::choose;
pub(crate) use facts::{Offer, Tables, Wishes};
pub(crate) use plan::plan;
use serde::Serialize;

use crate::device::DeviceInfo;

/// Where rows of a table lie, and so which processor reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tier {
    /// In host memory, which a GPU and the CPU both read. There is one copy.
    Shared,
    /// In a GPU's own buffers.
    Device,
    /// In host memory, which the CPU reads.
    Host,
    /// For a screened head: only its sketch is in a GPU's buffers. The rows stay in host memory, where the CPU rescores
    /// them and does every full scan. For an embedding, it means [`Tier::Host`].
    Sketch,
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Tier::Shared => "shared",
            Tier::Device => "device",
            Tier::Host => "host",
            Tier::Sketch => "sketch",
        })
    }
}

/// Where a vocabulary runs, and why.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Placement {
    /// The device that runs the head, or its first part. Without a head, the one that runs the embedding.
    pub device: DeviceInfo,
    /// The parts of the embedding, in order of their rows. Empty if the model has none.
    pub embedding: Vec<Part>,
    /// The parts of the head. They run at the same time.
    pub head: Vec<Part>,
    /// The bits a weight of the head's sketch, if it is screened. Each part's sketch is on that part's device.
    pub sketch_bits: Option<u32>,
    /// The memory that all this takes.
    pub bytes: TierBytes,
    /// Why, in sentences for people to read. Their wording may change.
    pub reasons: Vec<String>,
    /// Each step down from the first plan, such as after a refused import or a failed allocation. Empty if there was
    /// none.
    pub setbacks: Vec<String>,
    /// The times that chose between the GPU and the CPU. `None` where there was no such choice to make.
    pub race: Option<Race>,
}

/// How long a token takes through the head on each side, going by a short race at load or the memory of one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Race {
    /// The tokens in a call.
    pub batch: usize,
    /// The milliseconds of a call on the CPU.
    pub cpu_ms: f64,
    /// Those on the GPU, with the trip there and back.
    pub gpu_ms: f64,
}

impl Race {
    pub(crate) fn cpu_won(self) -> bool {
        self.cpu_ms <= self.gpu_ms
    }
}

/// A range of a table's rows, and where they are.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// The token ids of the rows.
    pub rows: Range<usize>,
    /// Where they lie.
    pub tier: Tier,
    /// The processor that reads them.
    pub device: DeviceInfo,
    /// Their size. On a GPU, it is what that holds or reads for them, with the scales, the bias and the sketch.
    pub bytes: u64,
    /// The position of `device` among the engine's GPUs.
    #[serde(skip)]
    pub(crate) gpu: Option<usize>,
}

/// The bytes in each [`Tier`]. Rows that both ends read from one place count once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TierBytes {
    /// Host memory that a GPU and the CPU both read.
    pub shared: u64,
    /// GPU buffers: tables, scales, the bias, the sketch and the row cache.
    pub device: u64,
    /// Host memory that only the CPU reads.
    pub host: u64,
    /// The part of `device` that is the cache of the embedding's host rows.
    pub row_cache: u64,
    /// The part of `device` and `host` that is the head's sketch.
    pub sketch: u64,
}
