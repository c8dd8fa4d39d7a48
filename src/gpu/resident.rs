//! A table in GPU memory, in pieces that each fit one binding.

use std::ops::Range;

use super::device::Gpu;
use super::dispatch::{Binding, whole};
use super::shader::Decoder;
use super::side;
use crate::error::{Result, ensure};
use crate::table::{Layout, Table};

/// The most bytes of an upload that wait in staging memory.
pub(super) const UPLOAD_STEP: usize = 16 << 20;
/// Shaders read a table in words of this many bytes.
const WORD: usize = 16;

pub(super) struct Piece {
    pub rows: Range<usize>,
    pub buffer: wgpu::Buffer,
    /// Where the first row starts in the binding.
    pub first_byte: usize,
    /// The scales of its rows, or the format's codebook.
    side: Option<wgpu::Buffer>,
}

impl Piece {
    pub fn binding(&self) -> Binding {
        whole(&self.buffer)
    }

    /// Where there is nothing beside the table, the shader reads nothing here, but something must be bound.
    pub fn side_binding(&self) -> Binding {
        self.side.as_ref().map_or_else(|| self.binding(), whole)
    }
}

pub(crate) struct Resident {
    pub(super) layout: Layout,
    pub(super) decoder: Decoder,
    pub(super) pieces: Vec<Piece>,
}

impl Resident {
    /// Copies a table to the GPU, `lead` bytes into each buffer. A mapped source leaves resident memory as it goes.
    pub async fn upload(gpu: &Gpu, table: &Table, lead: usize) -> Result<Resident> {
        let layout = table.layout();
        let (format, row_bytes) = (layout.format, layout.row_bytes());
        let step = if format.block_weights() < format.spec().shader.1 { WORD } else { format.block_bytes() };
        let alignment = 1 << (lead | row_bytes | step | WORD).trailing_zeros();
        let scales = table.scales().map(side::layout);
        let decoder =
            Decoder { format, width: layout.width, alignment, native_half: gpu.abilities.native_half, scales };
        let row_values = decoder.quads() * 4;
        ensure!(
            row_values <= gpu.window_values(),
            Unsupported,
            "a row of {layout} takes {} bytes as floats, too many for bindings of {} bytes",
            row_values * 4,
            gpu.max_binding
        );
        // A piece's bias and its scales must each fit a binding too.
        let side_bytes = scales.map_or(4, |scales| side::row_bytes(scales, layout.width));
        let most_rows = (gpu.max_binding as usize - lead) / row_bytes.max(side_bytes);
        let even_rows = layout.rows.div_ceil(layout.rows.div_ceil(most_rows));
        let mut pieces = Vec::new();
        for rows in cut(0..layout.rows, even_rows) {
            let size = (lead + rows.len() * row_bytes).next_multiple_of(WORD) as u64;
            let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST;
            let buffer = gpu.checked(|| gpu.buffer("table", size, usage)).await?;
            let bytes = table.view(rows.clone()).bytes;
            for part in cut(0..bytes.len(), UPLOAD_STEP) {
                gpu.checked(|| write(gpu, &buffer, lead, bytes, part.clone())).await?;
                gpu.flush().await?;
                table.release(rows.start + part.start / row_bytes..rows.start + part.end / row_bytes);
            }
            let side = side::upload(gpu, table, rows.clone()).await?;
            pieces.push(Piece { rows, buffer, first_byte: lead, side });
        }
        Ok(Resident { layout, decoder, pieces })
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

/// Cuts a range into parts of `most` items, and what is left.
pub(super) fn cut(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(most).map(move |start| start..range.end.min(start.saturating_add(most)))
}
