//! Element encodings: their layouts, their reference decoders and their vector decoders.
//!
//! To add a format, write its [`Encoding`] in a file here and its decoder in `shaders/formats/`, and add a line to
//! the list below. That gives it every operation on every device, and every test. [`Elements`] or [`Blocks`] adds
//! tuned CPU kernels.

mod encoding;
mod float;
mod q4_0;
mod q4_k;
mod q6_k;
mod q8_0;
#[cfg(test)]
mod tests;

use std::fmt;
use std::str::FromStr;

pub(crate) use encoding::{Blocks, Elements, Encoding, Sink, SmallBlocks, Spec, Tuned};

use crate::error::{Error, error};
use crate::simd::{Simd, vectorised};

macro_rules! formats {
    ($($(#[$doc:meta])* $variant:ident => $encoding:ty,)+) => {
        /// How a table's weights are stored. The block formats are ggml's, as GGUF files hold them.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[allow(non_camel_case_types, reason = "these are the formats' usual names")]
        pub enum Format {
            $($(#[$doc])* $variant,)+
        }

        impl Format {
            /// Every format that this release reads.
            pub const ALL: &[Format] = &[$(Format::$variant),+];

            pub(crate) const fn spec(self) -> &'static Spec {
                match self {
                    $(Format::$variant => &<$encoding>::SPEC,)+
                }
            }

            /// Decodes whole blocks by the plain definition of the format.
            pub(crate) fn decode_reference(self, bytes: &[u8], weights: &mut [f32]) {
                match self {
                    $(Format::$variant => encoding::each_block::<$encoding>(bytes, weights),)+
                }
            }

            /// Decodes whole blocks with vector instructions.
            pub(crate) fn decode<S: Simd>(self, s: S, bytes: &[u8], weights: &mut [f32]) {
                match self {
                    $(Format::$variant => vectorised!(s, <$encoding>::decode(s, bytes, weights)),)+
                }
            }

            /// Calls the method of `kernels` that suits this format.
            pub(crate) fn tuned<T: Tuned>(self, kernels: T) -> T::Output {
                match self {
                    $(Format::$variant => <$encoding>::tuned(kernels),)+
                }
            }
        }
    };
}

formats! {
    /// IEEE single precision.
    F32 => float::F32,
    /// IEEE half precision.
    F16 => float::F16,
    /// bfloat16: the top half of an f32.
    BF16 => float::BF16,
    /// 8-bit codes with a scale for each 32: 8.5 bits a weight.
    Q8_0 => q8_0::Q8_0,
    /// 6-bit codes with a scale for each 16, in blocks of 256: 6.56 bits a weight.
    Q6_K => q6_k::Q6K,
    /// 4-bit codes with a scale and a minimum for each 32, in blocks of 256: 4.5 bits a weight.
    Q4_K => q4_k::Q4K,
    /// 4-bit codes with a scale for each 32: 4.5 bits a weight.
    Q4_0 => q4_0::Q4_0,
}

impl Format {
    /// The name used in flags and JSON, such as `q8_0`. [`str::parse`] takes it in either case.
    pub fn name(self) -> &'static str {
        self.spec().name
    }

    /// The weights in one block. A table's width is a multiple of this.
    pub fn block_weights(self) -> usize {
        self.spec().block_weights
    }

    /// The bytes of one block.
    pub fn block_bytes(self) -> usize {
        self.spec().block_bytes
    }

    /// The bytes that `weights`, a whole number of blocks, take.
    pub(crate) fn bytes_of(self, weights: usize) -> usize {
        // Every block holds a power of two of weights, and a shift keeps a division out of the kernels.
        (weights >> self.block_weights().trailing_zeros()) * self.block_bytes()
    }

    /// The names of all formats, for an error message.
    pub(crate) fn names() -> String {
        Format::ALL.iter().map(|format| format.name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Format::ALL.iter().find(|format| format.name().eq_ignore_ascii_case(name));
        found.copied().ok_or_else(|| error!(Input, "unknown format {name:?}; the formats are {}", Format::names()))
    }
}
