//! From a named tensor to a table, however it is stored.

use kernels::format::Format;

use super::tensors::{Tensors, format_of, listing, two_dimensions, with_tensor};
use super::{mlx, packed, scaled};
use crate::error::{Result, ensure};
use crate::table::{Layout, Table};

/// `width` is the model's, for a table that should have it.
pub(super) fn shape(source: &mut dyn Tensors, name: &str, width: Option<u64>) -> Result<[u64; 2]> {
    ensure!(source.has(name), Model, "there is no tensor {name:?}. {}", listing(source));
    let tensor = source.describe(name)?;
    if mlx::is_mlx(source, name, &tensor) {
        mlx::shape(source, name, &tensor, width)
    } else if packed::is_packed(name) {
        packed::shape(source, name, &tensor)
    } else {
        two_dimensions(&tensor)
    }
}

/// `width` is the model's, for a table that should have it.
pub(super) fn table(source: &mut dyn Tensors, name: &str, width: Option<u64>) -> Result<Table> {
    let table = with_tensor(source, (name, false), |source, tensor, bytes| {
        if mlx::is_mlx(source, name, &tensor) {
            return mlx::table(source, name, &tensor, bytes, width);
        }
        if packed::is_packed(name) {
            return packed::table(source, name, &tensor, bytes);
        }
        // bitsandbytes' 4 bits, for one.
        if tensor.type_name == "U8" && source.settings().has("quantization_config") {
            return Err(packed::unread(source, name));
        }
        let [rows, width] = two_dimensions(&tensor)?;
        let table = Table::over(bytes, Layout::new(format_of(&tensor)?, rows, width)?)?;
        match table.format() {
            Format::FP8 => scaled::fp8(source, name, table),
            _ if scaled::is_model2vec(name) => scaled::model2vec(source, table),
            Format::I8 => scaled::int8(source, name, table),
            _ => Ok(table),
        }
    });
    table.map(|table| table.named(name))
}
