//! 16-bit scales as f32. wasm has no instruction for that; looking one up takes no arithmetic, and few entries are ever read.

use crate::format::Format;
use crate::threads::Lock;

/// The value of every 16-bit float of a format.
pub(super) type Values = [f32; 1 << 16];

/// For F16 or BF16.
pub(super) fn values_of(format: Format) -> &'static Values {
    static MADE: Lock<[Option<&Values>; 2]> = Lock::new([None; 2]);
    MADE.with(|made| {
        *made[usize::from(format == Format::BF16)].get_or_insert_with(|| {
            let (every, values) = (Vec::from_iter(0..=u16::MAX), vec![0.0; 1 << 16].leak());
            format.decode_reference(bytemuck::cast_slice(&every), values);
            &values.as_chunks().0[0]
        })
    })
}
