//! A model's tables on a GPU.

use std::sync::{Arc, OnceLock};

use crate::error::{Error, Result};
use crate::gpu::{Gpu, GpuEmbedding, GpuHead, Resident};
use crate::model::Model;

pub(crate) struct OnGpu {
    pub gpu: Arc<Gpu>,
    pub embedding: Option<GpuEmbedding>,
    pub head: Option<GpuHead>,
    /// The first failure. From then on, the CPU serves every host call.
    pub fault: OnceLock<Error>,
}

impl OnGpu {
    /// Uploads the tables, `lead` bytes into their buffers.
    pub async fn load(gpu: Arc<Gpu>, model: &Model, lead: usize) -> Result<Self> {
        let mut tables = Vec::new();
        for table in model.tables() {
            tables.push(Arc::new(Resident::upload(&gpu, table, lead).await?));
        }
        let embedding = match model.embedding() {
            Ok(embedding) => Some(GpuEmbedding::new(&gpu, embedding, tables[0].clone()).await?),
            Err(_) => None,
        };
        let head = match (model.head(), tables.pop()) {
            (Ok(head), Some(table)) => Some(GpuHead::new(&gpu, head, table).await?),
            _ => None,
        };
        Ok(OnGpu { gpu, embedding, head, fault: OnceLock::new() })
    }

    /// Whether the GPU gathered the rows.
    pub async fn gather(&self, ids: &[u32], rows: &mut [f32]) -> bool {
        match (&self.embedding, self.fault.get()) {
            (Some(embedding), None) => self.succeeded(embedding.gather(&self.gpu, ids, rows).await),
            _ => false,
        }
    }

    /// Whether the GPU computed the logits.
    pub async fn project(&self, hidden: &[f32], logits: &mut [f32]) -> bool {
        match (&self.head, self.fault.get()) {
            (Some(head), None) => self.succeeded(head.project(&self.gpu, hidden, logits).await),
            _ => false,
        }
    }

    fn succeeded(&self, outcome: Result<()>) -> bool {
        let Err(error) = outcome else { return true };
        log::warn!("the CPU takes over, as the GPU failed: {error}");
        self.fault.get_or_init(|| error);
        false
    }
}
