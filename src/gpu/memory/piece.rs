//! The rows of a table that one binding holds.

use std::ops::Range;

use crate::gpu::runtime::{Binding, Buffer, Gpu};

/// The most bytes of an upload that wait in staging memory.
pub(crate) const UPLOAD_STEP: usize = 16 << 20;

pub(crate) struct Piece {
    pub rows: Range<usize>,
    pub binding: Binding,
    /// Where the first row starts in the binding.
    pub first_byte: usize,
    /// The scales of its rows, or the format's codebook.
    pub(super) side: Option<Buffer>,
    /// The whole of its binding, if that is a buffer of its own.
    pub(super) buffer: Option<Buffer>,
}

impl Piece {
    /// The bindings of `shaders/lib/table.wgsl`. Where there is nothing beside the table, the shader reads nothing
    /// there, but something must be bound.
    pub fn bindings(&self) -> [(u32, Binding); 2] {
        [(0, self.binding.clone()), (5, self.side.as_ref().map_or_else(|| self.binding.clone(), Buffer::whole))]
    }

    /// Queues `part` of some rows' bytes. Those rows start `first_byte` bytes after the piece's first.
    pub(super) fn write(&self, gpu: &Gpu, first_byte: usize, bytes: &[u8], part: Range<usize>) {
        if let Some(buffer) = &self.buffer {
            write(gpu, buffer.raw(), self.first_byte + first_byte, bytes, part);
        }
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
