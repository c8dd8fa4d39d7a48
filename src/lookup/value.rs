//! The types that rows can be written as, and hidden states given in.

use kernels::format::Format;

/// `f32`, [`half::f16`] or [`half::bf16`]. Conversion rounds to nearest, and to even on a tie.
pub trait Value: sealed::Sealed {}

mod sealed {
    pub trait Sealed: bytemuck::Pod + Send {
        const FORMAT: crate::Format;
    }
}

macro_rules! values {
    ($($type:ty: $format:ident),+) => {$(
        impl Value for $type {}

        impl sealed::Sealed for $type {
            const FORMAT: Format = Format::$format;
        }
    )+};
}

values!(f32: F32, half::f16: F16, half::bf16: BF16);
