//! Tables of bytes whose scales are tensors of their own: FP8 and int8.

use super::names::{module_of, sibling};
use super::packed;
use super::tensors::{Tensors, format_of, vector};
use crate::error::{Result, ensure, error};
use crate::memory;
use crate::table::{Layout, Plane, Table};
use kernels::format::Format;

/// The blocks of FP8 checkpoints whose config does not give them.
const FP8_BLOCK: [u64; 2] = [128, 128];

/// Two to the power of `exponent - 127`. The largest is no number.
fn power_as_bf16(exponent: u8) -> [u8; 2] {
    match exponent {
        0 => 0x0040,
        u8::MAX => 0x7FC0,
        _ => u16::from(exponent) << 7,
    }
    .to_le_bytes()
}

/// A tensor of scales, as a column if it has fewer than two dimensions.
pub(super) fn scales(source: &mut dyn Tensors, name: &str) -> Result<Table> {
    ensure!(source.has(name), Model, "its tensor {name:?} is missing");
    let (tensor, bytes) = source.fetch_small(name)?;
    let table = || {
        let (rows, columns) = match tensor.shape[..] {
            [] => (1, 1),
            [rows] => (rows, 1),
            [rows, columns] => (rows, columns),
            _ => return Err(error!(Model, "its shape is {:?}; scales have at most two dimensions", tensor.shape)),
        };
        if ["U8", "F8_E8M0"].contains(&tensor.type_name.as_str()) {
            let powers =
                memory::collected(bytes.bytes().iter().map(|&exponent| power_as_bf16(exponent)))?.into_flattened();
            return Table::over(Plane::lent(powers), Layout::new(Format::BF16, rows, columns)?);
        }
        Table::over(bytes, Layout::new(format_of(&tensor)?, rows, columns)?)
    };
    table().map(|table| table.named(name)).map_err(|error| error.within(format_args!("tensor {name:?}")))
}

/// Adds an FP8 table's scales: one in all, one for each row, or one for each block. Whatever its name, a scale
/// multiplies.
pub(super) fn fp8(source: &mut dyn Tensors, name: &str, table: Table) -> Result<Table> {
    let mut names =
        Vec::from(["weight_scale", "weight_scale_inv", "scale", "weight._scale"].map(|part| sibling(name, part)));
    names.extend(scale_of_all_shards(source, name)?);
    let config = source.settings().section("quantization_config")?;
    let Some(found) = names.iter().find(|name| source.has(name)) else {
        // With no such config, it is a table that was simply cast to FP8.
        ensure!(
            config.is_none() && !name.ends_with("._data"),
            Model,
            "it is quantised, but there is no tensor {:?}",
            names[0]
        );
        return Ok(table);
    };
    let factors = scales(source, found)?;
    let block = block_of(source, &table, &factors)?;
    table.with_scales(factors, None, block)
}

/// The one scale of an n-gram table, if `name` is a shard of one.
fn scale_of_all_shards(source: &mut dyn Tensors, name: &str) -> Result<Option<String>> {
    let scale = module_of(name).rsplit_once(".shard_").map(|(table, _)| format!("{table}.weight_scale"));
    let Some(scale) = scale.filter(|scale| source.has(scale)) else { return Ok(None) };
    let is_one = source.describe(&scale)?.shape.iter().all(|&size| size == 1);
    ensure!(is_one, Unsupported, "it is a shard, and {scale:?} is more than one scale for all of them");
    Ok(Some(scale))
}

/// The rows and the columns that share one of the `factors`.
fn block_of(source: &dyn Tensors, table: &Table, factors: &Table) -> Result<[usize; 2]> {
    let config = source.settings().section("quantization_config")?;
    let (shape, counts) = ([table.rows(), table.width()], [factors.rows(), factors.width()]);
    let stated = config.map(|config| config.pair("weight_block_size")).transpose()?.flatten();
    let covers =
        |block: &[usize; 2]| !block.contains(&0) && [0, 1].map(|axis| shape[axis].div_ceil(block[axis])) == counts;
    let even = [0, 1].map(|axis| if shape[axis].is_multiple_of(counts[axis]) { shape[axis] / counts[axis] } else { 0 });
    let usual = stated.unwrap_or(FP8_BLOCK).map(|size| usize::try_from(size).unwrap_or(usize::MAX));
    let (block, name) = ([usual, even].into_iter().find(covers), factors.name().unwrap_or_default());
    block.ok_or_else(|| error!(Model, "its scales {name:?} are {counts:?}, which fits no blocks of {shape:?}"))
}

/// Adds an int8 table's scales, as compressed-tensors, torchao, quanto, Gemma or bitsandbytes keep them.
pub(super) fn int8(source: &mut dyn Tensors, name: &str, table: Table) -> Result<Table> {
    let [largest, zeros] = ["SCB", "weight_zero_point"].map(|part| sibling(name, part));
    if source.has(&largest) {
        let factors = memory::collected(vector(source, &largest)?.iter().map(|largest| largest / 127.0))?;
        let (count, block) = (factors.len(), [1, table.width()]);
        return table.with_scales(Table::from_f32(factors, count, 1)?, None, block);
    }
    let names = ["weight_scale", "weight_scales", "scales", "scale", "weight._scale", "embedding_scale"];
    let names = names.map(|part| sibling(name, part));
    let found = names.iter().find(|name| source.has(name)).ok_or_else(|| packed::unread(source, name))?;
    let factors = scales(source, found)?;
    let (block, size) = (block_of(source, &table, &factors)?, [factors.rows(), factors.width()]);
    let mut offsets = None;
    if source.has(&zeros) {
        let (zeros, scales) = (vector(source, &zeros)?, vector(source, found)?);
        let products = memory::collected(zeros.iter().zip(scales).map(|(zero, scale)| -zero * scale))?;
        offsets = Some(Table::from_f32(products, size[0], size[1])?);
    }
    table.with_scales(factors, offsets, block)
}

/// model2vec's only table has no module, and no scale when it is int8, as the model normalises what it sums.
pub(super) fn is_model2vec(name: &str) -> bool {
    name == "embeddings"
}

/// Adds model2vec's factor for each token, where it has them.
pub(super) fn model2vec(source: &mut dyn Tensors, table: Table) -> Result<Table> {
    let is_mapped = source.has("mapping");
    ensure!(
        !is_mapped,
        Unsupported,
        "its tokens share rows through model2vec's \"mapping\", which bookend does not read"
    );
    if !source.has("weights") {
        return Ok(table);
    }
    let factors = vector(source, "weights")?;
    table.with_row_factors(factors)
}
