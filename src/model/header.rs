//! What the start of a weights file says, in any container.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::settings::Settings;
use super::{gguf, onnx, safetensors};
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
    pub graph: Option<Arc<onnx::Graph>>,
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
    /// Parses the `start` of a safetensors or GGUF file of `file_len` bytes. `None` if the header is longer than `start`.
    pub fn parse(start: &[u8], file_len: u64) -> Result<Option<Header>> {
        ensure!(file_len > 0, Model, "the file is empty");
        let parsed =
            if start.starts_with(b"GGUF") { gguf::parse(start, file_len) } else { safetensors::parse(start, file_len) };
        let header = match parsed {
            Ok(header) => header,
            Err(Stop::NeedsMore) => return Ok(None),
            Err(Stop::Failed(error)) => return Err(mistaken_file(start).unwrap_or(error)),
        };
        let end = |tensor: &Tensor| u128::from(tensor.offset) + u128::from(tensor.len);
        if let Some((name, tensor)) = header.tensors.iter().max_by_key(|(_, tensor)| end(tensor)) {
            ensure!(
                end(tensor) <= u128::from(file_len),
                Model,
                "the file is truncated, or its header is wrong: tensor {name:?} ends at byte {}, but the file has {file_len}",
                end(tensor)
            );
        }
        Ok(Some(header))
    }

    /// The header of any file that is in host memory.
    pub fn parse_whole(file: &Plane) -> Result<Header> {
        if !onnx::is_onnx(file.bytes()) {
            return Header::parse(file.bytes(), file.len())?.ok_or_else(|| error!(Model, "the file is truncated"));
        }
        match std::pin::pin!(onnx::header(file)).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(header) => header,
            Poll::Pending => unreachable!("host memory is read with no wait"),
        }
    }

    pub fn is_mlx(&self) -> bool {
        matches!(self.metadata.text("format"), Ok(Some("mlx")))
    }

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

/// Names what people often have in place of weights.
fn mistaken_file(start: &[u8]) -> Option<Error> {
    const KINDS: [(&[u8], &str); 7] = [
        (b"version https://git-lfs", "a git-lfs pointer, not the weights; fetch them with `git lfs pull`"),
        (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; convert it to safetensors"),
        (b"\x80\x02\x8a", "a PyTorch pickle; convert it to safetensors"),
        (b"\x93NUMPY", "a NumPy array, not a safetensors or GGUF model"),
        (b"<!DOCTYPE", "a web page, not the weights; download the file itself"),
        (b"<html", "a web page, not the weights; download the file itself"),
        (b"tjgg", "in the GGML format that came before GGUF; convert it to GGUF"),
    ];
    let start = start.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(start).trim_ascii_start();
    let begins = |magic: &[u8]| start.get(..magic.len()).is_some_and(|start| start.eq_ignore_ascii_case(magic));
    KINDS.iter().find(|(magic, _)| begins(magic)).map(|(_, kind)| error!(Model, "the file is {kind}"))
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
