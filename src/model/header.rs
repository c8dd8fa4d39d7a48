//! What the start of a weights file says, in any container.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::graph::Graph;
use super::settings::Settings;
use crate::error::{Error, Result, ensure, error};
use crate::table::Plane;
use kernels::format::Format;

/// The most tensors in one file. The largest models have about 140,000 over all their files.
pub(super) const MAX_TENSORS: u64 = 1 << 20;
/// The most dimensions of a tensor.
pub(super) const MAX_DIMENSIONS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Container {
    Safetensors,
    Gguf,
    Onnx,
}

#[derive(Clone, Debug)]
pub(super) struct Tensor {
    /// The file's name for the type.
    pub type_name: String,
    pub format: Option<Format>,
    /// Outermost first.
    pub shape: Vec<u64>,
    /// From the start of the file.
    pub offset: u64,
    /// Zero where the type is unknown and the file does not say.
    pub len: u64,
    pub elsewhere: Option<Elsewhere>,
}

/// Where an ONNX tensor's bytes are, if they do not lie in its file as they are.
#[derive(Clone, Debug)]
pub(super) enum Elsewhere {
    /// In a file of this name beside it.
    File(String),
    Decoded(Arc<[u8]>),
}

#[derive(Clone, Debug)]
pub(super) struct Header {
    pub container: Container,
    pub tensors: BTreeMap<String, Tensor>,
    /// GGUF's scalar metadata, or safetensors' `__metadata__`.
    pub metadata: Settings,
    /// The bytes that the header takes.
    pub len: usize,
    pub graph: Option<Arc<Graph>>,
}

/// Why a header was not read.
#[derive(Debug)]
pub(super) enum Stop {
    /// The file is long enough, but the bytes given are not.
    NeedsMore,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Stop::Failed(error)
    }
}

impl Header {
    /// Refuses part of a split GGUF without the rest: a head in another shard would pass for a tied one.
    pub fn check_shards(&self, found: usize) -> Result<()> {
        let count =
            if self.container == Container::Gguf { self.metadata.number("split.count")?.unwrap_or(1.0) } else { 1.0 };
        ensure!(
            count <= 1.0 || count == found as f64,
            Model,
            "the file is one of {count} shards, but {found} came with it; they need names like m-00001-of-{count:05}.gguf"
        );
        Ok(())
    }
}

impl Tensor {
    /// Its bytes, from those of the file that holds them.
    pub fn bytes(&self, name: &str, file: &Plane) -> Result<Plane> {
        if let Some(Elsewhere::Decoded(bytes)) = &self.elsewhere {
            return Ok(Plane::lent(bytes.clone()));
        }
        let (end, size) = (self.offset.saturating_add(self.len), file.len());
        let truncated =
            || error!(Model, "the file is truncated: tensor {name:?} ends at byte {end}, but the file has {size}");
        file.slice(self.offset, self.len).ok_or_else(truncated)
    }
}
