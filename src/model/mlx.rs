//! Tables that MLX has packed: words of codes, with `scales` and perhaps `biases` beside them. ollama keeps each such
//! table in a file of its own, with other names for the two, and its settings in the file's metadata.

use super::header::Tensor;
use super::names::{module_of, sibling};
use super::scaled::scales;
use super::settings::Settings;
use super::tensors::{Tensors, two_dimensions};
use crate::error::{Result, ensure, error};
use crate::table::{Layout, Plane, Table};
use kernels::format::Format;

const AFFINE: [(u64, Format); 6] =
    [(2, Format::MLX2), (3, Format::MLX3), (4, Format::MLX4), (5, Format::MLX5), (6, Format::MLX6), (8, Format::MLX8)];
/// The modes `mxfp4` and `mxfp8`, whose scales are powers of two.
const FLOATS: [(u64, Format); 2] = [(4, Format::MLX_FP4), (8, Format::FP8)];

/// The names of a table's scales and of its offsets.
fn parts(source: &dyn Tensors, name: &str) -> [String; 2] {
    let ollamas = ["scale", "bias"].map(|part| format!("{name}.{part}"));
    if source.has(&ollamas[0]) { ollamas } else { ["scales", "biases"].map(|part| sibling(name, part)) }
}

pub(super) fn is_mlx(source: &dyn Tensors, name: &str, tensor: &Tensor) -> bool {
    tensor.type_name == "U32" && source.has(&parts(source, name)[0])
}

/// Whether MLX itself wrote the tensors that have been fetched.
pub(super) fn has_written(source: &dyn Tensors) -> bool {
    source.metadata().iter().any(|metadata| matches!(metadata.text("format"), Ok(Some("mlx"))))
}

/// The bits and the group size by ollama's metadata.
fn stated_by_ollama(source: &dyn Tensors) -> Option<[u64; 2]> {
    source.metadata().iter().find_map(|metadata| {
        let bits = match metadata.text("quant_type").ok()?? {
            "int4" | "mxfp4" | "nvfp4" => 4,
            "int8" | "mxfp8" => 8,
            _ => return None,
        };
        Some([bits, metadata.text("group_size").ok()??.parse().ok()?])
    })
}

/// The bits and the group size by config.json, and whether it gives them for this very module.
fn stated(config: &Settings, name: &str) -> Result<Option<([u64; 2], bool)>> {
    let Some(all) = config.section("quantization")?.or(config.section("quantization_config")?) else { return Ok(None) };
    // A module's own entry may also be a plain `true`.
    let own = all.section(module_of(name)).ok().flatten();
    let number = |key| own.iter().chain([&all]).find_map(|settings| settings.number(key).transpose()).transpose();
    let group = number("group_size")?.unwrap_or(64.0) as u64;
    Ok(number("bits")?.map(|bits| ([bits as u64, group], own.is_some())))
}

/// The bits of a code and the columns of a group. The shapes alone cannot tell them, as 4 bits in groups of 64 look
/// like 8 in groups of 32. With the model's `width` they can, and config.json often gives only the layers' bits.
fn packing(source: &mut dyn Tensors, name: &str, words: u64, width: Option<u64>) -> Result<[u64; 2]> {
    let groups = source.describe(&parts(source, name)[0])?.shape.last().copied().unwrap_or(1).max(1);
    let by_width = width.filter(|&width| width > 0).map(|width| [words.saturating_mul(32) / width, width / groups]);
    let fits = |&[bits, group]: &[u64; 2]| {
        (2..=8).contains(&bits)
            && [16, 32, 64, 128].contains(&group)
            && groups.checked_mul(bits * group) == words.checked_mul(32)
    };
    let stated = stated_by_ollama(source).map(|stated| (stated, true)).or(stated(source.settings(), name)?);
    match (stated, by_width.filter(fits)) {
        (Some((stated, true)), _) if fits(&stated) => Ok(stated),
        (_, Some(found)) | (Some((found, _)), None) => Ok(found),
        (None, None) => {
            Err(error!(Model, "it is packed by MLX, and needs `quantization` or the width from config.json to be read"))
        }
    }
}

pub(super) fn shape(source: &mut dyn Tensors, name: &str, tensor: &Tensor, width: Option<u64>) -> Result<[u64; 2]> {
    let [rows, words] = two_dimensions(tensor)?;
    Ok([rows, words.saturating_mul(32) / packing(source, name, words, width)?[0].max(1)])
}

pub(super) fn table(
    source: &mut dyn Tensors,
    name: &str,
    tensor: &Tensor,
    bytes: Plane,
    width: Option<u64>,
) -> Result<Table> {
    let [rows, words] = two_dimensions(tensor)?;
    let [bits, group] = packing(source, name, words, width)?;
    let [factors, offsets] = parts(source, name);
    let is_affine = source.describe(&factors)?.type_name != "U8";
    ensure!(is_affine || group != 16, Unsupported, "it is in MLX's mode \"nvfp4\", which bookend does not read");
    let formats = if is_affine { &AFFINE[..] } else { &FLOATS };
    let &(_, format) = (formats.iter().find(|(known, _)| *known == bits))
        .ok_or_else(|| error!(Unsupported, "it is packed by MLX in {bits} bits; bookend reads 2, 3, 4, 5, 6 and 8"))?;
    let table = Table::over(bytes, Layout::new(format, rows, words.saturating_mul(32) / bits)?)?;
    let factors = scales(source, &factors)?;
    let offsets = is_affine.then(|| scales(source, &offsets)).transpose()?;
    let table = table.with_scales(factors, offsets, [1, group as usize]);
    table.map_err(|error| error.within("by the quantization in config.json"))
}
