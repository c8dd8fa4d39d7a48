//! What recorded calls need on the app's device.

use crate::engine::Vocabulary;
use crate::error::{Result, ensure, error};
use crate::gpu::runtime::{self, Gpu};
use crate::gpu::serve::Link;

/// The GPU that calls are recorded on, if it still works.
fn link(vocab: &Vocabulary) -> Result<&Link> {
    let link = vocab.loading.settled().parts.links.each.first();
    let link = link.ok_or_else(|| error!(Device, "the vocabulary is on the CPU, so it cannot record GPU calls"))?;
    link.fault().map_or(Ok(link), |fault| Err(fault.clone()))
}

/// The parameters, scratch memory and status word of recorded calls. Each call takes slots of its own, so any number
/// can share an encoder or a submission.
pub struct Workspace {
    pub(super) inner: runtime::Workspace,
    device: wgpu::Device,
}

impl Workspace {
    /// The bit of the status word that a gather or a log-probability sets for an id past the table's rows.
    pub const ID_OUT_OF_RANGE: u32 = 1;
    /// The bit that a draw or a scoring sets when a logit is NaN or plus infinity, or no token can be had.
    pub const NO_TOKEN: u32 = 2;
    /// The bits that hold the [seal](Workspace::seal). They stay zero unless the workspace is [sealed](Workspace::sealed).
    pub const SEAL_BITS: u32 = runtime::SEAL_BITS;

    /// Makes a workspace for the device of a vocabulary. It serves every vocabulary on that device.
    ///
    /// [`Device::Auto`](crate::Device::Auto) may leave rows on the host, where no recorded call can read them. To keep them on
    /// the GPU, call [`device_of`](super::device_of) before the load.
    ///
    /// # Errors
    /// If the vocabulary is not on a GPU.
    pub fn new(vocab: &Vocabulary) -> Result<Self> {
        let gpu = &link(vocab)?.gpu;
        Ok(Workspace { inner: gpu.checked_now(|| runtime::Workspace::new(gpu, false))?, device: gpu.device.clone() })
    }

    /// Makes each call end by writing a fresh number to the status word, beside its flags.
    ///
    /// Some drivers report work that has failed as done, and buffers then hold what they held before. An app that reads
    /// the status word back with its results can tell, by `status & Workspace::SEAL_BITS == workspace.seal()`.
    #[must_use]
    pub fn sealed(mut self) -> Self {
        self.inner.seals = true;
        self
    }

    /// The number that the latest recorded call writes, in its place in the status word. It is zero before the first.
    pub fn seal(&self) -> u32 {
        self.inner.seal()
    }

    /// Frees the slots for new calls. Everything recorded with them must have been submitted, but need not be done.
    /// Without this, the workspace grows by about a kilobyte a call.
    pub fn reset(&mut self) {
        self.inner.reset();
    }

    /// A buffer of one `u32`, in which calls set flags. The app may copy it, bind it or clear it; bookend never
    /// clears it.
    pub fn status(&self) -> &wgpu::Buffer {
        self.inner.status()
    }

    /// Frees its buffers now. No call may follow.
    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub(crate) fn destroy(&self) {
        self.inner.destroy();
    }

    pub(super) fn serving<'a>(&self, vocab: &'a Vocabulary) -> Result<&'a Gpu> {
        let gpu = &link(vocab)?.gpu;
        ensure!(gpu.device == self.device, Input, "the workspace was made for another device");
        Ok(gpu)
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workspace").finish_non_exhaustive()
    }
}
