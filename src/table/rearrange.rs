//! New tables from the rows of others, for checkpoints that do not store an end as it is used. The sources are on the host.

use kernels::Isa;

use super::{Fresh, Layout, Plane, Table};
use crate::error::{Result, ensure};
use crate::memory;

impl Table {
    /// The same table over the bytes that `hold` gives for its own.
    pub(crate) fn held_by(self, hold: impl FnOnce(Plane) -> Result<Plane>) -> Result<Table> {
        Ok(Table { weights: hold(self.weights.clone())?, ..self })
    }

    /// All its weights. A mapped source then leaves resident memory.
    pub(crate) fn decoded(&self) -> Result<Vec<f32>> {
        let mut weights = memory::filled(0.0, self.rows().saturating_mul(self.width()))?;
        let rows = self.view(0..self.rows());
        for (row, weights) in weights.chunks_exact_mut(self.width()).enumerate() {
            rows.read(Isa::best(), row, weights);
        }
        self.release(0..self.rows());
        Ok(weights)
    }

    /// A table of `rows` rows in the same format, with row `i` of this one at `places[i]`, and zeros elsewhere.
    pub(crate) fn spread(&self, places: &[usize], rows: usize) -> Result<Table> {
        let layout = Layout::new(self.format(), rows as u64, self.width() as u64)?;
        let (mut fresh, row_bytes) = (Fresh::new(layout)?, layout.row_bytes());
        for (&place, bytes) in places.iter().zip(self.weights.bytes().chunks_exact(row_bytes)) {
            fresh.contents_mut()[place * row_bytes..][..row_bytes].copy_from_slice(bytes);
        }
        self.release(0..self.rows());
        let table = Table { name: self.name.clone(), ..Table::over(fresh.into_plane(), layout)? };
        let Some(scales) = self.scales() else { return Ok(table) };
        let spread = |part: &Table| self.scales_for_each_row(part, |_| 1.0)?.spread(places, rows);
        let offsets = scales.offsets.as_ref().map(spread).transpose()?;
        table.with_scales(spread(&scales.factors)?, offsets, [1, scales.block[1]])
    }

    /// The rows of some tables, one after another. They have no scales yet.
    pub(crate) fn stacked(parts: &[Table]) -> Result<Table> {
        let Layout { format, width, .. } = parts[0].layout;
        let are_alike = parts.iter().all(|part| (part.format(), part.width()) == (format, width));
        ensure!(are_alike, Model, "its parts differ in type or in width");
        let layout = Layout::new(format, parts.iter().map(|part| part.rows() as u64).sum(), width as u64)?;
        let (mut fresh, mut start) = (Fresh::new(layout)?, 0);
        for part in parts {
            let bytes = part.weights.bytes();
            fresh.contents_mut()[start..][..bytes.len()].copy_from_slice(bytes);
            start += bytes.len();
            part.release(0..part.rows());
        }
        Table::over(fresh.into_plane(), layout)
    }
}
