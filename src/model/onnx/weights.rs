//! From a node's weights to a table.

use super::blocks::Blocks;
use super::operand::Operand;
use crate::error::{Result, ensure, error};
use crate::memory;
use crate::model::tensors::Tensors;
use crate::table::{Layout, Plane, Table};

/// The rows that are transposed together, so that each cache line is read once.
const BAND: usize = 32;

pub(super) enum Weights {
    /// Once transposed, it has a row for each token.
    Floats(Operand),
    Blocks(Blocks),
}

impl Weights {
    pub fn name(&self) -> &str {
        match self {
            Weights::Floats(Operand { name, .. }) | Weights::Blocks(Blocks { name, .. }) => name,
        }
    }

    pub fn shape(&self) -> Result<[u64; 2]> {
        match self {
            Weights::Floats(operand) => operand.sides(),
            Weights::Blocks(blocks) => Ok([blocks.rows, blocks.width]),
        }
    }

    pub fn table(&self, source: &mut dyn Tensors, warnings: &mut Vec<String>) -> Result<Table> {
        let table = match self {
            Weights::Floats(operand) => floats(source, operand),
            Weights::Blocks(blocks) => blocks.table(source, warnings),
        };
        let name = self.name();
        table.map(|table| table.named(name)).map_err(|error| error.in_file(format_args!("tensor {name:?}")))
    }
}

fn floats(source: &mut dyn Tensors, operand: &Operand) -> Result<Table> {
    let (tensor, [rows, width]) = (source.describe(&operand.name)?, operand.sides()?);
    let read = "floats, and the blocks of MatMulNBits and GatherBlockQuantized";
    let format = tensor
        .format
        .ok_or_else(|| error!(Unsupported, "its type is {}; of ONNX, bookend reads {read}", tensor.type_name))?;
    let layout = Layout::new(format, rows, width)?;
    let (found, expected) = (tensor.len, layout.bytes());
    ensure!(found == expected, Model, "a table of {layout} takes {expected} bytes, but there are {found}");
    if !operand.is_transposed {
        return Table::over(source.fetch(&operand.name)?.1, layout);
    }
    let (_, stored) = source.fetch_small(&operand.name)?;
    let bytes = match format.block_bytes() {
        2 => transposed::<2>(stored.bytes(), layout)?,
        _ => transposed::<4>(stored.bytes(), layout)?,
    };
    stored.release(0..bytes.len());
    Table::over(Plane::lent(bytes), layout)
}

/// From `[column][row]`, for weights of `N` bytes.
fn transposed<const N: usize>(stored: &[u8], Layout { rows, width, .. }: Layout) -> Result<Vec<u8>> {
    let mut bytes = memory::filled(0, stored.len())?;
    let (from, to) = (stored.as_chunks::<N>().0, bytes.as_chunks_mut::<N>().0);
    for first in (0..rows).step_by(BAND) {
        for column in 0..width {
            for row in first..rows.min(first + BAND) {
                to[row * width + column] = from[column * rows + row];
            }
        }
    }
    Ok(bytes)
}
