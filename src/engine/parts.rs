//! A vocabulary's ranges of rows, each on its own device with the CPU behind it.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::backend::{Backend, EmbeddingOnGpu, HeadOnGpu, Links};
use super::screen::Screen;
use super::together::{Job, Waiters};
use super::{Counters, Options};
use crate::cpu::Cpu;
use crate::error::{Result, ensure};
use crate::memory;
use crate::process::{FORKED, may_use_gpus};
use crate::progress::Reporter;
use crate::table::{Embedding, Head, Table};

pub(crate) struct Parts {
    pub cpu: Arc<Cpu>,
    pub waiters: Arc<Waiters>,
    pub embedding: Vec<EmbeddingPart>,
    pub head: Vec<HeadPart>,
    pub links: Links,
    pub counters: Mutex<Counters>,
    /// Whether screening was asked for.
    pub screens: bool,
    pub reporter: Reporter,
}

pub(crate) struct EmbeddingPart {
    pub end: Embedding,
    pub backend: Backend<EmbeddingOnGpu>,
    /// Whether rows that are wanted on the host are gathered there, though a GPU could.
    pub prefers_cpu: bool,
}

pub(crate) struct HeadPart {
    pub end: Head,
    /// A GPU has its rows, its sketch or both.
    pub backend: Backend<HeadOnGpu>,
    pub screen: Option<Screen>,
}

/// The bytes of some of a head's rows.
pub(super) fn bytes_of_rows(head: &Head, rows: usize) -> u64 {
    (u128::from(head.table().size()) * rows as u128 / head.table().rows() as u128) as u64
}

/// A head's ids that are no padding.
pub(crate) fn token_ids(head: &Head) -> Range<usize> {
    head.ids().start..head.ids().end.min(head.tokens())
}

impl EmbeddingPart {
    pub fn on_cpu(end: Embedding) -> Self {
        EmbeddingPart { end, backend: Backend::Cpu, prefers_cpu: true }
    }
}

impl HeadPart {
    pub fn on_cpu(end: Head) -> Self {
        HeadPart { end, backend: Backend::Cpu, screen: None }
    }

    pub fn token_ids(&self) -> Range<usize> {
        token_ids(&self.end)
    }

    pub(super) fn finish_sketch(&self, cpu: &Cpu, reporter: &Reporter) -> Result<()> {
        self.backend.gpu().into_iter().for_each(HeadOnGpu::finish_sketch);
        self.screen.iter().flat_map(|screen| &screen.on_host).try_for_each(|building| building.finish(cpu, reporter))
    }

    /// Its GPU, unless that has failed.
    pub(super) fn working_gpu(&self) -> Option<&HeadOnGpu> {
        self.backend.gpu().filter(|gpu| gpu.works())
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
        self.part.working_gpu().is_some_and(HeadOnGpu::has_rows)
    }

    async fn on_gpu(&mut self) -> Result<bool> {
        let Some(gpu) = self.part.working_gpu() else { return Ok(false) };
        gpu.project(self.hidden, &mut self.logits).await
    }

    fn on_cpu(&mut self) {
        self.cpu.project(&self.part.end, self.hidden, &mut self.logits, self.exact);
    }
}

impl Parts {
    pub(super) fn count(&self, work: Counters) {
        let mut counters = self.counters.lock().unwrap_or_else(PoisonError::into_inner);
        *counters = counters.plus(work);
    }

    /// The work so far, with that of the recorded calls that have run.
    pub(super) fn counters(&self) -> Counters {
        if let Some((part, gpu)) = self.head.first().and_then(|part| Some((part, part.backend.gpu()?))) {
            gpu.collect_reports(self, part);
        }
        *self.counters.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The work of a full scan that reads this many rows.
    pub(super) fn scanned(&self, head: &Head, states: usize, rows: usize) -> Counters {
        let states = states as u64;
        let fallbacks = if self.screens && rows > 0 { states } else { 0 };
        Counters { states, bytes_read: bytes_of_rows(head, rows), fallbacks, ..Default::default() }
    }

    /// Gives each part of the head that no GPU has a share in a sketch on the host.
    pub(super) fn sketch_on_host(&mut self, options: &Options, bits: Option<u32>) -> Result<()> {
        let Some(bits) = bits else { return Ok(()) };
        for part in self.head.iter_mut().filter(|part| part.backend.gpu().is_none()) {
            part.screen = Screen::on_host(&self.cpu, options, &part.end, bits as usize)?;
        }
        Ok(())
    }

    /// Repacks each part of the head that no GPU has a share in, with the part of the embedding that is tied to it.
    pub(super) fn repack_on_host(&mut self, options: &Options) -> Result<()> {
        if cfg!(target_family = "wasm") || !options.repacks() {
            return Ok(());
        }
        for part in self.head.iter_mut().filter(|part| part.backend.gpu().is_none() && part.end.table().is_mapped()) {
            let repacked = self.cpu.repack(part.end.table(), &self.reporter)?;
            let is_tied =
                |each: &&mut EmbeddingPart| each.backend.gpu().is_none() && each.end.table().is(part.end.table());
            for tied in self.embedding.iter_mut().filter(is_tied) {
                tied.end = tied.end.clone().with_table(repacked.clone());
            }
            part.end = part.end.clone().with_table(repacked);
        }
        Ok(())
    }

    /// Fails only where a GPU does, and the CPU may not take over or has no rows to take over with.
    pub(super) async fn run(&self, jobs: &mut [impl Job]) -> Result<()> {
        ensure!(self.links.count() == 0 || may_use_gpus(), Device, "{FORKED}; load the model again, on the CPU");
        let mut tables = self.head.iter().map(|part| part.end.table());
        if tables.all(Table::is_on_host) && self.embedding.iter().all(|part| part.end.table().is_on_host()) {
            return self.waiters.run(self.links.count(), jobs).await;
        }
        for job in jobs.iter_mut().filter(|job| job.has_gpu()) {
            job.on_gpu().await?;
        }
        self.links.fault().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// The model has a head, and the lengths are right.
    pub async fn project(&self, hidden: &[f32], logits: &mut [f32], exact: bool) -> Result<()> {
        let rows = |part: &HeadPart| part.end.table().rows();
        let job = |part| Project { cpu: &self.cpu, part, hidden, logits: Vec::new(), exact };
        let mut jobs: Vec<_> = self.head.iter().map(job).collect();
        for mut rest in logits.chunks_exact_mut(self.head.iter().map(rows).sum()) {
            for job in &mut jobs {
                memory::extend(&mut job.logits, rest.split_off_mut(..rows(job.part)));
            }
        }
        self.run(&mut jobs).await
    }
}
