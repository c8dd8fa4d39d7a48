//! 16-bit scales as f32. wasm has no instruction for that; looking one up takes no arithmetic, and few entries are ever read.

use once_cell::race::OnceBox;

use crate::format::Format;

/// The value of every 16-bit float of a format.
pub(super) type Values = [f32; 1 << 16];

/// For F16 or BF16.
pub(super) fn values_of(format: Format) -> &'static Values {
    // Web workers get here, and wasm's standard `OnceLock` is for one thread.
    static MADE: [OnceBox<Vec<f32>>; 2] = [OnceBox::new(), OnceBox::new()];
    let values = MADE[usize::from(format == Format::BF16)].get_or_init(|| {
        let mut values = vec![0.0; 1 << 16];
        format.decode_reference(bytemuck::cast_slice(&Vec::from_iter(0..=u16::MAX)), &mut values);
        Box::new(values)
    });
    &values.as_chunks().0[0]
}
