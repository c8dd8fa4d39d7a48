//! How a sketch lies in memory.
//!
//! A sketch is bands of 32 rows, and a band is lines that hold one word for each of its rows. So vector lanes and
//! GPU threads run along the rows, and one layout serves both. In a band:
//!
//! | Lines | Word |
//! |---|---|
//! | `bits` for each group of 32 columns | codes, as [`FIELDS`] says |
//! | [`SCALE`], [`DEVIATION`], [`NORM`] | an f32 |
//! | [`COEFFICIENTS`] on, one for each two table directions | two i16, in [`UNITS`] of the norm |
//! | [`BIAS`], if the head has one | an f32 |
//!
//! The coefficients along learnt directions are lines of the same form, kept apart so that they can be replaced.

use crate::simd::GROUP;

/// The rows in a band.
pub const BAND: usize = 32;
/// A word for each row of a band.
pub type Line = [u8; 4 * BAND];

/// The bound, in deviations of a row's error.
pub const DEVIATIONS: f32 = 7.5;
/// The table's own leading directions, which are taken out before quantising.
pub const TABLE_DIRECTIONS: usize = 4;
/// The most directions that are learnt from states. On GPT-2, twelve leave a third of the rows that four do.
pub const LEARNT_DIRECTIONS: usize = 12;
pub const DIRECTIONS: usize = TABLE_DIRECTIONS + LEARNT_DIRECTIONS;
/// A coefficient of this much is the row's whole norm.
pub const UNITS: f32 = 32767.0;
/// The largest level of a rotated state stands for this many times its root mean square.
pub const CLIP: f32 = 5.0;
pub const LARGEST_LEVEL: f32 = 127.0;

/// The lines after the codes. A row's estimate is `scale` times the product of its centred codes with the state.
pub const SCALE: usize = 0;
/// What the error of that scales with. Negative for a row that has no bound, as its norm is NaN or too large.
pub const DEVIATION: usize = 1;
pub const NORM: usize = 2;
pub const COEFFICIENTS: usize = 3;
pub const BIAS: usize = COEFFICIENTS + TABLE_DIRECTIONS / 2;

/// For 2, 3 and 4 bits, where the codes of each four columns of a group lie: a line, and a first bit in each byte of
/// its word. At 3 bits, the last two have only their low two bits there, and the third at bit 6 and bit 7 of line 2.
pub const FIELDS: [[(usize, u32); 8]; 3] = [
    [(0, 0), (0, 2), (0, 4), (0, 6), (1, 0), (1, 2), (1, 4), (1, 6)],
    [(0, 0), (0, 3), (1, 0), (1, 3), (2, 0), (2, 3), (0, 6), (1, 6)],
    [(0, 0), (0, 4), (1, 0), (1, 4), (2, 0), (2, 4), (3, 0), (3, 4)],
];

/// The form of a sketch's rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    /// From 2 to 4.
    pub bits: usize,
    pub width: usize,
    pub has_bias: bool,
}

impl Shape {
    /// The groups of columns. A row is padded to whole groups before its rotation.
    pub fn groups(self) -> usize {
        self.width.div_ceil(GROUP)
    }

    pub fn code_lines(self) -> usize {
        self.groups() * self.bits
    }

    /// The lines in a band.
    pub fn lines(self) -> usize {
        self.code_lines() + BIAS + usize::from(self.has_bias)
    }

    /// The bytes of a row, with this many learnt directions.
    pub fn row_bytes(self, learnt: usize) -> u64 {
        4 * (self.lines() + learnt.div_ceil(2)) as u64
    }

    /// The code that stands for zero.
    pub(super) fn middle(self) -> f32 {
        ((1 << self.bits) - 1) as f32 / 2.0
    }
}

#[inline(always)]
pub(crate) fn floats(line: &Line) -> [f32; BAND] {
    bytemuck::must_cast(*line)
}
