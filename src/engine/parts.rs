//! A vocabulary's ranges of rows, each on its own device with the CPU behind it.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::Counters;
use super::link::Link;
use super::screen::Screen;
use super::together::{Job, Waiters};
use crate::cpu::Cpu;
use crate::error::Result;
#[cfg(feature = "gpu")]
use crate::gpu::{GpuEmbedding, GpuHead, RowCache};
use crate::table::{Embedding, Head, Table};

pub(crate) struct Parts {
    pub cpu: Arc<Cpu>,
    pub waiters: Arc<Waiters>,
    pub embedding: Vec<EmbeddingPart>,
    pub head: Vec<HeadPart>,
    /// One for each of the engine's GPUs. Calls are recorded on the first.
    pub links: Vec<Arc<Link>>,
    pub counters: Mutex<Counters>,
    /// Whether screening was asked for.
    pub screens: bool,
    /// Serves the first GPU the embedding's rows that it lacks.
    #[cfg(feature = "gpu")]
    pub row_cache: Option<RowCache>,
}

/// With no `gpu` feature, no part has one.
#[cfg(not(feature = "gpu"))]
type GpuEmbedding = std::convert::Infallible;
#[cfg(not(feature = "gpu"))]
type GpuHead = std::convert::Infallible;

pub(crate) struct EmbeddingPart {
    pub end: Embedding,
    pub on_gpu: Option<(Arc<Link>, Arc<GpuEmbedding>)>,
    /// Whether rows that are wanted on the host are gathered there, though a GPU could.
    pub prefers_cpu: bool,
}

pub(crate) struct HeadPart {
    pub end: Head,
    pub on_gpu: Option<(Arc<Link>, GpuHead)>,
    pub screen: Option<Screen>,
}

/// The bytes of some of a head's rows.
pub(super) fn bytes_of_rows(head: &Head, rows: usize) -> u64 {
    (u128::from(head.table().size()) * rows as u128 / head.table().rows() as u128) as u64
}

impl EmbeddingPart {
    pub fn on_cpu(end: Embedding) -> Self {
        EmbeddingPart { end, on_gpu: None, prefers_cpu: true }
    }
}

impl HeadPart {
    pub fn on_cpu(end: Head) -> Self {
        HeadPart { end, on_gpu: None, screen: None }
    }

    /// Its ids that are no padding.
    pub fn token_ids(&self) -> Range<usize> {
        self.end.ids().start..self.end.ids().end.min(self.end.tokens())
    }

    /// The GPU that has its rows or its sketch.
    pub(super) fn link(&self) -> Option<&Link> {
        #[cfg(feature = "gpu")]
        if let Some((_, sketch)) = self.sketch_on_gpu() {
            return Some(&sketch.link);
        }
        self.on_gpu.as_ref().map(|(link, _)| &**link)
    }

    #[cfg(feature = "gpu")]
    pub(super) fn sketch_on_gpu(&self) -> Option<(&Screen, &super::screen::OnGpu)> {
        let screen = self.screen.as_ref()?;
        if let super::screen::Sketch::Gpu(sketch) = &screen.sketch { Some((screen, sketch)) } else { None }
    }
}

struct Project<'a> {
    cpu: &'a Cpu,
    part: &'a HeadPart,
    hidden: &'a [f32],
    logits: Vec<&'a mut [f32]>,
    exact: bool,
}

impl Job for Project<'_> {
    fn has_gpu(&self) -> bool {
        self.part.on_gpu.as_ref().is_some_and(|(link, _)| link.fault().is_none())
    }

    async fn on_gpu(&mut self) -> bool {
        #[cfg(feature = "gpu")]
        if let Some((link, end)) = &self.part.on_gpu {
            return link.kept(end.project(&link.gpu, self.hidden, &mut self.logits).await).is_some();
        }
        false
    }

    fn on_cpu(&mut self) {
        self.cpu.project(&self.part.end, self.hidden, &mut self.logits, self.exact);
    }
}

impl Parts {
    /// Adds to the counters, and gives their new values.
    pub(super) fn count(&self, work: Counters) -> Counters {
        let mut counters = self.counters.lock().unwrap_or_else(PoisonError::into_inner);
        *counters = counters.plus(work);
        *counters
    }

    /// The work of full scans that read this many rows between them.
    pub(super) fn scanned(&self, head: &Head, states: usize, rows: usize) -> Counters {
        let (states, bytes_read) = (states as u64, bytes_of_rows(head, rows));
        Counters {
            states,
            bytes_read,
            fallbacks: if self.screens && rows > 0 { states } else { 0 },
            ..Default::default()
        }
    }

    /// Takes in what the recorded calls that have run say of their screening.
    pub(super) fn collect_reports(&self) {
        #[cfg(feature = "gpu")]
        if let Some((screen, sketch)) = self.head.first().and_then(HeadPart::sketch_on_gpu) {
            screen.collect(sketch, self);
        }
    }

    /// Gives each part of the head that no GPU has a share in a sketch on the host.
    pub(super) fn sketch_on_host(&mut self, bits: Option<u32>) -> Result<()> {
        for (part, bits) in self.head.iter_mut().filter(|part| part.link().is_none()).zip(bits.iter().cycle()) {
            part.screen = Screen::on_host(&self.cpu, part, *bits as usize)?;
        }
        Ok(())
    }

    /// Fails only where a GPU does, and the host has no rows to take over with.
    pub(super) async fn run(&self, jobs: &mut [impl Job]) -> Result<()> {
        let mut tables = self.head.iter().map(|part| part.end.table());
        if tables.all(Table::is_on_host) && self.embedding.iter().all(|part| part.end.table().is_on_host()) {
            self.waiters.run(self.links.len(), jobs).await;
            return Ok(());
        }
        for job in jobs.iter_mut().filter(|job| job.has_gpu()) {
            job.on_gpu().await;
        }
        self.links.iter().find_map(|link| link.fault()).map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Frees the tables' buffers in a browser. No call may follow.
    pub fn destroy(&self) {
        #[cfg(feature = "gpu")]
        {
            let embeddings = self.embedding.iter().filter_map(|part| part.on_gpu.as_ref()).map(|(_, end)| &end.table);
            let heads = self.head.iter().filter_map(|part| part.on_gpu.as_ref()).map(|(_, end)| &end.table);
            embeddings.chain(heads).for_each(|table| table.destroy());
        }
    }

    /// The model has a head, and the lengths are right.
    pub async fn project(&self, hidden: &[f32], logits: &mut [f32], exact: bool) -> Result<()> {
        let rows = |part: &HeadPart| part.end.table().rows();
        let job = |part| Project { cpu: &self.cpu, part, hidden, logits: Vec::new(), exact };
        let mut jobs: Vec<_> = self.head.iter().map(job).collect();
        for mut rest in logits.chunks_exact_mut(self.head.iter().map(rows).sum()) {
            for job in &mut jobs {
                job.logits.extend(rest.split_off_mut(..rows(job.part)));
            }
        }
        self.run(&mut jobs).await
    }
}
