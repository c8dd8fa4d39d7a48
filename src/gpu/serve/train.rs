//! Training on a GPU.

use std::sync::Arc;

use super::device::OpenGpu;
use crate::error::{Error, Result, ensure, error};
use crate::gpu::calls::{self, GpuTrainable};
use crate::gpu::ops::train::terms_at_once;
use crate::gpu::runtime::Gpu;
use crate::lookup::{Bags, Grid, Step, Terms};
use crate::table::Table;
use kernels::ranges::cut;

impl OpenGpu {
    /// Adds the terms of as many tokens as it can, from the first on, and gives their number.
    pub async fn add_terms(&self, terms: Terms<'_>, sums: &mut [&mut [f32]]) -> usize {
        let at_once =
            terms_at_once(self.gpu.profile(), Bags { ways: terms.ways, ..Bags::plain(&[]) }, terms.grid.width);
        if at_once == 0 || self.gpu.loss().is_some() {
            return 0;
        }
        for tokens in cut(0..terms.grid.tokens, at_once) {
            if let Err(error) = calls::add_terms(&self.gpu, terms.part(tokens.clone()), sums).await {
                log::warn!("the CPU sums the gradients, as the GPU failed: {error}");
                return tokens.start;
            }
        }
        terms.grid.tokens
    }

    /// `table` is plain F32.
    pub async fn trainable(&self, table: Table, budget: Option<u64>) -> Result<TrainableOnGpu> {
        let bytes = table.size();
        Ok(TrainableOnGpu {
            gpu: self.gpu.clone(),
            table: GpuTrainable::new(&self.gpu, table).await?,
            bytes,
            budget,
            fault: None,
        })
    }
}

pub(crate) struct TrainableOnGpu {
    gpu: Arc<Gpu>,
    table: GpuTrainable,
    bytes: u64,
    budget: Option<u64>,
    /// The failure that may have left a step half done.
    fault: Option<Error>,
}

impl TrainableOnGpu {
    fn check_alive(&self) -> Result<()> {
        let fault = self.fault.as_ref().or(self.gpu.loss());
        fault.map_or(Ok(()), |fault| Err(fault.clone().within("the trainable table's only copy is gone")))
    }

    pub async fn gather(&self, bags: Bags<'_>, grid: Grid, out: &mut [u8]) -> Result<()> {
        self.check_alive()?;
        self.table.rows.run(&self.gpu, bags, grid, out).await
    }

    pub async fn step(&mut self, step: Step, ids: &[u32], gradients: &[f32]) -> Result<()> {
        self.check_alive()?;
        let (needed, budget) = (3 * self.bytes, self.budget.unwrap_or(u64::MAX));
        ensure!(
            step.adam.is_none() || needed <= budget,
            Device,
            "with Adam's moments the table takes {needed} bytes, past the GPU budget of {budget}"
        );
        self.table.prepare(&self.gpu, step).await?;
        self.fault = Some(error!(Device, "a step was left half done"));
        let mut begun = false;
        let outcome = self.table.update(&self.gpu, step, ids, gradients, &mut begun).await;
        // A submission that lacks memory does not run, so if it was the first, the table is as it was.
        self.fault = outcome.clone().err().filter(|error| begun || !error.is_out_of_memory());
        if self.fault.is_some() { self.check_alive() } else { outcome }
    }
}
