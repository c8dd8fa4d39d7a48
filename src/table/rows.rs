//! Reading a table's rows.

use std::ops::Range;

use super::Layout;
use super::scales::ScalesView;
use crate::memory;
use crate::simd::Simd;

/// A range or a list of a table's rows, numbered from zero.
#[derive(Clone, Copy)]
pub(crate) struct Rows<'a> {
    pub layout: Layout,
    pub row_bytes: usize,
    pub bytes: &'a [u8],
    pub(super) scales: Option<ScalesView<'a>>,
    /// The id of each row, and the id that `bytes` start at.
    pub(super) list: Option<(&'a [u32], usize)>,
}

impl<'a> Rows<'a> {
    pub fn of_floats(weights: &'a [f32], width: usize) -> Self {
        let layout = Layout { format: crate::Format::F32, rows: weights.len() / width, width };
        Rows { layout, row_bytes: 4 * width, bytes: bytemuck::cast_slice(weights), scales: None, list: None }
    }

    pub fn is_scaled(&self) -> bool {
        self.scales.is_some()
    }

    /// Only the rows of `ids`, where the first of these has `first_id`.
    pub fn listed(self, ids: &'a [u32], first_id: usize) -> Self {
        Rows { layout: Layout { rows: ids.len(), ..self.layout }, list: Some((ids, first_id)), ..self }
    }

    pub fn is_listed(&self) -> bool {
        self.list.is_some()
    }

    /// Which row of `bytes` a row is.
    #[inline(always)]
    pub fn source(&self, row: usize) -> usize {
        match self.list {
            Some((ids, first_id)) => ids[row] as usize - first_id,
            None => row,
        }
    }

    /// The value of each row, from one for each row of `bytes`.
    pub fn pick(&self, values: &[f32]) -> Vec<f32> {
        memory::collected((0..self.layout.rows).map(|row| values[self.source(row)]))
    }

    /// The bytes of part of a row. `columns` is whole blocks.
    #[inline(always)]
    pub fn part(&self, row: usize, columns: Range<usize>) -> &'a [u8] {
        let format = self.layout.format;
        &self.bytes[self.source(row) * self.row_bytes..][format.bytes_of(columns.start)..format.bytes_of(columns.end)]
    }

    /// Fills `weights` from a row, starting at `column`. A factor on the whole row is left out, as a product can
    /// apply it once, from [`Rows::row_factors`].
    #[inline(always)]
    pub fn decode<S: Simd>(&self, s: S, row: usize, column: usize, weights: &mut [f32]) {
        self.layout.format.decode(s, self.part(row, column..column + weights.len()), weights);
        if let Some(scales) = self.scales.as_ref().filter(|scales| scales.along_rows) {
            scales.apply(s, self.source(row), column, weights);
        }
    }

    /// Writes the factor and the offset that [`Rows::decode`] gives each of a row's groups of columns, if it gives any.
    pub fn group_scales<S: Simd, const N: usize>(
        &self,
        s: S,
        row: usize,
        groups: Range<usize>,
        out: &mut [[f32; N]; 2],
    ) {
        if let Some(scales) = self.scales.as_ref().filter(|scales| scales.along_rows) {
            scales.of_groups(s, self.source(row), groups, out);
        }
    }

    /// The factor that [`Rows::decode`] leaves out of each row. Empty if it leaves out none.
    pub fn row_factors(&self) -> Vec<f32> {
        let scales = self.scales.iter().filter(|scales| !scales.along_rows);
        memory::collected(scales.flat_map(|scales| (0..self.layout.rows).map(|row| scales.at(self.source(row), 0).0)))
    }

    /// Fills `weights` with a whole row, all its scales applied.
    pub fn read<S: Simd>(&self, s: S, row: usize, weights: &mut [f32]) {
        self.read_from(s, row, 0, weights);
    }

    /// The same for part of a row.
    pub fn read_from<S: Simd>(&self, s: S, row: usize, column: usize, weights: &mut [f32]) {
        self.layout.format.decode(s, self.part(row, column..column + weights.len()), weights);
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
    #[cfg(feature = "gpu")]
    pub fn scale(&self, row: usize, block: usize) -> Option<(f32, f32)> {
        self.scales.map(|scales| scales.at(self.source(row), block))
    }
}
