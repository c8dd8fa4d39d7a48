//! The choice of instruction set.

use super::{Multiplier, Registers};
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512, vnni::Vnni};
#[cfg(target_arch = "aarch64")]
use super::{i8mm::I8mm, neon::Neon};

/// An instruction set that this processor has. Only projections use what comes after the first member.
#[derive(Clone, Copy, Debug)]
#[allow(private_interfaces, reason = "only this crate can use the proofs inside")]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx2<false>, Avx512, Option<Vnni<Avx512>>),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>, Option<Vnni<Avx2<false>>>),
    #[cfg(target_arch = "aarch64")]
    NeonDot(Neon<true>, Option<I8mm>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<false>),
    /// The build's own target: plain arrays, or SIMD128 in a wasm module that has it.
    Baseline,
}

impl Isa {
    /// Every instruction set that can run here, fastest first. The standard library caches the detection.
    pub fn available() -> impl Iterator<Item = Isa> {
        [
            #[cfg(target_arch = "x86_64")]
            Vnni::at_512_bits().and_then(|vnni| Some(Isa::Avx512(Avx2::detect()?, Avx2::detect()?, Some(vnni)))),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().zip(Avx2::detect()).map(|(narrow, wide)| Isa::Avx512(narrow, wide, None)),
            #[cfg(target_arch = "x86_64")]
            Vnni::at_256_bits().and_then(|vnni| Some(Isa::Avx2(Avx2::detect()?, Some(vnni)))),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(|avx2| Isa::Avx2(avx2, None)),
            #[cfg(target_arch = "aarch64")]
            I8mm::detect().and_then(|i8mm| Some(Isa::NeonDot(Neon::detect()?, Some(i8mm)))),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(|neon| Isa::NeonDot(neon, None)),
            #[cfg(target_arch = "aarch64")]
            Neon::detect().map(Isa::Neon),
            Some(Isa::Baseline),
        ]
        .into_iter()
        .flatten()
    }

    pub fn best() -> Isa {
        Isa::available().next().unwrap_or(Isa::Baseline)
    }

    /// The rows in a panel: the lanes of its widest register.
    pub(crate) fn lanes(self) -> usize {
        fn of<M: Multiplier>(_: M) -> usize {
            M::Registers::LANES
        }
        super::with_multiplier!(self, m => of(m))
    }

    /// Whether one instruction sums products of bytes into 32 bits.
    pub(crate) fn has_byte_dot(self) -> bool {
        fn of<M: Multiplier>(_: M) -> bool {
            M::HAS_BYTE_DOT
        }
        super::with_multiplier!(self, m => of(m))
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(.., Some(_)) => "avx512+vnni",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512(.., None) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_, Some(_)) => "avx2+vnni",
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2(_, None) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDot(_, Some(_)) => "neon+i8mm",
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDot(_, None) => "neon+dotprod",
            #[cfg(target_arch = "aarch64")]
            Isa::Neon(_) => "neon",
            Isa::Baseline if cfg!(all(target_arch = "wasm32", target_feature = "simd128")) => "simd128",
            Isa::Baseline => "portable",
        }
    }
}

/// Evaluates `$body` with `$s` bound to the [`Simd`](super::Simd) value of an [`Isa`].
macro_rules! with_simd {
    ($isa:expr, $s:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2($s, _) | $crate::simd::Isa::Avx512($s, ..) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::NeonDot($s, _) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::Neon($s) => $body,
            $crate::simd::Isa::Baseline => {
                let $s = $crate::simd::Baseline;
                $body
            }
        }
    };
}
pub(crate) use with_simd;

/// The same, with the type `$w` naming its widest [`Registers`](super::Registers).
macro_rules! with_registers {
    ($isa:expr, $s:ident, $w:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512(_, $s, _) => {
                type $w = $crate::simd::avx512::Zmm;
                $body
            }
            isa => {
                type $w = $crate::simd::Vectors;
                $crate::simd::with_simd!(isa, $s => $body)
            }
        }
    };
}
pub(crate) use with_registers;

/// Evaluates `$body` with `$m` bound to the best [`Multiplier`](super::Multiplier) of an [`Isa`].
macro_rules! with_multiplier {
    ($isa:expr, $m:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx512(.., Some($m)) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Isa::Avx2(_, Some($m)) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Isa::NeonDot(_, Some($m)) => $body,
            isa => $crate::simd::with_registers!(isa, s, W => {
                let $m = $crate::simd::Plain::<_, W>::new(s);
                $body
            }),
        }
    };
}
pub(crate) use with_multiplier;
