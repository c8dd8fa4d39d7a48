//! An engine's settings.

use crate::device::Device;

/// How closely a projection follows the exact product.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Kernels for block-quantised tables may round hidden states to integers, more finely than ggml does.
    #[default]
    Fast,
    /// Hidden states stay f32. The logits are within a relative L2 error of 1e-5 of an f64 product.
    Exact,
}

/// An engine's settings.
///
/// ```
/// use bookend::{Device, Engine, Options, Precision};
///
/// let engine = Engine::new(Options::default().device(Device::Cpu).threads(2).precision(Precision::Exact))?;
/// assert_eq!(engine.device().name, "cpu");
/// # Ok::<(), bookend::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) device: Device,
    pub(crate) threads: Option<usize>,
    pub(crate) precision: Precision,
    #[cfg_attr(not(feature = "gpu"), allow(dead_code))]
    pub(crate) max_binding: Option<u64>,
}

impl Options {
    /// Chooses the device. The default is [`Device::Auto`].
    pub fn device(self, device: Device) -> Self {
        Options { device, ..self }
    }

    /// Runs CPU kernels on this many threads, from 1 to 1024, the caller's included. By default they run on Rayon's
    /// global pool, or on the pool that the caller is in. The count never changes a result.
    pub fn threads(self, threads: usize) -> Self {
        Options { threads: Some(threads), ..self }
    }

    /// Chooses the precision. The default is [`Precision::Fast`].
    pub fn precision(self, precision: Precision) -> Self {
        Options { precision, ..self }
    }

    /// Keeps GPU bindings within this many bytes, at least 1024, where the device would allow more.
    pub fn max_binding(self, bytes: u64) -> Self {
        Options { max_binding: Some(bytes), ..self }
    }
}
