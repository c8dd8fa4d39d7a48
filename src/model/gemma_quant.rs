//! The tables of Gemma's quantisation-aware checkpoints: bytes of 2-bit or 4-bit codes, around the middle of their range.

use super::header::Tensor;
use super::identity::Identity;
use super::integers::Integers;
use super::names::sibling;
use super::packed;
use super::tensors::{Tensors, two_dimensions, vector};
use crate::error::{Result, ensure, error};
use crate::memory;
use crate::table::{Plane, Table};

pub(super) fn is_packed(source: &dyn Tensors, tensor: &Tensor) -> bool {
    tensor.type_name == "U8" && packed::setting(source, "quant_method").as_deref() == Some("gemma")
}

/// The bits of a code. config.json gives them by regular expressions, but they also follow from the table's width.
fn bits_and_width(source: &dyn Tensors, name: &str, row_bytes: u64) -> Result<[u64; 2]> {
    let identity = Identity::new(source.container(), source.settings())?;
    let width = if name.contains("per_layer") { identity.per_layer_width() } else { identity.table_width() };
    let found = width.and_then(|width| {
        let bits = [2, 4].into_iter().find(|bits| width.div_ceil(8 / bits) == row_bytes)?;
        Some([bits, width])
    });
    found.ok_or_else(|| {
        error!(Unsupported, "its {row_bytes} bytes a row are not 2 or 4 bits of the width in config.json")
    })
}

pub(super) fn shape(source: &dyn Tensors, name: &str, tensor: &Tensor) -> Result<[u64; 2]> {
    let [rows, row_bytes] = two_dimensions(tensor)?;
    Ok([rows, bits_and_width(source, name, row_bytes)?[1]])
}

pub(super) fn table(source: &mut dyn Tensors, name: &str, tensor: &Tensor, codes: Plane) -> Result<Table> {
    let [rows, row_bytes] = two_dimensions(tensor)?;
    let [bits, width] = bits_and_width(source, name, row_bytes)?;
    let mut integers =
        Integers { rows, width, bits, block: width, stride: row_bytes.saturating_mul(8 / bits), is_signed: false };
    integers.check_size(codes.len())?;

    let part = if name.ends_with(".embedding_quantized") { "embedding_scale" } else { "weight_scale" };
    let scales = vector(source, &sibling(name, part))?;
    let (count, blocks) = (scales.len() as u64, scales.len() as u64 / rows);
    let fits = blocks * rows == count && width.is_multiple_of(blocks);
    ensure!(fits, Model, "its {count} scales fit no blocks of {rows} x {width}");
    integers.block = width / blocks;
    let zeros = memory::filled(f32::from(1u8 << (bits - 1)), scales.len())?;
    integers.table(source, codes, &scales, &zeros)
}
