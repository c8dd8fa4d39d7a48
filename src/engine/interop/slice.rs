//! Arrays in the app's buffers.

use crate::error::{Result, ensure};
use crate::gpu::{Hidden, Place};

/// Where an array starts in one of the app's buffers. The buffer needs `BufferUsages::STORAGE`.
#[derive(Clone, Debug)]
pub struct Slice {
    buffer: wgpu::Buffer,
    offset: u64,
    is_f16: bool,
}

/// Where a slice's values start, and the offset of their end.
type Extent<T> = (T, u64);

impl Slice {
    /// `offset` is in bytes, and a multiple of 4.
    pub fn at(buffer: &wgpu::Buffer, offset: u64) -> Self {
        Slice { buffer: buffer.clone(), offset, is_f16: false }
    }

    /// Says that it holds `f16` values. Only hidden states may. The device needs no feature for that.
    #[must_use]
    pub fn f16(self) -> Self {
        Slice { is_f16: true, ..self }
    }

    /// `tokens` x `each` values of 4 bytes, if the buffer can hold them here.
    pub(super) fn holding(&self, name: &str, tokens: usize, each: usize) -> Result<Extent<Place<'_>>> {
        ensure!(!self.is_f16, Input, "`{name}` cannot be f16; only hidden states can");
        self.spanning(name, (tokens as u128 * each as u128).saturating_mul(4))
    }

    pub(super) fn hidden(&self, batch: usize, width: usize) -> Result<Extent<Hidden<'_>>> {
        let bytes = batch as u128 * width as u128 * if self.is_f16 { 2 } else { 4 };
        let (place, end) = self.spanning("hidden", bytes.next_multiple_of(4))?;
        Ok((Hidden { place, are_halves: self.is_f16, skipped: 0 }, end))
    }

    fn spanning(&self, name: &str, bytes: u128) -> Result<Extent<Place<'_>>> {
        let Slice { buffer, offset, .. } = self;
        ensure!(
            buffer.usage().contains(wgpu::BufferUsages::STORAGE),
            Input,
            "the buffer of `{name}` lacks STORAGE usage"
        );
        ensure!(offset.is_multiple_of(4), Input, "the offset of `{name}`, {offset}, is no multiple of 4");
        let (end, size) = (bytes.saturating_add(u128::from(*offset)), buffer.size());
        ensure!(end <= size.into(), Input, "`{name}` would end at byte {end} of a buffer of {size}");
        Ok((Place { buffer, offset: *offset }, end as u64))
    }
}

/// A call's input and output may share a buffer, but no aligned run of `margin` bytes.
pub(super) fn check_apart(names: [&str; 2], extents: [Extent<Place<'_>>; 2], margin: u64) -> Result<()> {
    let [(input, input_end), (output, output_end)] = extents;
    let before = |end: u64, start: u64| end.next_multiple_of(margin) <= start;
    let apart = input.buffer != output.buffer || before(input_end, output.offset) || before(output_end, input.offset);
    ensure!(apart, Input, "`{}` and `{}` overlap", names[0], names[1]);
    Ok(())
}
