//! Element encodings: their layouts, their reference decoders and their vector decoders.
//!
//! To add a format, write its `Encoding` in a file here and its decoder in `shaders/formats/`, and add a line to
//! the list below. That gives it every operation on every device, and every test. `Elements` or `Panels` adds
//! tuned CPU kernels.

mod encode;
mod encoding;
mod float;
mod fp4;
mod iq3_s;
mod iq4;
mod minifloat;
mod mlx;
mod panel;
mod q1_0;
mod q2_0;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5;
mod q5_k;
mod q6_k;
mod q8_0;

use std::fmt;
use std::str::FromStr;

pub use encode::{Encoder, Scaling};
pub(crate) use encoding::RepackedBlock;
pub use encoding::{CodeSpan, Spec};
pub(crate) use encoding::{Coding, Fields, Panels, QUADS, Sink};
pub(crate) use encoding::{Elements, Encoding, Tuned};
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) use q4_k::six_bit_factors;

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
        }

        /// For bookend's own use.
        #[doc(hidden)]
        impl Format {
            pub const fn spec(self) -> &'static Spec {
                match self {
                    $(Format::$variant => &<$encoding>::SPEC,)+
                }
            }

            /// Decodes whole blocks by the plain definition of the format.
            pub fn decode_reference(self, bytes: &[u8], weights: &mut [f32]) {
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

            pub fn codebook(self) -> &'static [[u8; 4]] {
                match self {
                    $(Format::$variant => <$encoding>::CODEBOOK,)+
                }
            }

            pub fn code_span(self) -> Option<CodeSpan> {
                match self {
                    $(Format::$variant => <$encoding>::CODE_SPAN,)+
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
    /// 4-bit codes with a scale and an offset for each 32: 5 bits a weight.
    Q4_1 => q4_1::Q4_1,
    /// 5-bit codes with a scale for each 32: 5.5 bits a weight.
    Q5_0 => q5::Q5_0,
    /// 5-bit codes with a scale and an offset for each 32: 6 bits a weight.
    Q5_1 => q5::Q5_1,
    /// 2-bit codes with a scale and a minimum for each 16, in blocks of 256: 2.63 bits a weight.
    Q2_K => q2_k::Q2K,
    /// 3-bit codes with a scale for each 16, in blocks of 256: 3.44 bits a weight.
    Q3_K => q3_k::Q3K,
    /// 5-bit codes with a scale and a minimum for each 32, in blocks of 256: 5.5 bits a weight.
    Q5_K => q5_k::Q5K,
    /// 4-bit codes for uneven values, with a scale for each 32: 4.5 bits a weight.
    IQ4_NL => iq4::Iq4Nl,
    /// The same codes in blocks of 256: 4.25 bits a weight.
    IQ4_XS => iq4::Iq4Xs,
    /// Points of a grid, with signs, in blocks of 256: 3.44 bits a weight.
    IQ3_S => iq3_s::Iq3S,
    /// The 8-bit float E4M3, usually with scales: see `Table::with_scales`.
    FP8 => minifloat::Fp8,
    /// gemma.cpp's 8-bit float, which reaches 1.875. A table with larger weights has one scale.
    SFP => minifloat::Sfp,
    /// MLX's 4-bit codes, whose scales and offsets come apart: see `Table::with_scales`.
    MLX4 => mlx::Mlx<4>,
    /// MLX's 8-bit codes.
    MLX8 => mlx::Mlx<8>,
    /// MLX's 2-bit codes.
    MLX2 => mlx::Mlx<2>,
    /// MLX's 3-bit codes.
    MLX3 => mlx::Mlx<3>,
    /// MLX's 5-bit codes.
    MLX5 => mlx::Mlx<5>,
    /// MLX's 6-bit codes.
    MLX6 => mlx::Mlx<6>,
    /// The 4-bit floats of MLX's mode `mxfp4`, whose scales come apart.
    MLX_FP4 => fp4::MlxFp4,
    /// 4-bit floats with a power of two for each 32: 4.25 bits a weight.
    MXFP4 => fp4::Mxfp4,
    /// 4-bit floats with an 8-bit scale for each 16: 4.5 bits a weight.
    NVFP4 => fp4::Nvfp4,
    /// Signs, with a scale for each 128: 1.125 bits a weight.
    Q1_0 => q1_0::Q1_0,
    /// Signed bytes, usually with a scale for each row.
    I8 => mlx::I8,
    /// 2-bit codes for -1 to 2, with a scale for each 64: 2.25 bits a weight.
    Q2_0 => q2_0::Q2_0,
}

/// The tuned kernels that a format has.
#[derive(Clone, Copy)]
pub(crate) enum Family {
    Untuned,
    /// It has [`Elements`].
    Floats,
    /// It has [`Panels`].
    Blocks {
        repacked: Option<RepackedBlock>,
    },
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
}

/// For bookend's own use.
#[doc(hidden)]
impl Format {
    /// The bytes that `weights`, a whole number of blocks, take.
    #[inline]
    pub fn bytes_of(self, weights: usize) -> usize {
        // Every block holds a power of two of weights, and a shift keeps a division out of the kernels.
        (weights >> self.block_weights().trailing_zeros()) * self.block_bytes()
    }

    /// Whether a table in this format can have scales apart from its codes.
    pub fn takes_scales(self) -> bool {
        matches!(self, Format::FP8 | Format::SFP | Format::I8 | Format::MLX_FP4) || self.is_mlx_affine()
    }

    /// Whether its codes mean nothing without their scales and offsets.
    pub fn is_mlx_affine(self) -> bool {
        matches!(self, Format::MLX2 | Format::MLX3 | Format::MLX4 | Format::MLX5 | Format::MLX6 | Format::MLX8)
    }

    pub(crate) fn family(self) -> Family {
        struct Which;
        impl Tuned for Which {
            type Output = Family;

            fn generic(self) -> Family {
                Family::Untuned
            }

            fn elements<F: Elements>(self) -> Family {
                Family::Floats
            }

            fn panels<F: Panels>(self) -> Family {
                Family::Blocks { repacked: F::REPACKED }
            }
        }
        self.tuned(Which)
    }

    /// Whether the CPU has kernels for it that round hidden states.
    pub fn may_round(self) -> bool {
        matches!(self.family(), Family::Blocks { .. })
    }

    /// The names of all formats, for an error message.
    pub fn names() -> String {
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
