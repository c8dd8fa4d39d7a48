//! Whole passes over a remote table: compressing it, comparing it and bringing it into memory.

use super::remote::{Origin, Source};
use super::{Fresh, Layout, Plane, Table};
use crate::error::Result;
use kernels::Isa;
use kernels::format::{Format, Scaling};
use kernels::vectors::largest;

impl Table {
    /// The table that [`Table::compress`] would give, whose rows are compressed when they are fetched. SFP's scale
    /// depends on every weight, so that reads the table once now.
    pub(crate) async fn compress_remote(&self, format: Format) -> Result<Table> {
        if format == self.format() {
            return Ok(self.clone());
        }
        let (encoder, layout) = self.check_compression(format)?;
        let scale = match encoder.scaling() {
            Scaling::Table(most) => (self.peak().await? / most).max(1.0),
            _ => 1.0,
        };
        let weights = Plane::remote(Origin::Compressed(self.clone(), scale), layout.bytes());
        let table = Table { name: self.name.clone(), ..Table::over(weights, layout)? };
        match encoder.scaling() {
            // These only give the scales' shape. Their values come with the rows.
            Scaling::Row(_) => table.scaled_by_rows(vec![f32::NAN; layout.rows]),
            _ if scale > 1.0 => table.with_scales(Table::from_f32([scale], 1, 1)?, None, [layout.rows, layout.width]),
            _ => Ok(table),
        }
    }

    fn scaled_by_rows(self, factors: Vec<f32>) -> Result<Table> {
        let Layout { rows, width, .. } = self.layout;
        self.with_scales(Table::from_f32(factors, rows, 1)?, None, [1, width])
    }

    async fn peak(&self) -> Result<f32> {
        let (mut peak, mut weights) = (0.0f32, vec![0.0; self.width()]);
        for rows in self.steps(0..self.rows()) {
            let step = self.fetch(rows).await?;
            for row in 0..step.rows() {
                step.view(row..row + 1).read(Isa::best(), 0, &mut weights);
                peak = peak.max(largest(Isa::best(), &weights));
            }
        }
        Ok(peak)
    }

    /// The whole table, in host memory.
    pub(crate) async fn held(&self) -> Result<Table> {
        if self.is_on_host() {
            return Ok(self.clone());
        }
        let (mut fresh, mut factors) = (Fresh::new(self.layout)?, Vec::new());
        let finds_scales =
            self.format() == Format::FP8 && matches!(self.weights.origin(), Some(Origin::Compressed(..)));
        for rows in self.steps(0..self.rows()) {
            let step = self.fetch(rows.clone()).await?;
            let view = step.view(0..step.rows());
            fresh.contents_mut()[rows.start * view.row_bytes..][..view.bytes.len()].copy_from_slice(view.bytes);
            if finds_scales {
                factors.extend(view.row_factors());
            }
        }
        let table = Table { weights: fresh.into_plane(), ..self.clone() };
        if finds_scales { table.scaled_by_rows(factors) } else { Ok(table) }
    }

    /// [`Table::equals`] for tables that may be remote. Those that differ nearly always do in their first row.
    pub(crate) async fn fetches_as(&self, other: &Table) -> Result<bool> {
        if self.layout != other.layout || !self.scaled_like(other) {
            return Ok(false);
        }
        // A slice's source is not told to expect the rest.
        for [ours, theirs] in [[self.slice(0..1), other.slice(0..1)], [self.clone(), other.clone()]] {
            for rows in ours.steps(0..ours.rows()) {
                if !ours.fetch(rows.clone()).await?.weights.equals(&theirs.fetch(rows).await?.weights) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }
}

impl Plane {
    fn remote(origin: Origin, len: u64) -> Plane {
        Plane { memory: std::sync::Arc::new(origin), range: 0..len }
    }

    /// A whole file of `len` bytes.
    pub fn of_source(source: impl Source + 'static, len: u64) -> Plane {
        Plane::remote(Origin::File(Box::new(source)), len)
    }
}
