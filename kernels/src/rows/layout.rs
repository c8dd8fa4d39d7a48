//! The shape of a table, and its limits.

use std::fmt;

use crate::error::{Result, ensure};
use crate::format::Format;

/// The most rows in a table. Ids and row numbers are 32 bits on every device.
pub const MAX_ROWS: u64 = (1 << 31) - 1;
/// The widest table. Past this, f32 sums could no longer keep the promised accuracy.
pub const MAX_WIDTH: u64 = 1 << 16;

/// The shape and format of a table, wherever its bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub format: Format,
    pub rows: usize,
    pub width: usize,
}

impl Layout {
    pub fn new(format: Format, rows: u64, width: u64) -> Result<Self> {
        ensure!(rows > 0 && width > 0, Input, "a table of {rows} x {width} is empty");
        ensure!(rows <= MAX_ROWS, Unsupported, "{rows} rows are past the limit of {MAX_ROWS}");
        ensure!(width <= MAX_WIDTH, Unsupported, "a width of {width} is past the limit of {MAX_WIDTH}");
        let block = format.block_weights() as u64;
        ensure!(
            width.is_multiple_of(block),
            Input,
            "{format} needs a width that is a multiple of {block}, not {width}"
        );
        Ok(Layout { format, rows: rows as usize, width: width as usize })
    }

    pub fn row_bytes(self) -> usize {
        self.format.bytes_of(self.width)
    }

    pub fn bytes(self) -> u64 {
        self.rows as u64 * self.row_bytes() as u64
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} x {} in {}", self.rows, self.width, self.format)
    }
}
