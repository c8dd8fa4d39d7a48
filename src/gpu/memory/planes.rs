//! A table in planes: its blocks less their f16 scales, and those scales beside them.
//!
//! Blocks of 18, 34 and 210 bytes become whole words of 16, so that a shader loads each at once and shifts nothing. It
//! takes no more memory, but for two bytes in a row with an odd number of blocks.

use std::ops::Range;

use super::decoder::{Decoder, SCALE_BYTES};
use super::piece::Piece;
use crate::gpu::runtime::{Buffer, Gpu};

/// About the most bytes that are taken apart at once.
const STEP: usize = 1 << 20;

/// The scales of a row are whole words.
fn row_scale_bytes(decoder: Decoder) -> usize {
    (decoder.width / decoder.format.block_weights() * SCALE_BYTES).next_multiple_of(4)
}

pub(super) fn create_scales(gpu: &Gpu, decoder: Decoder, rows: Range<usize>) -> Buffer {
    gpu.storage(&format!("scales of rows {rows:?}"), (rows.len() * row_scale_bytes(decoder)) as u64)
}

/// Queues whole rows as they lie in a table, for a piece's rows from its `first` on.
pub(super) fn write(gpu: &Gpu, piece: &Piece, decoder: Decoder, first: usize, bytes: &[u8]) {
    let format = decoder.format;
    let (Some(side), Some(scale_at)) = (&piece.side, format.code_span().and_then(|codes| codes.scale_at)) else {
        return;
    };
    let row_bytes = format.bytes_of(decoder.width);
    let step_rows = STEP.div_ceil(row_bytes);
    let (mut codes, mut scales) = (Vec::new(), Vec::new());
    for (step, rows) in bytes.chunks(step_rows * row_bytes).enumerate() {
        codes.clear();
        scales.clear();
        for row in rows.chunks(row_bytes) {
            for block in row.chunks(format.block_bytes()) {
                let (before, rest) = block.split_at(scale_at);
                let (scale, after) = rest.split_at(SCALE_BYTES);
                // The scale is at one end or the other.
                codes.extend_from_slice(if before.is_empty() { after } else { before });
                scales.extend_from_slice(scale);
            }
            scales.resize(scales.len().next_multiple_of(4), 0);
        }
        let row = first + step * step_rows;
        piece.write(gpu, row * decoder.row_bytes, &codes, 0..codes.len());
        gpu.queue.write_buffer(side.raw(), (row * row_scale_bytes(decoder)) as u64, &scales);
    }
}
