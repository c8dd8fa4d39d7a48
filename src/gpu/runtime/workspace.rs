//! The memory of calls in flight. `encode.rs` fills it.

use super::{Buffer, Scratch};

/// The bits of the status word that hold the seal. As in `shaders/lib/status.wgsl`.
pub(crate) const SEAL_BITS: u32 = 0xFFFF_FF00;

/// The GPU state of calls in flight.
///
/// A write through the queue lands before the whole of the next submission, so each recording gets room of its own for
/// what the host sends, until [`Workspace::reset`].
pub(crate) struct Workspace {
    pub(super) pages: Vec<Buffer>,
    /// The page in use, and the bytes that are taken from it.
    pub(super) page: usize,
    pub(super) taken: u64,
    pub(super) scratch: [Option<Buffer>; Scratch::LABELS.len()],
    pub(super) status_and_output: Buffer,
    /// Whether each recording ends by writing a fresh seal.
    pub seals: bool,
    pub(super) seal: u32,
    /// Whether the queue has refused a write.
    pub(super) was_refused: bool,
}

/// The buffers of one round trip. They are kept for the next, so a steady loop creates none.
pub(super) struct Trip {
    pub workspace: Workspace,
    pub readback: wgpu::Buffer,
}

impl Workspace {
    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub fn destroy(&self) {
        let scratch = self.scratch.iter().flatten();
        scratch.chain(&self.pages).chain([&self.status_and_output]).for_each(|buffer| buffer.raw().destroy());
    }

    /// Frees the room of earlier recordings, which must have been submitted.
    pub fn reset(&mut self) {
        (self.page, self.taken) = (0, 0);
    }

    /// The status word, and after it the output of a recording that has one.
    pub fn status(&self) -> &wgpu::Buffer {
        self.status_and_output.raw()
    }

    /// The seal of the latest recording, in its place in the status word.
    pub fn seal(&self) -> u32 {
        self.seal
    }
}
