//! What a shader reads beside a piece of a table: the scales of its rows, or the format's codebook.

use std::ops::Range;

use super::decoder::{ScaleEntry, ScaleLayout};
use super::piece::{Piece, UPLOAD_STEP};
use crate::error::Result;
use crate::gpu::runtime::{Buffer, Gpu};
use crate::table::Table;
use kernels::ranges::cut;

/// Room for the scales of some rows, or the codebook itself, or nothing.
pub(super) fn create(gpu: &Gpu, table: &Table, rows: Range<usize>) -> Option<Buffer> {
    if let Some(scales) = table.scales() {
        return Some(gpu.storage(&format!("scales of rows {rows:?}"), (rows.len() * scales.packed_row_bytes()) as u64));
    }
    let codebook = table.format().codebook().as_flattened();
    (!codebook.is_empty()).then(|| gpu.filled("codebook", codebook))
}

/// Queues the scales of `rows` of a table, if it has any, for a piece's rows from its `first` on.
pub(super) fn write(gpu: &Gpu, table: &Table, rows: impl Iterator<Item = usize>, piece: &Piece, first: usize) {
    let (Some(scales), Some(buffer)) = (table.scales(), &piece.side) else { return };
    let (view, entry, mut words) = (table.view(0..table.rows()), ScaleLayout::of(scales).entry, Vec::new());
    for row in rows {
        for (factor, offset) in (0..scales.factors.width()).filter_map(|block| view.scale(row, block)) {
            let half = |value| u32::from(half::f16::from_f32(value).to_bits());
            match entry {
                ScaleEntry::FactorF32 | ScaleEntry::BlockF16 => words.push(factor.to_bits()),
                ScaleEntry::PairF32 => words.extend([factor.to_bits(), offset.to_bits()]),
                ScaleEntry::PairF16 => words.push(half(factor) | half(offset) << 16),
                ScaleEntry::PairBf16 => words.push(factor.to_bits() >> 16 | offset.to_bits()),
            }
        }
    }
    gpu.queue.write_buffer(buffer.raw(), (first * scales.packed_row_bytes()) as u64, bytemuck::cast_slice(&words));
}

/// Fills in the scales of a piece of `table`, a step at a time.
pub(super) async fn upload(gpu: &Gpu, table: &Table, piece: &Piece) -> Result<()> {
    let Some(scales) = table.scales() else { return Ok(()) };
    for rows in cut(piece.rows.clone(), UPLOAD_STEP / scales.packed_row_bytes()) {
        gpu.checked(|| write(gpu, table, rows.clone(), piece, rows.start - piece.rows.start)).await?;
        gpu.flush().await?;
    }
    Ok(())
}
