//! Projecting and picking on a part of the head whose rows a GPU can read.

use std::sync::Arc;

use kernels::ranges::cut;

use super::link::Link;
use super::proofs::{Proofs, Use};
use crate::error::Result;
use crate::gpu::ops::project::GpuHead;
use crate::sample::{Allowed, Batch, Found, Request};

pub(crate) struct HeadOnGpu {
    pub link: Arc<Link>,
    /// Under kernels that round nothing, so every token is the exact one.
    pub rows: GpuHead,
    /// The same for an app's logits, under the kernels that its precision allows.
    pub for_logits: GpuHead,
    pub proofs: Arc<Proofs>,
}

impl HeadOnGpu {
    pub fn works(&self) -> bool {
        self.link.fault().is_none()
    }

    /// Frees its bias now. Nothing may use it afterwards.
    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub fn destroy(&self) {
        self.rows.bias.iter().for_each(|buffer| buffer.raw().destroy());
    }

    /// Proves the kernels of a recorded projection, if this is their first use.
    pub fn require_logits(&self, batch: usize) -> Result<()> {
        let mut slabs = cut(0..batch, self.rows.slab_tokens());
        slabs.try_for_each(|slab| self.proofs.require(&self.link, &self.for_logits, Use::Logits, slab.len()))
    }

    /// The same for a full scan.
    pub fn require_scan(&self, states: usize, allowed: &Allowed) -> Result<()> {
        self.proofs.require(&self.link, &self.rows, Use::of_scan(allowed), states)
    }

    /// Says whether the GPU did it.
    pub async fn project(&self, hidden: &[f32], logits: &mut [&mut [f32]], exact: bool) -> Result<bool> {
        let rows = if exact { &self.rows } else { &self.for_logits };
        let outcome = async {
            for slab in cut(0..logits.len(), rows.slab_tokens()) {
                if !self.proofs.allow(&self.link, rows, Use::Logits, slab.len()).await? {
                    return Ok(false);
                }
            }
            rows.project(&self.link.gpu, hidden, logits).await.map(|()| true)
        };
        Ok(self.link.kept(outcome.await)?.unwrap_or(false))
    }

    /// The most states in one scan of this many rows. `None` if one state's scores are more than a binding or a submission
    /// holds.
    pub fn states_at_once(&self, rows: usize, requests: &[Request<'_>]) -> Option<usize> {
        self.rows.states_at_once(rows, requests)
    }

    /// Answers requests by a full scan. `None` if the GPU has failed, or its pipeline is not ready.
    pub async fn scan(&self, batch: Batch<'_>, allowed: &Allowed) -> Result<Option<Vec<Found>>> {
        let usage = Use::of_scan(allowed);
        let outcome = async {
            if !self.proofs.allow(&self.link, &self.rows, usage, batch.requests.len()).await? {
                return Ok(None);
            }
            self.rows.scan(&self.link.gpu, batch.hidden, allowed, batch.requests).await.map(Some)
        };
        Ok(self.link.kept(outcome.await)?.flatten())
    }
}
