//! Scales that are kept apart from a table's codes, as in FP8 and MLX checkpoints.

use std::ops::Range;
use std::sync::Arc;

use super::{Scales, Table};
use crate::error::{Result, ensure};
use crate::memory;
use kernels::GROUP;
use kernels::format::Format;
use kernels::rows::ScalesView;

impl Table {
    /// Gives a table in FP8, SFP, I8 or one of MLX's formats its scales: a weight is then `code * factor + offset`.
    ///
    /// `block` is the rows and the columns that share a factor. Its columns are a multiple of 32, or the whole width.
    /// `factors` and `offsets` are float tables with an entry for each block, ragged ones at the edges included.
    ///
    /// ```
    /// use bookend::{Format, Table};
    ///
    /// // FP8 with a scale for each row.
    /// let codes = Table::from_bytes(vec![0x38; 2 * 64], Format::FP8, 2, 64)?;
    /// let table = codes.with_scales(Table::from_f32([0.5, 3.0], 2, 1)?, None, [1, 64])?;
    /// assert_eq!(table.size(), 2 * 64 + 2 * 4);
    /// # Ok::<(), bookend::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the table's format takes no scales, or the shapes disagree.
    pub fn with_scales(self, factors: Table, offsets: Option<Table>, block: [usize; 2]) -> Result<Self> {
        ensure!(self.format().takes_scales(), Input, "a table in {} takes no separate scales", self.format());
        ensure!(
            offsets.is_none() || self.format() != Format::MLX_FP4,
            Input,
            "a table in {} takes no offsets",
            self.format()
        );
        let block = [block[0].min(self.rows()), block[1].min(self.width())];
        let [rows, columns] = block;
        ensure!(rows > 0 && columns > 0, Input, "a block of {rows} x {columns} is empty");
        let aligned = columns == self.width() || columns.is_multiple_of(GROUP);
        ensure!(
            aligned,
            Unsupported,
            "a scale covers {columns} columns; that must be a multiple of {GROUP}, or the whole width"
        );
        let expected = [self.rows().div_ceil(rows), self.width().div_ceil(columns)];
        for part in [&factors].into_iter().chain(&offsets) {
            let (format, found) = (part.format(), [part.rows(), part.width()]);
            let is_float = matches!(format, Format::F32 | Format::F16 | Format::BF16);
            ensure!(is_float, Unsupported, "its scales are in {format}; expected f32, f16 or bf16");
            ensure!(
                found == expected,
                Input,
                "its scales are {found:?}, but blocks of {rows} x {columns} need {expected:?}"
            );
        }
        Ok(Table { scales: Some(Arc::new(Scales { factors, offsets, block })), first_scaled: 0, ..self })
    }

    /// The same with a further factor on each row. Formats whose blocks hold their own scales cannot take one.
    pub(crate) fn with_row_factors(&self, factors: Vec<f32>) -> Result<Table> {
        let (count, rows, format) = (factors.len(), self.rows(), self.format());
        ensure!(count == rows, Model, "it has {rows} rows, but there are {count} factors for them");
        let is_float = matches!(format, Format::F32 | Format::F16 | Format::BF16);
        ensure!(is_float || format.takes_scales(), Unsupported, "a table in {format} takes no factor on each row");
        let scales = match self.scales() {
            None => Scales { factors: Table::from_f32(factors, rows, 1)?, offsets: None, block: [1, self.width()] },
            Some(own) => {
                let times = |part: &Table| self.scales_for_each_row(part, |row| factors[row]);
                let offsets = own.offsets.as_ref().map(times).transpose()?;
                Scales { factors: times(&own.factors)?, offsets, block: [1, own.block[1]] }
            }
        };
        Ok(Table { scales: Some(Arc::new(scales)), first_scaled: 0, ..self.clone() })
    }

    /// Its factors or its offsets, with entries of their own for each row, times that row's factor.
    pub(super) fn scales_for_each_row(&self, part: &Table, factor_of: impl Fn(usize) -> f32) -> Result<Table> {
        let block_rows = self.scales().map_or(1, |scales| scales.block[0]);
        let mut entries = memory::with_capacity(self.rows() * part.width())?;
        let stored = part.view(0..part.rows());
        for row in 0..self.rows() {
            let own = stored.decode_reference((self.first_scaled + row) / block_rows);
            entries.extend(own.iter().map(|entry| entry * factor_of(row)));
        }
        Table::from_f32(entries, self.rows(), part.width())
    }

    /// One over the length of each row, as PyTorch's `normalize` takes it. The table is on the host.
    pub(crate) fn inverse_lengths(&self) -> Result<Vec<f32>> {
        let of_row = |row: usize| {
            let weights = self.view(row..row + 1).decode_reference(0);
            let length = weights.iter().map(|&weight| f64::from(weight).powi(2)).sum::<f64>().sqrt();
            (1.0 / length.max(1e-12)) as f32
        };
        memory::collected((0..self.rows()).map(of_row))
    }

    /// Whether it has scales that are more than a factor on each whole row.
    pub(crate) fn scales_along_rows(&self) -> bool {
        self.scales.as_ref().is_some_and(|scales| scales.view(0).along_rows)
    }

    pub(crate) fn scales(&self) -> Option<&Scales> {
        self.scales.as_deref()
    }
}

impl Scales {
    /// The bytes of the entries that cover some rows.
    pub(super) fn size(&self, rows: Range<usize>) -> u64 {
        let blocks = rows.end.div_ceil(self.block[0]) - rows.start / self.block[0];
        let parts = [&self.factors].into_iter().chain(&self.offsets);
        parts.map(|part| blocks as u64 * part.layout.row_bytes() as u64).sum()
    }

    /// The 16-bit format of the factors and the offsets, if they are a pair that fits one word.
    pub fn pair_format(&self) -> Option<Format> {
        let format = self.factors.format();
        self.offsets.as_ref().filter(|offsets| offsets.format() == format && format != Format::F32).map(Table::format)
    }

    /// The bytes of one row's entries on a GPU, where every row has its own.
    pub fn packed_row_bytes(&self) -> usize {
        self.factors.width() * if self.offsets.is_some() && self.pair_format().is_none() { 8 } else { 4 }
    }

    pub(super) fn view(&self, first_row: usize) -> ScalesView<'_> {
        ScalesView {
            factors: (self.factors.format(), self.factors.weights.bytes()),
            offsets: self.offsets.as_ref().map(|offsets| (offsets.format(), offsets.weights.bytes())),
            block: self.block,
            blocks: self.factors.width(),
            first_row,
            along_rows: self.factors.width() > 1 || self.offsets.is_some(),
        }
    }
}

impl PartialEq for Scales {
    fn eq(&self, other: &Self) -> bool {
        let same_offsets = || match (&self.offsets, &other.offsets) {
            (Some(ours), Some(theirs)) => ours.equals(theirs),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        std::ptr::eq(self, other)
            || (self.block == other.block && self.factors.equals(&other.factors) && same_offsets())
    }
}
