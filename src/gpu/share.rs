//! A table that the GPU reads where it lies in host memory.

use std::ops::Range;

use super::device::{BINDING_ALIGNMENT, Gpu};
use super::dispatch::Binding;
use super::import::import;
use super::resident::{Piece, Resident, WORD, cut_evenly};
use super::shader::Decoder;
use super::side;
use crate::error::{Result, error};
use crate::table::Table;

/// The largest import. Some drivers take offsets as signed.
const LARGEST_IMPORT: u64 = 1 << 31;
/// An import is checked at this many places, from its first bytes to its last.
const SAMPLES: usize = 8;
const SAMPLE_BYTES: usize = 256;

/// Why a driver would not read some pages. Other pages, or an upload, may still work.
pub(crate) type Refusal = String;

impl Resident {
    /// Imports the pages around a table. Only its scales are copied.
    ///
    /// Imports are as large as buffers may be, and pieces are bound within them: a driver may refuse a page twice, and
    /// two imports share the page at their seam.
    pub async fn share(gpu: &Gpu, table: &Table) -> Result<Result<Resident, Refusal>> {
        let Some(alignment) = gpu.import_alignment else { return Ok(Err("the device imports no memory".into())) };
        let (layout, margin) = (table.layout(), BINDING_ALIGNMENT as usize);
        let (row_bytes, address) = (layout.row_bytes(), table.view(0..layout.rows).bytes.as_ptr().addr());
        let decoder = Decoder::new(gpu, table, address, row_bytes)?;
        let largest = gpu.device.limits().max_buffer_size.min(LARGEST_IMPORT) as usize;
        let most_rows = largest.saturating_sub(2 * alignment) / row_bytes;
        if most_rows == 0 {
            return Ok(Err(format!("the device's buffers, of {largest} bytes, are too small")));
        }
        let mut pieces = Vec::new();
        for run in cut_evenly(0..layout.rows, most_rows) {
            let (buffer, lead) = match import_rows(gpu, table, run.clone(), alignment).await? {
                Ok(imported) => imported,
                Err(refusal) => return Ok(Err(refusal)),
            };
            for rows in cut_evenly(run.clone(), decoder.piece_rows(gpu, table, margin)) {
                let start = lead + (rows.start - run.start) * row_bytes;
                let first_byte = start % margin;
                let size = (first_byte + rows.len() * row_bytes).next_multiple_of(WORD) as u64;
                let binding = Binding { buffer: buffer.clone(), offset: (start - first_byte) as u64, size };
                let side = gpu.checked(|| side::create(gpu, table, rows.len())).await?;
                let piece = Piece { rows, binding, first_byte, side };
                side::upload(gpu, table, &piece).await?;
                pieces.push(piece);
            }
        }
        Ok(Ok(Resident { layout, decoder, pieces, shared: true }))
    }
}

/// A buffer that the GPU has been seen to read the rows from, and where they start in it.
async fn import_rows(
    gpu: &Gpu,
    table: &Table,
    rows: Range<usize>,
    alignment: usize,
) -> Result<Result<(wgpu::Buffer, usize), Refusal>> {
    let source = match gpu.quirks.importing(table) {
        Ok(source) => source,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let Some(pages) = source.pages(rows.clone(), alignment) else {
        return Ok(Err(format!("the driver takes blocks of {alignment} bytes, which reach past the table's memory")));
    };
    let buffer = match gpu.checked(|| import(&gpu.device, &pages)).await? {
        Ok(buffer) => buffer,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let matches = reads_back(gpu, &buffer, pages.lead, table.view(rows).bytes).await;
    let matches = matches.map_err(|cause| error!(Device, "reading imported memory failed: {cause}"))?;
    Ok(if matches { Ok((buffer, pages.lead)) } else { Err("the GPU read other bytes than the host has".into()) })
}

/// Whether samples of `bytes`, which start `lead` bytes into `buffer`, are the same when the GPU reads them.
async fn reads_back(gpu: &Gpu, buffer: &wgpu::Buffer, lead: usize, bytes: &[u8]) -> Result<bool> {
    let place = |sample: usize| (lead + (bytes.len() - 1) / (SAMPLES - 1) * sample).min(lead + bytes.len() - 1);
    let starts: [usize; SAMPLES] = std::array::from_fn(|sample| place(sample) - place(sample) % SAMPLE_BYTES);
    let len = (SAMPLES * SAMPLE_BYTES) as u64;
    let submit = || {
        let (readback, mut encoder) = (gpu.readback(len), gpu.encoder());
        for (sample, start) in starts.into_iter().enumerate() {
            let to = (sample * SAMPLE_BYTES) as u64;
            encoder.copy_buffer_to_buffer(buffer, start as u64, &readback, to, SAMPLE_BYTES as u64);
        }
        gpu.submit_to_read(encoder, readback, len)
    };
    let compare = |found: &[u8]| {
        let mut each = starts.into_iter().flat_map(|start| start..start + SAMPLE_BYTES).zip(found);
        each.all(|(at, found)| bytes.get(at.wrapping_sub(lead)).is_none_or(|expected| expected == found))
    };
    gpu.read(gpu.checked(submit).await?, compare).await
}
