//! Converting a table to another format, a chunk of rows at a time.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};

use super::fresh::Fresh;
use super::{Layout, Table};
use crate::error::{Error, Result, error};
use crate::memory;
use crate::progress::Reporter;
use crate::threads::Threads;
use kernels::Isa;
use kernels::format::{Encoder, Format, Scaling};
use kernels::vectors::largest;

/// The source bytes in a chunk.
const CHUNK_BYTES: usize = 4 << 20;
/// The most chunks in progress. Reading one can map up to 2 MiB more on each side, so these hold at most 40 MiB.
const WORKERS: usize = 5;

impl Table {
    /// Converts the table to SFP, FP8, Q8_0, Q4_0, F16 or BF16, in new memory. This changes the model's answers.
    ///
    /// It runs on up to five threads, as many as an engine has by default. The pages of a mapped source leave resident memory as it goes. A table that is in
    /// `format` already is returned as it is.
    ///
    /// ```
    /// use bookend::{Format, Table};
    ///
    /// let table = Table::from_f32(vec![0.25; 3 * 64], 3, 64)?.compress(Format::Q8_0)?;
    /// assert_eq!(table.size(), 3 * 68);
    /// # Ok::<(), bookend::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the format is none of those or does not fit the width, or a weight is NaN, infinite or too large for it.
    pub fn compress(&self, format: Format) -> Result<Table> {
        self.compress_from(format, 1.0, &Threads::new(None)?, &Reporter::default())
    }

    /// What a compression would give, or why it cannot be done. It reads no weight.
    pub(crate) fn check_compression(&self, format: Format) -> Result<(Encoder, Layout)> {
        let encoder = Encoder::of(format);
        let encoder = encoder
            .ok_or_else(|| error!(Input, "tables cannot be compressed to {format}, only to {}", Encoder::NAMES))?;
        Ok((encoder, Layout::new(format, self.rows() as u64, self.width() as u64).map_err(|error| self.blame(error))?))
    }

    /// Where the format has one scale for the whole table, that is at least `least_scale`.
    pub(crate) fn compress_from(
        &self,
        format: Format,
        least_scale: f32,
        threads: &Threads,
        reporter: &Reporter,
    ) -> Result<Table> {
        if format == self.format() {
            return Ok(self.clone());
        }
        self.check_unchanged()?;
        let (encoder, layout) = self.check_compression(format)?;
        let mut bytes = Fresh::new(layout)?;
        let scaled_rows = if matches!(encoder.scaling(), Scaling::Row(_)) { layout.rows } else { 0 };
        let mut row_scales = memory::filled(1.0, scaled_rows)?;
        let task = format!("compressing {} to {format}", self.name().unwrap_or("a table"));
        let mut pass = |scale| {
            let job = Job { source: self, encoder, layout, scale, peak: AtomicU32::new(0) };
            job.run(threads, bytes.contents_mut(), &mut row_scales, |done, total| reporter.report(&task, done, total))
                .map_err(|error| self.blame(error))
        };
        // Most tables need no scale, so the pass that finds the peak also encodes, until it meets a weight too large.
        let peak = pass(least_scale)?;
        let (factors, block_rows) = match encoder.scaling() {
            Scaling::Table(most) if peak / most > least_scale => {
                pass(peak / most)?;
                (vec![peak / most], layout.rows)
            }
            Scaling::Table(_) if least_scale > 1.0 => (vec![least_scale], layout.rows),
            _ => (row_scales, 1),
        };
        let table = Table { name: self.name.clone(), ..Table::over(bytes.into_plane(), layout)? };
        match factors.len() {
            0 => Ok(table),
            count => table.with_scales(Table::from_f32(factors, count, 1)?, None, [block_rows, layout.width]),
        }
    }

    fn blame(&self, error: Error) -> Error {
        self.name().map_or(error.clone(), |name| error.within(format_args!("tensor {name:?}")))
    }
}

/// One pass over a table.
struct Job<'a> {
    source: &'a Table,
    encoder: Encoder,
    layout: Layout,
    /// The scale of the whole table.
    scale: f32,
    /// The bits of the largest magnitude so far.
    peak: AtomicU32,
}

impl Job<'_> {
    /// Returns the table's largest magnitude, or the error of its first bad row.
    fn run(
        &self,
        threads: &Threads,
        bytes: &mut [u8],
        row_scales: &mut [f32],
        report: impl Fn(u64, u64) -> Result<()> + Sync,
    ) -> Result<f32> {
        let (rows, source_bytes) = (self.layout.rows, self.source.layout.row_bytes());
        let chunk = (CHUNK_BYTES / source_bytes).max(1);
        let mut scales: Vec<_> = row_scales.chunks_mut(chunk).collect();
        scales.resize_with(rows.div_ceil(chunk), Default::default);
        let queue = Mutex::new(bytes.chunks_mut(chunk * self.layout.row_bytes()).zip(scales).enumerate());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let (done, failure) = (Mutex::new(0), Mutex::new(None));
        threads.run(threads.count().min(WORKERS).min(rows.div_ceil(chunk)), &|| {
            while let Some((index, (bytes, scales))) = next() {
                let range = index * chunk..rows.min((index + 1) * chunk);
                let outcome = self.chunk(Isa::best(), range.clone(), bytes, scales);
                // Reading a page maps its neighbours too, which may be in chunks that are done.
                self.source.release(range.start.saturating_sub(chunk / 2)..rows.min(range.end + chunk / 2));
                let reported = outcome.and_then(|()| {
                    let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
                    *done += (range.len() * source_bytes) as u64;
                    report(*done, self.source.layout.bytes())
                });
                if let Err(error) = reported {
                    // Chunks go out in order, so every earlier one is still checked.
                    while next().is_some() {}
                    let mut first = failure.lock().unwrap_or_else(PoisonError::into_inner);
                    *first = first.take().filter(|(earlier, _)| *earlier < index).or(Some((index, error)));
                }
            }
        });
        let failure = failure.into_inner().unwrap_or_else(PoisonError::into_inner);
        self.source.release(0..rows);
        failure.map_or(Ok(f32::from_bits(self.peak.load(Ordering::Relaxed))), |(_, error)| Err(error))
    }

    fn chunk(&self, isa: Isa, range: Range<usize>, bytes: &mut [u8], scales: &mut [f32]) -> Result<()> {
        let (rows, format) = (self.source.view(range.clone()), self.layout.format);
        let (mut weights, mut halves) = (vec![0.0; self.layout.width], Vec::new());
        let mut peak = f32::from_bits(self.peak.load(Ordering::Relaxed));
        for (row, bytes) in bytes.chunks_exact_mut(self.layout.row_bytes()).enumerate() {
            rows.read(isa, row, &mut weights);
            let row_peak = largest(isa, &weights);
            if row_peak.is_nan() || row_peak >= self.encoder.overflow() {
                let column =
                    weights.iter().position(|weight| weight.abs().to_bits() == row_peak.to_bits()).unwrap_or(0);
                let (row, value) = (range.start + row, weights[column]);
                return Err(error!(
                    Input,
                    "row {row} has {value:?} at column {column}, which cannot be compressed to {format}"
                ));
            }
            peak = peak.max(row_peak);
            let scale = match self.encoder.scaling() {
                Scaling::Table(most) if peak / most > self.scale => continue,
                Scaling::Row(most) => {
                    scales[row] = (row_peak / most).max(f32::MIN_POSITIVE);
                    scales[row]
                }
                _ => self.scale,
            };
            self.encoder.encode(isa, &weights, scale, bytes, &mut halves);
        }
        self.peak.fetch_max(peak.to_bits(), Ordering::Relaxed);
        Ok(())
    }
}
