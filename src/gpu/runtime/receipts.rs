//! Checking that the calls in an app's encoder have run, as some drivers report failed work as done.
//!
//! Each call ends by writing a nonce, which is copied to a small buffer. A later call looks at those that have arrived.

use super::encode::{Sealing, seal_program};
use super::recording::STATUS_BINDING;
use super::{Buffer, Gpu, Readbacks, Recording, SEAL_BITS};
use crate::error::{Result, error};

pub(crate) struct Receipts {
    /// It is apart from the status word, which the app owns.
    word: Buffer,
    nonce: u32,
    /// Each has the nonce that it should show.
    readbacks: Readbacks<u32>,
}

/// The readback of a call that is being recorded.
pub(crate) struct Receipt(wgpu::Buffer, u32);

impl Receipts {
    pub fn new(gpu: &Gpu) -> Self {
        let word = gpu.buffer("nonce", 4, wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC);
        Receipts { word, nonce: 0, readbacks: Readbacks::default() }
    }

    /// Ends a recording with a fresh nonce and its copy.
    pub fn record(&mut self, gpu: &Gpu, recording: &mut Recording) -> Result<Receipt> {
        let least = !SEAL_BITS + 1;
        self.nonce = self.nonce.wrapping_add(least).max(least);
        let buffer = gpu.checked_now(|| self.readbacks.buffer(gpu, 4))?;
        let bindings = [(1, recording.parameters(Sealing { seal: self.nonce })), (STATUS_BINDING, self.word.whole())];
        recording.dispatch(seal_program(), bindings, [1, 1]);
        recording.copy_out(&self.word.start(), &buffer);
        Ok(Receipt(buffer, self.nonce))
    }

    /// The recording is in the encoder.
    pub fn map_on_submit(&mut self, encoder: &mut wgpu::CommandEncoder, Receipt(buffer, nonce): Receipt) {
        self.readbacks.map_on_submit(encoder, buffer, nonce);
    }

    /// Fails if a call that the device has since reported as done left no nonce. It does not wait.
    pub fn check(&mut self, gpu: &Gpu) -> Result<()> {
        let mut skipped = 0;
        let count = |bytes: &[u8], nonce: u32| skipped += usize::from(bytes != nonce.to_le_bytes());
        gpu.checked_now(|| self.readbacks.collect(count))?;
        if skipped == 0 || gpu.quirks().is_trusted {
            return Ok(());
        }
        let name = &gpu.info.name;
        Err(error!(
            Device,
            "{name} took {skipped} earlier recorded calls and did not run them, so their results are stale"
        )
        .unproven())
    }

    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub fn destroy(&self) {
        self.word.raw().destroy();
    }
}
