//! What a shader reads beside a piece of a table: the scales of its rows, or the format's codebook.

use std::ops::Range;

use super::device::Gpu;
use super::resident::{UPLOAD_STEP, cut};
use super::shader::{ScaleEntry, ScaleLayout};
use crate::error::Result;
use crate::format::Format;
use crate::table::{Scales, Table};

/// A factor and its offset lie together, for one load, and stay in 16 bits where they came so.
pub(super) fn layout(scales: &Scales) -> ScaleLayout {
    let entry = match (scales.factors.format(), scales.offsets.as_ref().map(Table::format)) {
        (_, None) => ScaleEntry::FactorF32,
        (Format::F16, Some(Format::F16)) => ScaleEntry::PairF16,
        (Format::BF16, Some(Format::BF16)) => ScaleEntry::PairBf16,
        _ => ScaleEntry::PairF32,
    };
    ScaleLayout { columns: scales.block[1], entry }
}

pub(super) fn row_bytes(layout: ScaleLayout, width: usize) -> usize {
    width.div_ceil(layout.columns) * if layout.entry == ScaleEntry::PairF32 { 8 } else { 4 }
}

pub(super) async fn upload(gpu: &Gpu, table: &Table, rows: Range<usize>) -> Result<Option<wgpu::Buffer>> {
    let create =
        |size: usize| gpu.buffer("side", size as u64, wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST);
    let Some(layout) = table.scales().map(layout) else {
        let codebook = table.format().codebook().as_flattened();
        let fill = |buffer: &wgpu::Buffer| gpu.queue.write_buffer(buffer, 0, codebook);
        return gpu.checked(|| (!codebook.is_empty()).then(|| create(codebook.len())).inspect(fill)).await;
    };
    let (row_bytes, view) = (row_bytes(layout, table.width()), table.view(rows.clone()));
    let buffer = gpu.checked(|| create(rows.len() * row_bytes)).await?;
    for part in cut(0..rows.len(), UPLOAD_STEP / row_bytes) {
        let mut words = Vec::with_capacity(part.len() * row_bytes / 4);
        for row in part.clone() {
            for (factor, offset) in
                (0..table.width().div_ceil(layout.columns)).filter_map(|block| view.scale(row, block))
            {
                let half = |value| u32::from(half::f16::from_f32(value).to_bits());
                match layout.entry {
                    ScaleEntry::FactorF32 => words.push(factor.to_bits()),
                    ScaleEntry::PairF32 => words.extend([factor.to_bits(), offset.to_bits()]),
                    ScaleEntry::PairF16 => words.push(half(factor) | half(offset) << 16),
                    ScaleEntry::PairBf16 => words.push(factor.to_bits() >> 16 | offset.to_bits()),
                }
            }
        }
        gpu.checked(|| gpu.queue.write_buffer(&buffer, (part.start * row_bytes) as u64, bytemuck::cast_slice(&words)))
            .await?;
        gpu.flush().await?;
    }
    Ok(Some(buffer))
}
