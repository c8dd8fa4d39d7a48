//! The tables of `MatMulNBits` and `GatherBlockQuantized`: a weight is `(code - zero) * scale`, with a zero and a scale
//! for each block of a row.
//!
//! Codes lie lowest bits first, as MLX's do. So these are tables in MLX's formats, with offsets of `-zero * scale`.

use half::{bf16, f16};

use super::operand::Operand;
use crate::error::{Result, ensure, error};
use crate::memory;
use crate::model::graph::Graph;
use crate::model::graph::proto::Node;
use crate::model::tensors::{self, Tensors};
use crate::table::{Layout, Plane, Table};
use kernels::GROUP;
use kernels::format::Format;

/// The most bytes of a table that becomes f32. On wasm, both ends' must fit with room to spare.
const MOST_EXPANDED: u64 = if cfg!(target_family = "wasm") { 1 << 30 } else { isize::MAX as u64 };

pub(super) struct Blocks {
    /// Of the codes.
    pub name: String,
    pub rows: u64,
    pub width: u64,
    bits: u64,
    /// The columns in a block.
    block: u64,
    /// The codes that are stored for a row, padding included.
    stride: u64,
    scales: String,
    zeros: Option<String>,
}

/// Reads codes as unsigned ones. Flipping the top bit of a signed nibble adds 8 to it.
struct Codes<'a> {
    bytes: &'a [u8],
    bits: usize,
    flip: u8,
}

impl<'a> Codes<'a> {
    fn new(bytes: &'a Plane, bits: u64, type_name: &str) -> Self {
        Codes { bytes: bytes.bytes(), bits: bits as usize, flip: if type_name == "I4" { 0x88 } else { 0 } }
    }

    fn at(&self, index: u64) -> f32 {
        let per_byte = (8 / self.bits) as u64;
        let byte = self.bytes[(index / per_byte) as usize] ^ self.flip;
        f32::from(byte >> ((index % per_byte) as usize * self.bits) & (u8::MAX >> (8 - self.bits)))
    }
}

impl Blocks {
    /// What the two operators have in common. The shape is still to be given.
    fn new(graph: &Graph, source: &mut dyn Tensors, node: &Node, codes: Operand) -> Result<Blocks> {
        let op = &node.op;
        let mut stored = |value: &str| match graph.operand(source, value)? {
            Some(Operand { name, is_transposed: false, .. }) if !codes.is_transposed => Ok(name),
            _ => Err(error!(Unsupported, "the weights of {op}, or its {value:?}, are computed or transposed")),
        };
        let scales = stored(node.input(2))?;
        let zeros = Some(node.input(3)).filter(|value| !value.is_empty()).map(stored).transpose()?;
        let (bits, block) = (node.int("bits", 4), node.int("block_size", 128));
        ensure!([2, 4, 8].contains(&bits), Unsupported, "{op} has {bits} bits; bookend reads 2, 4 and 8");
        ensure!((1..1 << 32).contains(&block), Unsupported, "{op} has a block_size of {block}");
        Ok(Blocks {
            name: codes.name,
            rows: 0,
            width: 0,
            bits: bits as u64,
            block: block as u64,
            stride: 0,
            scales,
            zeros,
        })
    }

    /// Those of `MatMulNBits`, which pads a row to whole blocks.
    pub fn multiplied(graph: &Graph, source: &mut dyn Tensors, node: &Node, codes: Operand) -> Result<Blocks> {
        let is_in_order = node.input(4).is_empty() && node.int("weight_prepacked", 0) == 0;
        ensure!(
            is_in_order,
            Unsupported,
            "the head's MatMulNBits has a g_idx or is prepacked, which bookend does not read"
        );
        let blocks = Blocks::new(graph, source, node, codes)?;
        let [rows, width] = ["N", "K"].map(|name| node.int(name, 0).max(0) as u64);
        Ok(Blocks { rows, width, stride: width.next_multiple_of(blocks.block), ..blocks })
    }

    /// Those of `GatherBlockQuantized`, whose shape counts bytes if that is the codes' type.
    pub fn gathered(graph: &Graph, source: &mut dyn Tensors, node: &Node, codes: Operand) -> Result<Blocks> {
        let is_by_rows =
            [0, -2].contains(&node.int("gather_axis", 0)) && [1, -1].contains(&node.int("quantize_axis", 1));
        ensure!(
            is_by_rows,
            Unsupported,
            "GatherBlockQuantized must gather along axis 0, and have its blocks along axis 1"
        );
        let ([rows, columns], is_bytes) = (codes.sides()?, source.describe(&codes.name)?.type_name == "U8");
        let blocks = Blocks::new(graph, source, node, codes)?;
        let (bits, width) =
            if is_bytes { (blocks.bits, columns.saturating_mul(8 / blocks.bits)) } else { (4, columns) };
        Ok(Blocks { rows, width, stride: width, bits, ..blocks })
    }

    fn in_a_row(&self) -> u64 {
        self.width.div_ceil(self.block)
    }

    pub fn table(&self, source: &mut dyn Tensors, warnings: &mut Vec<String>) -> Result<Table> {
        let &Blocks { rows, width, bits, block, stride, ref name, .. } = self;
        let (stored, as_floats) = (source.describe(name)?, Layout::new(Format::F32, rows, width)?);
        let type_name = &stored.type_name[..];
        ensure!(
            ["U8", "U4", "I4"].contains(&type_name),
            Unsupported,
            "its type is {type_name}; expected uint8, uint4 or int4"
        );
        let (found, expected) = (stored.len, (rows * stride).saturating_mul(bits).div_ceil(8));
        ensure!(
            found == expected,
            Model,
            "{rows} x {width} codes of {bits} bits take {expected} bytes, but there are {found}"
        );
        let scales = tensors::vector(source, &self.scales)?;
        let zeros = self.zeros(source, type_name, scales.len())?;

        if !width.is_multiple_of(GROUP as u64) || !block.is_multiple_of(GROUP as u64) {
            let (why, size) = (format!("its width or its blocks are no multiple of {GROUP}"), as_floats.bytes());
            ensure!(
                size <= MOST_EXPANDED,
                Unsupported,
                "{why}, and as f32 its {size} bytes are past the limit of {MOST_EXPANDED}"
            );
            let (_, bytes) = source.fetch_small(name)?;
            let codes = Codes::new(&bytes, bits, type_name);
            let weight = |index: u64| {
                let (row, column) = (index / width, index % width);
                let entry = (row * self.in_a_row() + column / block) as usize;
                (codes.at(row * stride + column) - zeros[entry]) * scales[entry]
            };
            warnings.push(format!("tensor {name:?} is held as f32, as {why}"));
            return Table::from_f32(
                memory::collected((0..as_floats.rows * as_floats.width).map(|index| weight(index as u64)))?,
                as_floats.rows,
                as_floats.width,
            );
        }
        let format = match bits {
            2 => Format::MLX2,
            4 => Format::MLX4,
            _ => Format::MLX8,
        };
        let layout = Layout::new(format, rows, width)?;
        let bytes = if stride == width && type_name != "I4" {
            source.fetch(name)?.1
        } else {
            let (_, bytes) = source.fetch_small(name)?;
            let codes = Codes::new(&bytes, bits, type_name);
            let unpadded = codes.bytes.chunks((stride * bits / 8) as usize).flat_map(|row| &row[..layout.row_bytes()]);
            let mut copy = memory::with_capacity(layout.rows * layout.row_bytes())?;
            copy.extend(unpadded.map(|byte| byte ^ codes.flip));
            bytes.release(0..codes.bytes.len());
            Plane::lent(copy)
        };
        let offsets = memory::collected(zeros.iter().zip(&scales).map(|(zero, scale)| -zero * scale))?;
        let [factors, offsets] = narrowest([&scales, &offsets], [rows, self.in_a_row()]);
        Table::over(bytes, layout)?.with_scales(factors?, Some(offsets?), [1, block.min(width) as usize])
    }

    /// The zero of each block, as [`Codes`] counts. There must be one of the `scales` for each.
    fn zeros(&self, source: &mut dyn Tensors, codes_type: &str, scales: usize) -> Result<Vec<f32>> {
        let (blocks, count) = (self.in_a_row(), self.rows * self.in_a_row());
        ensure!(scales as u64 == count, Model, "it has {count} blocks, but {:?} has {scales} scales", self.scales);
        let Some(name) = &self.zeros else {
            let middle = f32::from(1u8 << (self.bits - 1));
            return memory::filled(if codes_type == "U4" { 0.0 } else { middle }, scales);
        };
        let (stored, bytes) = source.fetch_small(name)?;
        // Bytes start anew with each row, and nibbles do not.
        let stride = if stored.type_name == "U8" { blocks.next_multiple_of(8 / self.bits) } else { blocks };
        let zeros = if stored.format.is_some() {
            tensors::vector(source, name)?
        } else if stored.type_name == codes_type && bytes.len() == (self.rows * stride * self.bits).div_ceil(8) {
            let codes = Codes::new(&bytes, self.bits, codes_type);
            memory::collected(
                (0..scales).map(|index| index as u64).map(|index| codes.at(index / blocks * stride + index % blocks)),
            )?
        } else {
            Vec::new()
        };
        ensure!(zeros.len() == scales, Model, "{name:?} is not a zero point for each of its {count} blocks");
        Ok(zeros)
    }
}

/// The factors and the offsets in 16 bits, if that changes none. Scales from 16-bit weights are often stored as f32.
fn narrowest(both: [&[f32]; 2], [rows, blocks]: [u64; 2]) -> [Result<Table>; 2] {
    let all = |holds: fn(&f32) -> bool| both.iter().all(|values| values.iter().all(holds));
    let (format, bits): (Format, fn(f32) -> u32) = if all(|&value| bf16::from_f32(value).to_f32() == value) {
        (Format::BF16, |value| bf16::from_f32(value).to_bits().into())
    } else if all(|&value| f16::from_f32(value).to_f32() == value) {
        (Format::F16, |value| f16::from_f32(value).to_bits().into())
    } else {
        (Format::F32, f32::to_bits)
    };
    both.map(|values| {
        let mut bytes = memory::filled(0, format.bytes_of(values.len()))?;
        for (bytes, &value) in bytes.chunks_mut(format.block_bytes()).zip(values) {
            bytes.copy_from_slice(&bits(value).to_le_bytes()[..bytes.len()]);
        }
        Table::over(Plane::lent(bytes), Layout::new(format, rows, blocks)?)
    })
}
