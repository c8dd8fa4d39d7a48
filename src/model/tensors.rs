//! From named tensors to tables and vectors.

use super::header::{Container, Tensor};
use super::scaled;
use super::settings::Settings;
use crate::error::{Result, ensure, error};
use crate::format::Format;
use crate::table::{Layout, Plane, Table};

/// A checkpoint, however it is stored.
pub(super) trait Tensors {
    fn container(&self) -> Container;
    /// config.json, or the GGUF metadata. Empty if there is none.
    fn settings(&self) -> &Settings;
    /// Whether MLX wrote the tensors that have been fetched.
    fn is_mlx(&self) -> bool;
    fn names(&self) -> Vec<&str>;
    fn has(&self, name: &str) -> bool;
    /// The description of a tensor that it has, without fetching its file.
    fn describe(&mut self, name: &str) -> Result<Tensor> {
        Ok(self.fetch(name)?.0)
    }

    /// The description and the bytes of a tensor that it has.
    fn fetch(&mut self, name: &str) -> Result<(Tensor, Plane)>;

    /// The same for a small tensor, whose bytes must be in host memory.
    fn fetch_small(&mut self, name: &str) -> Result<(Tensor, Plane)> {
        self.fetch(name)
    }
}

/// A few tensor names, those that look like a table's first, for an error message.
pub(super) fn listing(source: &dyn Tensors) -> String {
    const SHOWN: usize = 6;
    let mut names = source.names();
    crate::order::sort_by(&mut names, |name| {
        u32::from(!["emb", "head", "wte", "output"].iter().any(|part| name.contains(part)))
    });
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("{name:?}")).collect();
    match names.len() {
        0 => "There are no tensors".into(),
        count @ ..=SHOWN => format!("The {count} tensors are {}", shown.join(", ")),
        count => format!("The {count} tensors include {}", shown.join(", ")),
    }
}

fn with_tensor<T>(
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

fn two_dimensions(tensor: &Tensor) -> Result<[u64; 2]> {
    tensor.shape[..]
        .try_into()
        .map_err(|_| error!(Model, "its shape is {:?}; a table has two dimensions", tensor.shape))
}

pub(super) fn shape(source: &mut dyn Tensors, name: &str) -> Result<[u64; 2]> {
    ensure!(source.has(name), Model, "there is no tensor {name:?}. {}", listing(source));
    let tensor = source.describe(name)?;
    let [rows, width] = two_dimensions(&tensor)?;
    Ok([
        rows,
        if scaled::is_mlx(source, name, &tensor) { scaled::mlx_width(source.settings(), name, width)? } else { width },
    ])
}

pub(super) fn table(source: &mut dyn Tensors, name: &str) -> Result<Table> {
    with_tensor(source, (name, false), |source, tensor, bytes| {
        let [rows, width] = two_dimensions(&tensor)?;
        if scaled::is_mlx(source, name, &tensor) {
            return Ok(scaled::mlx(source, name, bytes, rows, width)?.named(name));
        }
        let table = Table::over(bytes, Layout::new(format_of(&tensor)?, rows, width)?)?.named(name);
        if table.format() == Format::FP8 { scaled::fp8(source, name, table) } else { Ok(table) }
    })
}

/// All of a small tensor's values, as floats.
pub(super) fn vector(source: &mut dyn Tensors, name: &str) -> Result<Vec<f32>> {
    with_tensor(source, (name, true), |_, tensor, bytes| {
        let format = format_of(&tensor)?;
        ensure!(!format.takes_scales(), Unsupported, "its type is {}; expected floats", tensor.type_name);
        let count = bytes.bytes().len() / format.block_bytes() * format.block_weights();
        let claimed = tensor.shape.iter().fold(1u64, |product, &size| product.saturating_mul(size));
        ensure!(claimed == count as u64, Model, "its shape is {:?}, but its bytes hold {count} values", tensor.shape);
        let mut values = vec![0.0; count];
        format.decode_reference(bytes.bytes(), &mut values);
        Ok(values)
    })
}
