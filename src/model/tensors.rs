//! A checkpoint's named tensors, and reading the small ones.

use std::sync::Arc;

use super::graph::Graph;
use super::header::{Container, Tensor};
use super::settings::Settings;
use crate::error::{Result, ensure, error};
use crate::memory;
use crate::table::Plane;
use kernels::format::Format;

/// peft's files beside a model's weights.
pub(super) struct Adapter {
    /// adapter_config.json.
    pub settings: Settings,
    /// Its tensors, each after [`Adapter::MARK`]. They can be fetched, but are not among [`Tensors::names`].
    pub names: Vec<String>,
}

impl Adapter {
    pub const MARK: &str = "the adapter's ";
}

/// A checkpoint, however it is stored.
pub(super) trait Tensors {
    fn container(&self) -> Container;
    /// An ONNX file's.
    fn graph(&self) -> Option<Arc<Graph>>;
    /// config.json, or the GGUF metadata. Empty if there is none.
    fn settings(&self) -> &Settings;
    /// That of each file whose header has been read.
    fn metadata(&self) -> Vec<&Settings>;
    fn names(&self) -> Vec<&str>;
    fn has(&self, name: &str) -> bool;
    /// The description of a tensor that it has, without fetching its file.
    fn describe(&mut self, name: &str) -> Result<Tensor>;
    /// The description and the bytes of a tensor that it has.
    fn fetch(&mut self, name: &str) -> Result<(Tensor, Plane)>;
    fn was_fetched(&self, name: &str) -> bool;

    /// Some fetched bytes, in host memory.
    fn hold(&self, bytes: Plane) -> Result<Plane> {
        Ok(bytes)
    }

    /// A tensor whose bytes must be in host memory: a small one, or a table to rearrange.
    fn fetch_small(&mut self, name: &str) -> Result<(Tensor, Plane)> {
        let (tensor, bytes) = self.fetch(name)?;
        Ok((tensor, self.hold(bytes)?))
    }

    /// The tokenizer's count, from its files.
    fn token_count(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The settings for `generate` and their file, if they are not among the model's.
    fn generation(&self) -> Option<(&'static str, Result<Settings>)> {
        None
    }

    fn adapter(&self) -> Option<&Adapter> {
        None
    }

    /// The files in a model's own folder that hold none of its tensors, as far as those can be listed.
    fn other_files(&self) -> Vec<String> {
        Vec::new()
    }
}

/// A few tensor names, those that look like a table's first, for an error message.
pub(super) fn listing(source: &dyn Tensors) -> String {
    const SHOWN: usize = 6;
    let mut names = source.names();
    names.sort_by_key(|name| !["emb", "head", "wte", "output"].iter().any(|part| name.contains(part)));
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    match names.len() {
        0 => "There are no tensors".into(),
        count @ ..=SHOWN => format!("The {count} tensors are {}", shown.join(", ")),
        count => format!("The {count} tensors include {}", shown.join(", ")),
    }
}

pub(super) fn with_tensor<T>(
    source: &mut dyn Tensors,
    (name, is_small): (&str, bool),
    convert: impl FnOnce(&mut dyn Tensors, Tensor, Plane) -> Result<T>,
) -> Result<T> {
    ensure!(source.has(name), Model, "there is no tensor {name:?}. {}", listing(source));
    let (tensor, bytes) = if is_small { source.fetch_small(name) } else { source.fetch(name) }?;
    convert(source, tensor, bytes).map_err(|error| error.in_file(format_args!("tensor {name:?}")))
}

pub(super) fn format_of(tensor: &Tensor) -> Result<Format> {
    let unknown = || {
        error!(
            Unsupported,
            "its type is {}, which bookend does not read; it reads {}",
            tensor.type_name,
            Format::names()
        )
    };
    tensor.format.ok_or_else(unknown)
}

pub(super) fn two_dimensions(tensor: &Tensor) -> Result<[u64; 2]> {
    tensor.shape[..]
        .try_into()
        .map_err(|_| error!(Model, "its shape is {:?}; a table has two dimensions", tensor.shape))
}

pub(super) fn has_floats(tensor: &Tensor) -> bool {
    tensor.format.is_some() || tensor.type_name == "F64"
}

/// All of a small tensor's values, as floats.
pub(super) fn vector(source: &mut dyn Tensors, name: &str) -> Result<Vec<f32>> {
    with_tensor(source, (name, true), |_, tensor, bytes| {
        if tensor.type_name == "F64" {
            return Ok(bytes.bytes().as_chunks().0.iter().map(|&value| f64::from_le_bytes(value) as f32).collect());
        }
        let format = format_of(&tensor)?;
        let is_plain = format == Format::I8 || !format.takes_scales();
        ensure!(is_plain, Unsupported, "its type is {}; expected floats", tensor.type_name);
        let count = bytes.bytes().len() / format.block_bytes() * format.block_weights();
        let claimed = tensor.shape.iter().fold(1u64, |product, &size| product.saturating_mul(size));
        ensure!(claimed == count as u64, Model, "its shape is {:?}, but its bytes hold {count} values", tensor.shape);
        let mut values = memory::filled(0.0, count)?;
        format.decode_reference(bytes.bytes(), &mut values);
        Ok(values)
    })
}
