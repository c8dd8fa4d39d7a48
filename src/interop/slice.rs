//! Arrays in the app's buffers.

use crate::error::{Result, ensure};
use crate::gpu::ops::gather::Destination;
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::Place;
use crate::lookup::RowLayout;
use kernels::format::Format;

/// Where an array starts in one of the app's buffers. The buffer needs `BufferUsages::STORAGE`.
#[derive(Clone, Debug)]
pub struct Slice {
    buffer: wgpu::Buffer,
    offset: u64,
    format: Format,
    layout: RowLayout,
}

/// Where a slice's values start, and the offset of their end.
type Extent<T> = (T, u64);

impl Slice {
    /// `offset` is in bytes, and a multiple of 4.
    pub fn at(buffer: &wgpu::Buffer, offset: u64) -> Self {
        Slice { buffer: buffer.clone(), offset, format: Format::F32, layout: RowLayout::TOKEN_FIRST }
    }

    /// Says that it holds `f16` values. Only hidden states and gathered rows may. The device needs no feature for that.
    #[must_use]
    pub fn f16(self) -> Self {
        Slice { format: Format::F16, ..self }
    }

    /// Says that it holds `bf16` values. Only gathered rows may.
    #[must_use]
    pub fn bf16(self) -> Self {
        Slice { format: Format::BF16, ..self }
    }

    /// Says how gathered rows lie, from the slice's start on. In 16 bits, it is faster if every run of values starts
    /// and ends on a multiple of 8 bytes.
    #[must_use]
    pub fn layout(self, layout: RowLayout) -> Self {
        Slice { layout, ..self }
    }

    fn check_plain(&self, name: &str, other_format: Format) -> Result<()> {
        ensure!([Format::F32, other_format].contains(&self.format), Input, "`{name}` cannot be {}", self.format);
        ensure!(self.layout == RowLayout::TOKEN_FIRST, Input, "`{name}` cannot have a layout; only gathered rows can");
        Ok(())
    }

    /// `tokens` x `each` values of 4 bytes, if the buffer can hold them here.
    pub(super) fn holding(&self, name: &str, tokens: usize, each: usize) -> Result<Extent<Place>> {
        self.check_plain(name, Format::F32)?;
        self.spanning(name, (tokens as u128 * each as u128).saturating_mul(4))
    }

    pub(super) fn hidden(&self, batch: usize, width: usize) -> Result<Extent<Hidden>> {
        self.check_plain("hidden", Format::F16)?;
        let bytes = batch as u128 * width as u128 * self.format.block_bytes() as u128;
        let (place, end) = self.spanning("hidden", bytes.next_multiple_of(4))?;
        Ok((Hidden { place, are_halves: self.format == Format::F16, skipped: 0 }, end))
    }

    pub(super) fn rows(&self, tokens: usize, width: usize) -> Result<Extent<Destination>> {
        let (grid, values) = self.layout.reach("rows", self.format, tokens, width)?;
        let (place, end) =
            self.spanning("rows", values.saturating_mul(grid.value_bytes() as u128).div_ceil(4).saturating_mul(4))?;
        Ok((Destination { place, grid }, end))
    }

    fn spanning(&self, name: &str, bytes: u128) -> Result<Extent<Place>> {
        let Slice { buffer, offset, .. } = self;
        ensure!(
            buffer.usage().contains(wgpu::BufferUsages::STORAGE),
            Input,
            "the buffer of `{name}` lacks STORAGE usage"
        );
        ensure!(offset.is_multiple_of(4), Input, "the offset of `{name}`, {offset}, is no multiple of 4");
        let (end, size) = (bytes.saturating_add(u128::from(*offset)), buffer.size());
        ensure!(end <= size.into(), Input, "`{name}` would end at byte {end} of a buffer of {size}");
        Ok((Place::in_apps_buffer(buffer, *offset), end as u64))
    }
}

/// A call's input and output may share a buffer, but no aligned run of `margin` bytes.
pub(super) fn check_apart(names: [&str; 2], extents: [Extent<Place>; 2], margin: u64) -> Result<()> {
    let [(input, input_end), (output, output_end)] = extents;
    let before = |end: u64, start: u64| end.next_multiple_of(margin) <= start;
    let apart =
        !input.shares_buffer_with(&output) || before(input_end, output.offset) || before(output_end, input.offset);
    ensure!(apart, Input, "`{}` and `{}` overlap", names[0], names[1]);
    Ok(())
}
