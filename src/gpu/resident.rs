//! A table that a GPU can read, in pieces that each fit one binding.

use std::ops::Range;

use wgpu::BufferUsages;

use super::device::Gpu;
use super::dispatch::{Binding, whole};
use super::shader::Decoder;
use super::side;
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::lookup::cut;
use crate::table::{Layout, Scales, Table};

/// The most bytes of an upload that wait in staging memory.
pub(super) const UPLOAD_STEP: usize = 16 << 20;
/// Shaders read a table in words of this many bytes.
pub(super) const WORD: usize = 16;

pub(super) struct Piece {
    pub rows: Range<usize>,
    pub binding: Binding,
    /// Where the first row starts in the binding.
    pub first_byte: usize,
    /// The scales of its rows, or the format's codebook.
    pub side: Option<wgpu::Buffer>,
}

impl Piece {
    /// Where there is nothing beside the table, the shader reads nothing here, but something must be bound.
    pub fn side_binding(&self) -> Binding {
        self.side.as_ref().map_or_else(|| self.binding.clone(), whole)
    }

    async fn copy_in(&self, gpu: &Gpu, table: &Table) -> Result<()> {
        let (rows, view) = (&self.rows, table.view(self.rows.clone()));
        for part in cut(0..view.bytes.len(), UPLOAD_STEP) {
            gpu.checked(|| write(gpu, &self.binding.buffer, self.first_byte, view.bytes, part.clone())).await?;
            // Reading a page maps its neighbours too, which may be in the step before.
            let first = (rows.start * view.row_bytes + part.start).saturating_sub(UPLOAD_STEP) / view.row_bytes;
            table.release(first..rows.start + part.end / view.row_bytes);
            gpu.flush().await?;
        }
        side::upload(gpu, table, self).await
    }

    /// For a remote table. The piece starts on a word.
    async fn stream_in(&self, gpu: &Gpu, table: &Table) -> Result<()> {
        for rows in table.steps(self.rows.clone()) {
            let (first, step) = (rows.start - self.rows.start, table.fetch(rows).await?);
            let view = step.view(0..step.rows());
            let send = || {
                let start = self.first_byte + first * view.row_bytes;
                write(gpu, &self.binding.buffer, start, view.bytes, 0..view.bytes.len());
                side::write(gpu, &step, 0..step.rows(), self, first);
            };
            gpu.checked(send).await?;
            gpu.flush().await?;
        }
        Ok(())
    }
}

pub(crate) struct Resident {
    pub(super) layout: Layout,
    pub(super) decoder: Decoder,
    pub(super) pieces: Vec<Piece>,
    /// Whether the rows are in host memory.
    pub shared: bool,
}

impl Decoder {
    /// For a table whose rows lie `row_bytes` apart, from `address` on.
    pub(super) fn new(gpu: &Gpu, table: &Table, address: usize, row_bytes: usize) -> Result<Self> {
        let Layout { format, width, .. } = table.layout();
        let step = if format.block_weights() < format.spec().shader.1 { WORD } else { format.block_bytes() };
        let decoder = Decoder {
            format,
            width,
            row_bytes,
            alignment: 1 << (address | row_bytes | step | WORD).trailing_zeros(),
            native_half: gpu.abilities.native_half,
            scales: table.scales().map(side::layout),
        };
        ensure!(
            decoder.quads() * 4 <= gpu.window_values(),
            Unsupported,
            "a row of {} takes {} bytes as floats, too many for bindings of {} bytes",
            table.layout(),
            decoder.quads() * 16,
            gpu.max_binding
        );
        Ok(decoder)
    }

    /// The most rows in a piece that starts up to `lead` bytes into its binding. Their bias and their scales must
    /// each fit a binding too.
    pub(super) fn piece_rows(self, gpu: &Gpu, table: &Table, lead: usize) -> usize {
        (gpu.max_binding as usize - lead) / self.row_bytes.max(table.scales().map_or(4, Scales::packed_row_bytes))
    }
}

impl Resident {
    /// Copies a table to the GPU. A mapped source leaves resident memory as it goes.
    pub async fn upload(gpu: &Gpu, table: &Table) -> Result<Resident> {
        Resident::upload_at(gpu, table, gpu.quirks.lead).await
    }

    /// The same, `lead` bytes into each buffer.
    pub(super) async fn upload_at(gpu: &Gpu, table: &Table, lead: usize) -> Result<Resident> {
        let row_bytes = table.layout().row_bytes();
        let decoder = Decoder::new(gpu, table, lead, row_bytes)?;
        // Every buffer comes first, so that a lack of memory shows before any time goes into copying.
        gpu.quirks.allocating(gpu, table)?;
        let resident = gpu.checked(|| Resident::empty(gpu, table, decoder, table.rows(), lead)).await?;
        for piece in &resident.pieces {
            let filled = match table.is_on_host() {
                true => piece.copy_in(gpu, table).await,
                false => piece.stream_in(gpu, table).await,
            };
            filled.inspect_err(|_| resident.destroy())?;
        }
        Ok(resident)
    }

    /// Frees its buffers now, where a browser would wait for its garbage collector. Nothing may use them afterwards.
    pub fn destroy(&self) {
        for Piece { binding, side, .. } in self.pieces.iter().filter(|_| cfg!(target_family = "wasm")) {
            side.iter().chain([&binding.buffer]).for_each(wgpu::Buffer::destroy);
        }
    }

    /// Rows in f32 that a dispatch has written.
    pub(super) fn of_floats(binding: Binding, rows: usize, width: usize) -> Resident {
        let (format, row_bytes) = (Format::F32, 4 * width);
        let alignment = 1 << (row_bytes | WORD).trailing_zeros();
        Resident {
            layout: Layout { format, rows, width },
            decoder: Decoder { format, width, row_bytes, alignment, native_half: false, scales: None },
            pieces: vec![Piece { rows: 0..rows, binding, first_byte: 0, side: None }],
            shared: false,
        }
    }

    /// Room for `rows` rows like those of `table`, `lead` bytes into each buffer.
    pub(super) fn empty(gpu: &Gpu, table: &Table, decoder: Decoder, rows: usize, lead: usize) -> Resident {
        let piece = |rows: Range<usize>| {
            let size = (lead + rows.len() * decoder.row_bytes).next_multiple_of(WORD) as u64;
            let buffer = gpu.buffer("table", size, BufferUsages::STORAGE | BufferUsages::COPY_DST);
            Piece { side: side::create(gpu, table, rows.len()), rows, binding: whole(&buffer), first_byte: lead }
        };
        let pieces = cut_evenly(0..rows, decoder.piece_rows(gpu, table, lead)).map(piece).collect();
        Resident { layout: Layout { rows, ..table.layout() }, decoder, pieces, shared: false }
    }
}

/// Writes `part` of `bytes` to its place, `lead` bytes further on in `buffer`. A write covers whole 4-byte words, so
/// ragged ends are filled out with their neighbours in `bytes`, or with zeros.
fn write(gpu: &Gpu, buffer: &wgpu::Buffer, lead: usize, bytes: &[u8], part: Range<usize>) {
    let (start, end) = (lead + part.start, lead + part.end);
    let (inner_start, inner_end) = (start.next_multiple_of(4), end - end % 4);
    if inner_start < inner_end {
        gpu.queue.write_buffer(buffer, inner_start as u64, &bytes[inner_start - lead..inner_end - lead]);
    }
    for edge in [start, end].into_iter().filter(|edge| edge % 4 != 0).map(|edge| edge - edge % 4) {
        let word: [u8; 4] = std::array::from_fn(|i| bytes.get((edge + i).wrapping_sub(lead)).copied().unwrap_or(0));
        gpu.queue.write_buffer(buffer, edge as u64, &word);
    }
}

/// Cuts a range into the fewest parts of at most `most` items, of about one size.
pub(super) fn cut_evenly(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let len = range.len().max(1);
    cut(range, len.div_ceil(len.div_ceil(most)))
}
