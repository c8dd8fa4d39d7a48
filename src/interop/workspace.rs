//! What recorded calls need on the app's device.

use std::sync::Arc;

use crate::engine::Vocabulary;
use crate::error::{Result, ensure, error};
use crate::gpu::runtime::{self, Gpu, Receipts, Recording};
use crate::gpu::serve::Link;

/// The GPU that calls are recorded on, if it still works.
fn link(vocab: &Vocabulary) -> Result<&Link> {
    let link = vocab.loading.settled().parts.links.each.first();
    let link = link.ok_or_else(|| error!(Device, "the vocabulary is on the CPU, so it cannot record GPU calls"))?;
    link.fault().map_or(Ok(link), |fault| Err(fault.clone()))
}

/// The parameters, scratch memory and status word of recorded calls. Each call takes slots of its own, so any number
/// can share an encoder or a submission.
///
/// Some drivers report work that has failed as done, and buffers then hold what they held before. So each call ends with a
/// nonce, which is read back with no wait. If one is missing, the next call is an error, and so is [`Workspace::check`].
pub struct Workspace {
    inner: runtime::Workspace,
    receipts: Receipts,
    gpu: Arc<Gpu>,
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
        let (inner, receipts) = gpu.checked_now(|| (runtime::Workspace::new(gpu, false), Receipts::new(gpu)))?;
        Ok(Workspace { inner, receipts, gpu: gpu.clone() })
    }

    /// Looks at the nonces that have come back, as each recorded call does first. Once the app has waited for a submission,
    /// this covers all of its calls.
    ///
    /// # Errors
    /// If the device has reported a call as done, and has not run it.
    pub fn check(&mut self) -> Result<()> {
        self.receipts.check(&self.gpu)
    }

    /// Makes each call also write a nonce to the status word, beside its flags, for an app that reads that back with its
    /// results. They are good if `status & Workspace::SEAL_BITS == workspace.seal()`.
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
        self.receipts.destroy();
    }

    pub(super) fn serving<'a>(&mut self, vocab: &'a Vocabulary) -> Result<&'a Gpu> {
        let gpu = &link(vocab)?.gpu;
        ensure!(gpu.device == self.gpu.device, Input, "the workspace was made for another device");
        self.check().map(|()| &**gpu)
    }

    pub(super) fn encode(
        &mut self,
        gpu: &Gpu,
        mut recording: Recording,
        encoder: &mut wgpu::CommandEncoder,
    ) -> Result<()> {
        let receipt = self.receipts.record(gpu, &mut recording)?;
        self.inner.encode(gpu, recording, encoder)?;
        self.receipts.map_on_submit(encoder, receipt);
        Ok(())
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workspace").finish_non_exhaustive()
    }
}
