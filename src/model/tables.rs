//! From a named tensor to a table, however it is stored.

use kernels::format::Format;

use super::header::Tensor;
use super::names::module_of;
use super::tensors::{Tensors, format_of, listing, two_dimensions, with_tensor};
use super::{gemma_quant, mlx, packed, scaled};
use crate::error::{Result, ensure};
use crate::table::{Layout, Plane, Table};

/// The most bytes of a table in shards, which are copied to join them.
const MOST_JOINED: u64 = 4 << 30;

/// `width` is the model's, for a table that should have it.
pub(super) fn shape(source: &mut dyn Tensors, name: &str, width: Option<u64>) -> Result<[u64; 2]> {
    ensure!(source.has(name), Model, "there is no tensor {name:?}. {}", listing(source));
    let tensor = source.describe(name)?;
    if mlx::is_mlx(source, name, &tensor) {
        mlx::shape(source, name, &tensor, width)
    } else if packed::is_packed(name) {
        packed::shape(source, name, &tensor)
    } else if gemma_quant::is_packed(source, &tensor) {
        gemma_quant::shape(source, name, &tensor)
    } else {
        two_dimensions(&tensor)
    }
}

/// `width` is the model's, for a table that should have it.
pub(super) fn table(source: &mut dyn Tensors, name: &str, width: Option<u64>) -> Result<Table> {
    let shards = shards_of(source, name);
    if !source.has(name) && !shards.is_empty() {
        let table = joined(source, &shards).and_then(|table| with_scales(source, name, table));
        return table.map(|table| table.named(name)).map_err(|error| error.in_file(format_args!("tensor {name:?}")));
    }
    let table = with_tensor(source, (name, false), |source, tensor, bytes| {
        if mlx::is_mlx(source, name, &tensor) {
            return mlx::table(source, name, &tensor, bytes, width);
        }
        if packed::is_packed(name) {
            return packed::table(source, name, &tensor, bytes);
        }
        if gemma_quant::is_packed(source, &tensor) {
            return gemma_quant::table(source, name, &tensor, bytes);
        }
        // bitsandbytes' 4 bits, for one.
        let is_unknown = tensor.type_name == "U8" && source.settings().has("quantization_config");
        let holds_codes = !name.ends_with("._data") || matches!(tensor.format, Some(Format::I8 | Format::FP8));
        if is_unknown || !holds_codes {
            return Err(packed::unread(source, name));
        }
        with_scales(source, name, as_stored(&tensor, bytes)?)
    });
    table.map(|table| table.named(name))
}

/// The same table, in host memory.
pub(super) fn held(source: &dyn Tensors, table: Table) -> Result<Table> {
    table.held_by(|bytes| source.hold(bytes))
}

fn as_stored(tensor: &Tensor, bytes: Plane) -> Result<Table> {
    let [rows, width] = two_dimensions(tensor)?;
    Table::over(bytes, Layout::new(format_of(tensor)?, rows, width)?)
}

fn with_scales(source: &mut dyn Tensors, name: &str, table: Table) -> Result<Table> {
    match table.format() {
        Format::FP8 => scaled::fp8(source, name, table),
        _ if scaled::is_model2vec(name) => scaled::model2vec(source, table),
        Format::I8 => scaled::int8(source, name, table),
        _ => Ok(table),
    }
}

/// The tensors that an n-gram table of this name is stored as, in order.
fn shards_of(source: &dyn Tensors, name: &str) -> Vec<String> {
    let shards = (0..).map(|number| format!("{}.shard_{number}.weight", module_of(name)));
    shards.take_while(|shard| source.has(shard)).collect()
}

fn joined(source: &mut dyn Tensors, shards: &[String]) -> Result<Table> {
    let size = shards.iter().map(|shard| Ok(u128::from(source.describe(shard)?.len))).sum::<Result<u128>>()?;
    ensure!(
        size <= MOST_JOINED.into(),
        Unsupported,
        "its shards have {size} bytes, past the limit of {MOST_JOINED} for joining them; open each by its name, as {:?}",
        shards[0]
    );
    let shard = |name: &String| with_tensor(source, (name, true), |_, tensor, bytes| as_stored(&tensor, bytes));
    Table::stacked(&shards.iter().map(shard).collect::<Result<Vec<_>>>()?)
}
