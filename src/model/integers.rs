//! Tables of packed integers, where a weight is `(code - zero) * scale`, with a zero and a scale for each block of a row.
//!
//! Codes lie lowest bits first, as MLX's do. So these are tables in MLX's formats, with offsets of `-zero * scale`.

use half::{bf16, f16};

use super::tensors::Tensors;
use crate::error::{Result, ensure};
use crate::memory;
use crate::table::{Layout, Plane, Table};
use kernels::GROUP;
use kernels::format::Format;

/// The most bytes of a table that becomes f32. On wasm, both ends' must fit with room to spare.
const MOST_EXPANDED: u64 = if cfg!(target_family = "wasm") { 1 << 30 } else { isize::MAX as u64 };

/// How a table's codes lie.
#[derive(Clone, Copy)]
pub(super) struct Integers {
    pub rows: u64,
    pub width: u64,
    /// 2, 4 or 8.
    pub bits: u64,
    /// The columns in a block.
    pub block: u64,
    /// The codes that are stored for a row, padding included.
    pub stride: u64,
    pub is_signed: bool,
}

/// Reads codes as unsigned ones. Flipping the top bit of a signed code adds half of its range to it.
pub(super) struct Codes<'a> {
    bytes: &'a [u8],
    bits: usize,
    flip: u8,
}

impl<'a> Codes<'a> {
    pub fn new(bytes: &'a Plane, bits: u64, is_signed: bool) -> Self {
        let top_bits = if bits == 8 { 0x80 } else { 0x88 };
        Codes { bytes: bytes.bytes(), bits: bits as usize, flip: if is_signed { top_bits } else { 0 } }
    }

    pub fn at(&self, index: u64) -> u8 {
        let per_byte = (8 / self.bits) as u64;
        let byte = self.bytes[(index / per_byte) as usize] ^ self.flip;
        byte >> ((index % per_byte) as usize * self.bits) & (u8::MAX >> (8 - self.bits))
    }
}

impl Integers {
    pub fn blocks_in_a_row(self) -> u64 {
        self.width.div_ceil(self.block)
    }

    /// Fails unless the shape is within the limits, and takes this many bytes.
    pub fn check_size(self, found: u64) -> Result<()> {
        let Integers { rows, width, bits, stride, .. } = self;
        Layout::new(Format::F32, rows, width)?;
        let expected = rows.saturating_mul(stride).saturating_mul(bits).div_ceil(8);
        ensure!(
            found == expected,
            Model,
            "{rows} x {width} codes of {bits} bits take {expected} bytes, but there are {found}"
        );
        Ok(())
    }

    /// There is a scale and a zero for each block, and zeros count as [`Codes`] does. The size has been checked.
    pub fn table(self, source: &dyn Tensors, codes: Plane, scales: &[f32], zeros: &[f32]) -> Result<Table> {
        let Integers { rows, width, bits, block, stride, is_signed } = self;
        if !width.is_multiple_of(GROUP as u64) || !block.is_multiple_of(GROUP as u64) {
            return self.expanded(&source.hold(codes)?, scales, zeros);
        }
        let (format, shift) = match (bits, is_signed) {
            (2, _) => (Format::MLX2, 0.0),
            (4, _) => (Format::MLX4, 0.0),
            (_, false) => (Format::MLX8, 0.0),
            (_, true) => (Format::I8, 128.0),
        };
        let layout = Layout::new(format, rows, width)?;
        let flips = is_signed && format != Format::I8;
        let bytes = if stride == width && !flips {
            codes
        } else {
            let stored = source.hold(codes)?;
            let codes = Codes::new(&stored, bits, flips);
            let unpadded = codes.bytes.chunks((stride * bits / 8) as usize).flat_map(|row| &row[..layout.row_bytes()]);
            let mut copy = memory::with_capacity(layout.rows * layout.row_bytes())?;
            copy.extend(unpadded.map(|byte| byte ^ codes.flip));
            stored.release(0..codes.bytes.len());
            Plane::lent(copy)
        };
        let offsets = memory::collected(zeros.iter().zip(scales).map(|(zero, scale)| (shift - zero) * scale))?;
        let [factors, offsets] = narrowest([scales, &offsets], [rows, self.blocks_in_a_row()]);
        Table::over(bytes, layout)?.with_scales(factors?, Some(offsets?), [1, block.min(width) as usize])
    }

    /// For a width or blocks that no kernel takes.
    fn expanded(self, codes: &Plane, scales: &[f32], zeros: &[f32]) -> Result<Table> {
        let Integers { rows, width, bits, block, stride, is_signed } = self;
        let layout = Layout::new(Format::F32, rows, width)?;
        let size = layout.bytes();
        ensure!(
            size <= MOST_EXPANDED,
            Unsupported,
            "its width or its blocks are no multiple of {GROUP}, and as f32 its {size} bytes are past the limit of {MOST_EXPANDED}"
        );
        let codes = Codes::new(codes, bits, is_signed);
        let weight = |index: usize| {
            let (row, column) = (index as u64 / width, index as u64 % width);
            let entry = (row * self.blocks_in_a_row() + column / block) as usize;
            (f32::from(codes.at(row * stride + column)) - zeros[entry]) * scales[entry]
        };
        Table::from_f32(memory::collected((0..layout.rows * layout.width).map(weight))?, layout.rows, layout.width)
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
