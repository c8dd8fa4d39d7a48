//! Reading a table's rows.

use std::ops::Range;

use super::layout::Layout;
use super::repacked::RepackedView;
use super::scales::ScalesView;
use crate::format::Format;
use crate::simd::{Isa, Simd, with_simd};

/// A range or a list of a table's rows, numbered from zero.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub layout: Layout,
    pub row_bytes: usize,
    pub bytes: &'a [u8],
    scales: Option<ScalesView<'a>>,
    /// The id of each row, and the id that `bytes` start at.
    list: Option<(&'a [u32], usize)>,
    repacked: Option<RepackedView<'a>>,
}

impl<'a> Rows<'a> {
    /// All the rows in `bytes`. With `repacked`, those are read from there.
    pub fn new(
        layout: Layout,
        bytes: &'a [u8],
        scales: Option<ScalesView<'a>>,
        repacked: Option<RepackedView<'a>>,
    ) -> Self {
        Rows { layout, row_bytes: layout.row_bytes(), bytes, scales, list: None, repacked }
    }

    pub fn of_floats(weights: &'a [f32], width: usize) -> Self {
        let layout = Layout { format: Format::F32, rows: weights.len() / width, width };
        Rows::new(layout, bytemuck::cast_slice(weights), None, None)
    }

    pub(crate) fn is_scaled(&self) -> bool {
        self.scales.is_some()
    }

    /// The scales, if they are more than a factor on each whole row.
    pub(crate) fn scales_along_rows(&self) -> Option<ScalesView<'a>> {
        self.scales.filter(|scales| scales.along_rows)
    }

    /// Only the rows of `ids`, which are distinct and in order, where the first of these has `first_id`.
    pub fn listed(self, ids: &'a [u32], first_id: usize) -> Self {
        Rows { layout: Layout { rows: ids.len(), ..self.layout }, list: Some((ids, first_id)), ..self }
    }

    /// Some of the rows.
    pub(crate) fn slice(&self, rows: Range<usize>) -> Self {
        let layout = Layout { rows: rows.len(), ..self.layout };
        match self.list {
            Some((ids, first_id)) => Rows { layout, list: Some((&ids[rows], first_id)), ..*self },
            None => Rows {
                layout,
                bytes: &self.bytes[rows.start * self.row_bytes..rows.end * self.row_bytes],
                scales: self.scales.map(|scales| scales.after(rows.start)),
                repacked: self.repacked.map(|repacked| repacked.after(rows.start)),
                ..*self
            },
        }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.list.is_some()
    }

    /// Which row of `bytes` a row is.
    #[inline(always)]
    pub(crate) fn source(&self, row: usize) -> usize {
        match self.list {
            Some((ids, first_id)) => ids[row] as usize - first_id,
            None => row,
        }
    }

    /// The value of each row, from one for each row of `bytes`.
    pub fn pick(&self, values: &[f32]) -> Vec<f32> {
        Vec::from_iter((0..self.layout.rows).map(|row| values[self.source(row)]))
    }

    /// The bytes of part of a row. `columns` is whole blocks.
    #[inline(always)]
    pub fn part(&self, row: usize, columns: Range<usize>) -> &'a [u8] {
        let format = self.layout.format;
        &self.bytes[self.source(row) * self.row_bytes..][format.bytes_of(columns.start)..format.bytes_of(columns.end)]
    }

    #[inline(always)]
    pub(crate) fn whole(&self, row: usize) -> &'a [u8] {
        &self.bytes[self.source(row) * self.row_bytes..][..self.row_bytes]
    }

    #[inline(always)]
    pub(crate) fn is_repacked(&self) -> bool {
        self.repacked.is_some()
    }

    /// The panel of a repacked table that holds a row, and its lane there.
    #[inline(always)]
    pub(crate) fn repacked(&self, row: usize) -> (&'a [u8], usize) {
        self.repacked.expect("the table is repacked").panel(self.source(row), self.row_bytes)
    }

    #[inline(always)]
    fn decode_codes<S: Simd>(&self, s: S, row: usize, column: usize, weights: &mut [f32]) {
        match self.repacked {
            Some(repacked) => self.decode_repacked(s, repacked, (row, column), weights),
            None => self.layout.format.decode(s, self.part(row, column..column + weights.len()), weights),
        }
    }

    /// Reading the file's bytes would make them resident again.
    fn decode_repacked<S: Simd>(
        &self,
        s: S,
        repacked: RepackedView<'_>,
        (row, column): (usize, usize),
        weights: &mut [f32],
    ) {
        const PIECE: usize = 256;
        let (format, mut bytes) = (self.layout.format, [0; 2 * PIECE]);
        for (column, weights) in (column..).step_by(PIECE).zip(weights.chunks_mut(PIECE)) {
            let bytes = &mut bytes[..format.bytes_of(weights.len())];
            repacked.restore(self.source(row), self.row_bytes, format.bytes_of(column), bytes);
            format.decode(s, bytes, weights);
        }
    }

    /// Fills `weights` from a row, starting at `column`. A factor on the whole row is left out, as a product can
    /// apply it once, from [`Rows::row_factors`].
    #[inline(always)]
    pub(crate) fn decode<S: Simd>(&self, s: S, row: usize, column: usize, weights: &mut [f32]) {
        self.decode_codes(s, row, column, weights);
        if let Some(scales) = self.scales.as_ref().filter(|scales| scales.along_rows) {
            scales.apply(s, self.source(row), column, weights);
        }
    }

    /// The columns that share a factor, if [`Rows::decode`] applies any.
    pub(crate) fn scaled_columns(&self) -> Option<usize> {
        self.scales_along_rows().map(|scales| scales.block[1])
    }

    /// Those factors, for a `kind` of 0, or the offsets, of each of some rows, as they are stored.
    #[inline(always)]
    pub(crate) fn stored_scales<const N: usize>(
        &self,
        kind: usize,
        rows: &[usize; N],
    ) -> Option<(Format, [&'a [u8]; N])> {
        self.scales_along_rows()?.stored(kind, rows.map(|row| self.source(row)))
    }

    /// All the factors and the offsets as they are stored, and which row of those is this one's, if each row has its own.
    #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
    #[inline(always)]
    pub(crate) fn scales_by_row(&self, row: usize) -> Option<([&'a [u8]; 2], usize)> {
        let Some(scales) = &self.scales else { return None };
        scales.by_row(self.source(row))
    }

    /// The factor that `Rows::decode` leaves out of each row. Empty if it leaves out none.
    pub fn row_factors(&self) -> Vec<f32> {
        let scales = self.scales.iter().filter(|scales| !scales.along_rows);
        Vec::from_iter(scales.flat_map(|scales| (0..self.layout.rows).map(|row| scales.at(self.source(row), 0).0)))
    }

    /// Fills `weights` with a whole row, all its scales applied.
    pub fn read(&self, isa: Isa, row: usize, weights: &mut [f32]) {
        with_simd!(isa, s => self.read_from(s, row, 0, weights));
    }

    /// The same for part of a row.
    pub(crate) fn read_from<S: Simd>(&self, s: S, row: usize, column: usize, weights: &mut [f32]) {
        self.decode_codes(s, row, column, weights);
        if let Some(scales) = &self.scales {
            scales.apply(s, self.source(row), column, weights);
        }
    }

    /// A whole row by the format's reference decoder.
    pub fn decode_reference(&self, row: usize) -> Vec<f32> {
        let mut weights = vec![0.0; self.layout.width];
        self.layout.format.decode_reference(self.part(row, 0..weights.len()), &mut weights);
        if let Some(scales) = &self.scales {
            for (column, weight) in weights.iter_mut().enumerate() {
                let (factor, offset) = scales.at(self.source(row), column / scales.block[1]);
                *weight = *weight * factor + offset;
            }
        }
        weights
    }

    /// The factor and the offset of a row's block of columns, where the table has scales.
    pub fn scale(&self, row: usize, block: usize) -> Option<(f32, f32)> {
        self.scales.map(|scales| scales.at(self.source(row), block))
    }
}
