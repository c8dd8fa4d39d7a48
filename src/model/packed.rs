//! Integers that compressed-tensors and GPTQ pack into words. Both become MLX's formats: a weight is
//! `(code - zero) * scale`, so a group's offset is `-zero * scale`.

use super::header::Tensor;
use super::names::sibling;
use super::tensors::{Tensors, two_dimensions, vector};
use crate::error::{Error, Result, ensure, error};
use crate::memory;
use crate::table::{Layout, Plane, Table};
use kernels::format::Format;

pub(super) fn is_packed(name: &str) -> bool {
    name.ends_with(".weight_packed") || name.ends_with(".qweight")
}

/// A text from config.json's `quantization_config`.
pub(super) fn setting(source: &dyn Tensors, key: &str) -> Option<String> {
    Some(source.settings().section("quantization_config").ok()??.text(key).ok()??.into())
}

/// For a tensor in a packing that bookend does not read.
pub(super) fn unread(source: &dyn Tensors, name: &str) -> Error {
    let keys = ["quant_method", "format", "bnb_4bit_quant_type"];
    let names: Vec<_> = keys.iter().filter_map(|key| setting(source, key)).collect();
    let method = if names.is_empty() { "a format that config.json does not name".into() } else { names.join(" ") };
    error!(Unsupported, "tensor {name:?} is packed in {method}, which bookend does not read")
}

/// A tensor of whole numbers of `N` bytes each, if there is one.
fn integers<const N: usize>(source: &mut dyn Tensors, name: &str) -> Result<Option<Vec<[u8; N]>>> {
    if !source.has(name) {
        return Ok(None);
    }
    let (tensor, bytes) = source.fetch_small(name)?;
    ensure!(
        tensor.type_name == format!("I{}", 8 * N),
        Unsupported,
        "tensor {name:?} is {}; expected I{}",
        tensor.type_name,
        8 * N
    );
    Ok(Some(memory::copied(bytes.bytes().as_chunks().0)?))
}

struct Packing {
    rows: usize,
    width: usize,
    bits: usize,
    groups: usize,
    /// GPTQ keeps everything with the rows last.
    is_transposed: bool,
}

impl Packing {
    fn of(source: &mut dyn Tensors, name: &str, tensor: &Tensor) -> Result<Self> {
        let is_transposed = name.ends_with(".qweight");
        let scales = sibling(name, if is_transposed { "scales" } else { "weight_scale" });
        // Only the config tells how GPTQ counts its zeros.
        let is_described = !is_transposed || source.settings().has("quantization_config");
        if tensor.type_name != "I32" || !source.has(&scales) || !is_described {
            return Err(unread(source, name));
        }
        let (Ok(mut codes), Ok(mut scales)) = (two_dimensions(tensor), two_dimensions(&source.describe(&scales)?))
        else {
            return Err(unread(source, name));
        };
        let width = if is_transposed {
            [&mut codes, &mut scales].into_iter().for_each(|shape| shape.reverse());
            // A head may have other bits than the config's, and `g_idx` has an entry for each column.
            let columns = sibling(name, "g_idx");
            let columns = source.has(&columns).then(|| source.describe(&columns)).transpose()?;
            let bits = source.settings().section("quantization_config")?.unwrap_or_default().number("bits")?;
            let by_bits = codes[1].saturating_mul(32) / (bits.unwrap_or(4.0) as u64).max(1);
            columns.and_then(|columns| columns.shape.first().copied()).unwrap_or(by_bits)
        } else {
            let shape = integers(source, &sibling(name, "weight_shape"))?.unwrap_or_default();
            shape.last().map_or(0, |&width| u64::from_le_bytes(width))
        };
        // AWQ has GPTQ's names, but packs along the rows.
        let bits = [4, 8].into_iter().find(|&bits| width.checked_mul(bits) == codes[1].checked_mul(32));
        let Some(bits) = bits.filter(|_| codes[0] == scales[0]) else { return Err(unread(source, name)) };
        let Layout { rows, width, .. } = Layout::new(Format::MLX8, codes[0], width)?;
        let groups = usize::try_from(scales[1]).ok().filter(|&groups| groups > 0 && width.is_multiple_of(groups));
        let groups =
            groups.ok_or_else(|| error!(Model, "{} scales a row do not divide its {width} columns", scales[1]))?;
        Ok(Packing { rows, width, bits: bits as usize, groups, is_transposed })
    }

    /// Where the entry of a row and a column is, in a tensor of so many of each.
    fn place(&self, [row, column]: [usize; 2], [rows, columns]: [usize; 2]) -> usize {
        if self.is_transposed { column * rows + row } else { row * columns + column }
    }

    /// Each row's and group's zero. Both packings put those of neighbouring rows in one word.
    fn zeros(&self, source: &mut dyn Tensors, name: &str) -> Result<Vec<f32>> {
        let name = sibling(name, if self.is_transposed { "qzeros" } else { "weight_zero_point" });
        let Some(words) = integers(source, &name)? else {
            return memory::filled((1 << (self.bits - 1)) as f32, self.rows * self.groups);
        };
        let in_word = 32 / self.bits;
        let size = [self.rows.div_ceil(in_word), self.groups];
        ensure!(
            words.len() == size[0] * size[1],
            Model,
            "tensor {name:?} has {} words; expected {size:?}",
            words.len()
        );
        // GPTQ's first format keeps each zero less one.
        let is_second =
            ["checkpoint_format", "format"].iter().any(|key| setting(source, key).as_deref() == Some("gptq_v2"));
        let lost = u32::from(self.is_transposed && !is_second);
        let zero = |at: usize| {
            let (row, group) = (at / self.groups, at % self.groups);
            let word = u32::from_le_bytes(words[self.place([row / in_word, group], size)]);
            ((word >> (row % in_word * self.bits)).wrapping_add(lost) % (1 << self.bits)) as f32
        };
        memory::collected((0..self.rows * self.groups).map(zero))
    }

    fn check_order(&self, source: &mut dyn Tensors, name: &str) -> Result<()> {
        let groups = integers(source, &sibling(name, if self.is_transposed { "g_idx" } else { "weight_g_idx" }))?;
        let is_in_order = |(column, group): (usize, &[u8; 4])| {
            u32::from_le_bytes(*group) as usize == column / (self.width / self.groups)
        };
        let are_in_order = groups.iter().flatten().enumerate().all(is_in_order);
        ensure!(
            are_in_order,
            Unsupported,
            "its columns are grouped by activation order (desc_act), which bookend does not read"
        );
        Ok(())
    }
}

pub(super) fn shape(source: &mut dyn Tensors, name: &str, tensor: &Tensor) -> Result<[u64; 2]> {
    Packing::of(source, name, tensor).map(|packing| [packing.rows as u64, packing.width as u64])
}

pub(super) fn table(source: &mut dyn Tensors, name: &str, tensor: &Tensor, mut codes: Plane) -> Result<Table> {
    let packing = Packing::of(source, name, tensor)?;
    let Packing { rows, width, bits, groups, is_transposed } = packing;
    let layout = Layout::new(if bits == 4 { Format::MLX4 } else { Format::MLX8 }, rows as u64, width as u64)?;
    ensure!(
        codes.len() == layout.bytes(),
        Model,
        "its shape takes {} bytes, but there are {}",
        layout.bytes(),
        codes.len()
    );
    packing.check_order(source, name)?;
    if is_transposed {
        let (stored, words) = (source.fetch_small(name)?.1, layout.row_bytes() / 4);
        let word =
            |at: usize| stored.bytes().as_chunks::<4>().0[packing.place([at / words, at % words], [rows, words])];
        codes = Plane::lent(memory::collected((0..rows * words).map(word))?.into_flattened());
        stored.release(0..stored.bytes().len());
    }
    let stored = vector(source, &sibling(name, if is_transposed { "scales" } else { "weight_scale" }))?;
    ensure!(stored.len() == rows * groups, Model, "it has {} scales; expected {rows} x {groups}", stored.len());
    let factors = memory::collected(
        (0..rows * groups).map(|at| stored[packing.place([at / groups, at % groups], [rows, groups])]),
    )?;
    let offsets =
        memory::collected(packing.zeros(source, name)?.iter().zip(&factors).map(|(zero, factor)| -zero * factor))?;
    let (factors, offsets) = (Table::from_f32(factors, rows, groups)?, Table::from_f32(offsets, rows, groups)?);
    Table::over(codes, layout)?.with_scales(factors, Some(offsets), [1, width / groups])
}
