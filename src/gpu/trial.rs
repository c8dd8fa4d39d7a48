//! Finding out by trial what the faster shader variants need.

use super::device::Gpu;
use super::dispatch::{encode, whole};
use super::shader::{Shader, THREADS};
use super::tuning::Abilities;
use crate::error::Result;

impl Gpu {
    pub(super) async fn try_abilities(&self) -> Result<Abilities> {
        let native_half = self.passes(Shader::TrialHalf).await?;
        // Some shader compilers refuse subgroup operations that their adapter lists.
        let subgroups = self.info.subgroups && self.passes(Shader::TrialSubgroup).await.unwrap_or(false);
        Ok(Abilities { native_half, subgroups, matrices: None })
    }

    /// Whether every thread of a trial writes a one.
    async fn passes(&self, trial: Shader) -> Result<bool> {
        const BYTES: u64 = THREADS as u64 * 4;
        let run = || {
            let words = self.buffer("trial", BYTES, wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC);
            let readback = self.readback(BYTES);
            let mut encoder = self.encoder();
            encode(&mut encoder, &[self.dispatch(trial, [(3, whole(&words))], [1, 1])], None);
            encoder.copy_buffer_to_buffer(&words, 0, &readback, 0, BYTES);
            self.submit_to_read(encoder, readback, BYTES)
        };
        self.read(self.checked(run).await?, |bytes| bytes.chunks(4).all(|word| word == [1, 0, 0, 0])).await
    }
}
