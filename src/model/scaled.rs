//! Tables whose scales are tensors of their own: FP8, and MLX's affine formats.

use super::header::Tensor;
use super::settings::Settings;
use super::tensors::{Tensors, format_of};
use crate::error::{Result, ensure, error};
use crate::format::Format;
use crate::table::{Layout, Plane, Table};

/// The blocks of FP8 checkpoints whose config does not give them.
const FP8_BLOCK: [u64; 2] = [128, 128];

/// The name of a tensor in the same module as the weights `name`.
fn sibling(name: &str, part: &str) -> String {
    format!("{}.{part}", name.strip_suffix(".weight").unwrap_or(name))
}

/// A tensor of scales, as a column if it has fewer than two dimensions.
fn scales(source: &mut dyn Tensors, name: &str) -> Result<Table> {
    ensure!(source.has(name), Model, "its tensor {name:?} is missing");
    let (tensor, bytes) = source.fetch_small(name)?;
    let table = || {
        let (rows, columns) = match tensor.shape[..] {
            [] => (1, 1),
            [rows] => (rows, 1),
            [rows, columns] => (rows, columns),
            _ => return Err(error!(Model, "its shape is {:?}; scales have at most two dimensions", tensor.shape)),
        };
        Table::over(bytes, Layout::new(format_of(&tensor)?, rows, columns)?)
    };
    table().map_err(|error| error.within(format_args!("tensor {name:?}")))
}

/// Adds an FP8 table's scales: one in all, one for each row, or one for each block. Whatever its name, a scale
/// multiplies.
pub(super) fn fp8(source: &mut dyn Tensors, name: &str, table: Table) -> Result<Table> {
    let names = ["weight_scale", "weight_scale_inv", "scale"].map(|part| sibling(name, part));
    let config = source.settings().section("quantization_config")?;
    let Some(found) = names.iter().find(|name| source.has(name)) else {
        // With no such config, it is a table that was simply cast to FP8.
        ensure!(
            config.is_none(),
            Model,
            "config.json has a quantization_config, but there is no tensor {:?}",
            names[0]
        );
        return Ok(table);
    };
    let factors = scales(source, found)?;
    let (shape, counts) = ([table.rows(), table.width()], [factors.rows(), factors.width()]);
    let stated = config.map(|config| config.pair("weight_block_size")).transpose()?.flatten();
    let covers =
        |block: &[usize; 2]| !block.contains(&0) && [0, 1].map(|axis| shape[axis].div_ceil(block[axis])) == counts;
    let even = [0, 1].map(|axis| if shape[axis].is_multiple_of(counts[axis]) { shape[axis] / counts[axis] } else { 0 });
    let usual = stated.unwrap_or(FP8_BLOCK).map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    let block = [usual, even].into_iter().find(covers);
    let block =
        block.ok_or_else(|| error!(Model, "its scales {found:?} are {counts:?}, which fits no blocks of {shape:?}"))?;
    table.with_scales(factors, None, block)
}

pub(super) fn is_mlx(source: &dyn Tensors, name: &str, tensor: &Tensor) -> bool {
    tensor.type_name == "U32" && source.has(&sibling(name, "scales"))
}

/// A table of `words` packed words a row.
pub(super) fn mlx(source: &mut dyn Tensors, name: &str, bytes: Plane, rows: u64, words: u64) -> Result<Table> {
    let (format, group) = mlx_settings(source.settings(), name)?;
    let width = mlx_width(source.settings(), name, words)?;
    let table = Table::over(bytes, Layout::new(format, rows, width)?)?;
    let (factors, offsets) = (scales(source, &sibling(name, "scales"))?, scales(source, &sibling(name, "biases"))?);
    table
        .with_scales(factors, Some(offsets), [1, group])
        .map_err(|error| error.within("by the quantization in config.json"))
}

pub(super) fn mlx_width(config: &Settings, name: &str, words: u64) -> Result<u64> {
    Ok(words.saturating_mul(mlx_settings(config, name)?.0.block_weights() as u64))
}

/// The format and the group size. The shapes cannot tell them: 4 bits in groups of 64 look like 8 in groups of 32.
fn mlx_settings(config: &Settings, name: &str) -> Result<(Format, usize)> {
    let all = config.section("quantization")?.or(config.section("quantization_config")?);
    let all =
        all.ok_or_else(|| error!(Model, "it is packed by MLX, and needs `quantization` from config.json to be read"))?;
    // A module's own entry may also be a plain `true`.
    let own = all.section(name.strip_suffix(".weight").unwrap_or(name)).ok().flatten();
    let number = |key| own.iter().chain([&all]).find_map(|settings| settings.number(key).transpose()).transpose();
    let mode = own.as_ref().unwrap_or(&all).text("mode")?.unwrap_or("affine");
    ensure!(mode == "affine", Unsupported, "it is in MLX's mode {mode:?}; bookend reads \"affine\"");
    let format = match number("bits")? {
        Some(4.0) => Format::MLX4,
        Some(8.0) => Format::MLX8,
        Some(bits) => return Err(error!(Unsupported, "it is packed by MLX in {bits} bits; bookend reads 4 and 8")),
        None => return Err(error!(Model, "the quantization in config.json gives no bits")),
    };
    Ok((format, number("group_size")?.unwrap_or(64.0) as usize))
}
