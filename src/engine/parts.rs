//! A vocabulary's ranges of rows, each on its own device with the CPU behind it.

#[cfg(feature = "gpu")]
use std::sync::Arc;

#[cfg(feature = "gpu")]
use super::link::Link;
use super::together::together;
use crate::cpu::Cpu;
#[cfg(feature = "gpu")]
use crate::gpu::{GpuEmbedding, GpuHead, RowCache};
use crate::table::{Embedding, Head};

/// The most values that a gather over several parts holds on the way: 32 MiB.
const GATHER_VALUES: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Parts {
    pub embedding: Vec<EmbeddingPart>,
    pub head: Vec<HeadPart>,
    /// One for each of the engine's GPUs. Calls are recorded on the first.
    #[cfg(feature = "gpu")]
    pub links: Vec<Arc<Link>>,
    /// Serves the first GPU the embedding's rows that it lacks.
    #[cfg(feature = "gpu")]
    pub row_cache: Option<RowCache>,
}

pub(crate) struct EmbeddingPart {
    pub end: Embedding,
    #[cfg(feature = "gpu")]
    pub on_gpu: Option<(Arc<Link>, Arc<GpuEmbedding>)>,
    /// Whether rows that are wanted on the host are gathered there, though a GPU could.
    #[cfg(feature = "gpu")]
    pub prefers_cpu: bool,
}

pub(crate) struct HeadPart {
    pub end: Head,
    #[cfg(feature = "gpu")]
    pub on_gpu: Option<(Arc<Link>, GpuHead)>,
}

impl EmbeddingPart {
    pub fn on_cpu(end: Embedding) -> Self {
        EmbeddingPart {
            end,
            #[cfg(feature = "gpu")]
            on_gpu: None,
            #[cfg(feature = "gpu")]
            prefers_cpu: true,
        }
    }

    async fn gather(&self, cpu: &Cpu, ids: &[u32], rows: &mut [f32]) {
        #[cfg(feature = "gpu")]
        if let (Some((link, end)), false) = (&self.on_gpu, self.prefers_cpu)
            && link.attempt(end.gather(&link.gpu, ids, rows)).await.is_some()
        {
            return;
        }
        cpu.gather(&self.end, ids, rows);
    }
}

impl HeadPart {
    pub fn on_cpu(end: Head) -> Self {
        HeadPart {
            end,
            #[cfg(feature = "gpu")]
            on_gpu: None,
        }
    }

    pub async fn project(&self, cpu: &Cpu, hidden: &[f32], logits: &mut [&mut [f32]], exact: bool) {
        #[cfg(feature = "gpu")]
        if let Some((link, end)) = &self.on_gpu
            && link.attempt(end.project(&link.gpu, hidden, logits)).await.is_some()
        {
            return;
        }
        cpu.project(&self.end, hidden, logits, exact);
    }
}

impl Parts {
    /// The model has an embedding, and `rows` has the right length.
    pub async fn gather(&self, cpu: &Cpu, ids: &[u32], rows: &mut [f32]) {
        if let [part] = &self.embedding[..] {
            return part.gather(cpu, ids, rows).await;
        }
        let width = self.embedding[0].end.table().width();
        // The last part also takes the ids that none holds, and gives zeros for them.
        let owner = |id: u32| self.embedding.iter().position(|part| part.end.ids().contains(&(id as usize)));
        let owner = |id: u32| owner(id).unwrap_or(self.embedding.len() - 1);
        for (ids, rows) in ids.chunks(GATHER_VALUES / width).zip(rows.chunks_mut(GATHER_VALUES / width * width)) {
            let mut jobs: Vec<_> = self.embedding.iter().map(|part| (part, Vec::new(), Vec::new())).collect();
            for (&id, row) in ids.iter().zip(rows.chunks_exact_mut(width)) {
                let (_, ids, rows) = &mut jobs[owner(id)];
                ids.push(id);
                rows.push(row);
            }
            jobs.retain(|(_, ids, _)| !ids.is_empty());
            let run = async |(part, ids, rows): (&EmbeddingPart, Vec<u32>, Vec<&mut [f32]>)| {
                let mut gathered = vec![0.0; ids.len() * width];
                part.gather(cpu, &ids, &mut gathered).await;
                rows.into_iter().zip(gathered.chunks_exact(width)).for_each(|(to, from)| to.copy_from_slice(from));
            };
            together(jobs, run).await;
        }
    }

    /// The model has a head, and the lengths are right.
    pub async fn project(&self, cpu: &Cpu, hidden: &[f32], logits: &mut [f32], exact: bool) {
        let rows = |part: &HeadPart| part.end.table().rows();
        let mut jobs: Vec<_> = self.head.iter().map(|part| (part, Vec::new())).collect();
        for mut rest in logits.chunks_exact_mut(self.head.iter().map(rows).sum()) {
            for (part, logits) in &mut jobs {
                logits.extend(rest.split_off_mut(..rows(part)));
            }
        }
        let run = async |(part, mut logits): (&HeadPart, Vec<&mut [f32]>)| {
            part.project(cpu, hidden, &mut logits, exact).await;
        };
        together(jobs, run).await;
    }
}
