//! Gathering from a part of the embedding on a GPU.

use std::sync::{Arc, Mutex};

use super::link::{Link, Links};
use super::proofs::run_all;
use crate::error::Result;
use crate::gpu::calls::gather_proof::{gather_trial, row_cache_trial};
use crate::gpu::ops::gather::{Form, Gather, check_stages};
use crate::lookup::{Bags, Grid};
use crate::table::Embedding;
use crate::threads::locked;

pub(crate) struct EmbeddingOnGpu {
    pub link: Arc<Link>,
    pub rows: Gather,
    proven: Mutex<Vec<Form>>,
}

impl Links {
    /// Proves the pipelines of a recorded gather from the row cache, if this is their first use.
    pub fn require_cached(&self, embedding: &Embedding, form: Form) -> Result<()> {
        if form != Form::plain(embedding.table().width()) && !locked(&self.cached_forms).contains(&form) {
            let (gpu, embedding) = (self.each[0].gpu.clone(), embedding.clone());
            self.each[0]
                .prove(async move { run_all(&gpu, vec![row_cache_trial(&gpu, &embedding, form).await?]).await })?;
            locked(&self.cached_forms).push(form);
        }
        Ok(())
    }
}

impl EmbeddingOnGpu {
    /// The load proves its plain form.
    pub fn new(link: Arc<Link>, rows: Gather) -> Self {
        let proven = Mutex::new(vec![Form::plain(rows.tables[0].layout.width)]);
        EmbeddingOnGpu { link, rows, proven }
    }

    /// The proof of a form that has not had one.
    fn proof(&self, form: Form) -> Option<impl Future<Output = Result<()>> + use<>> {
        let is_new = !locked(&self.proven).contains(&form);
        is_new.then(|| {
            let gpu = self.link.gpu.clone();
            let trial = gather_trial(&gpu, &self.rows, &self.rows.tables[0].known, form);
            async move { run_all(&gpu, vec![trial]).await }
        })
    }

    /// Proves the pipelines of a recorded gather, if this is their first use.
    pub fn require(&self, form: Form) -> Result<()> {
        if let Some(proof) = self.proof(form) {
            self.link.prove(proof)?;
            locked(&self.proven).push(form);
        }
        Ok(())
    }

    pub fn works(&self) -> bool {
        self.link.fault().is_none()
    }

    /// Whether one dispatch sees all the rows of a bag.
    pub fn is_direct(&self, bags: Bags<'_>) -> bool {
        self.rows.is_direct(bags)
    }

    /// Says whether the GPU did it.
    pub async fn gather(&self, bags: Bags<'_>, grid: Grid, out: &mut [u8]) -> Result<bool> {
        let form = Form::of(grid.without_gaps(), 0, !self.is_direct(bags));
        let outcome = async {
            if form.is_staged {
                check_stages(self.link.gpu.profile(), bags, grid.width)?;
            }
            if let Some(proof) = self.proof(form) {
                proof.await?;
                locked(&self.proven).push(form);
            }
            self.rows.run(&self.link.gpu, bags, grid, out).await
        };
        Ok(self.link.kept(outcome.await)?.is_some())
    }
}
