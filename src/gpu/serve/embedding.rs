//! Gathering from a part of the embedding on a GPU.

use std::sync::Arc;

use super::link::Link;
use crate::error::Result;
use crate::gpu::ops::gather::Gather;
use crate::lookup::{Bags, Grid};

pub(crate) struct EmbeddingOnGpu {
    pub link: Arc<Link>,
    pub rows: Gather,
}

impl EmbeddingOnGpu {
    pub fn works(&self) -> bool {
        self.link.fault().is_none()
    }

    /// Whether one dispatch sees all the rows of a bag.
    pub fn is_direct(&self, bags: Bags<'_>) -> bool {
        self.rows.is_direct(bags)
    }

    /// Says whether the GPU did it.
    pub async fn gather(&self, bags: Bags<'_>, grid: Grid, out: &mut [u8]) -> Result<bool> {
        Ok(self.link.kept(self.rows.run(&self.link.gpu, bags, grid, out).await)?.is_some())
    }
}
