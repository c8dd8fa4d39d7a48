//! A vocabulary's ranges of rows, each on its own device with the CPU behind it.

use std::sync::{Arc, Mutex};

use super::together::{Job, Waiters};
use crate::counters::Counters;
use crate::cpu::{Cpu, RoundedScan};
use crate::error::{Result, ensure};
use crate::gpu::serve::{EmbeddingOnGpu, HeadOnGpu, Links};
use crate::memory;
use crate::process::{FORKED, may_use_gpus};
use crate::progress::Reporter;
use crate::screen::Screen;
use crate::table::{Embedding, Head, Table};
use crate::threads::locked;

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
    pub gpu: Option<EmbeddingOnGpu>,
    /// Whether rows that are wanted on the host are gathered there, though a GPU could.
    pub prefers_cpu: bool,
}

pub(crate) struct HeadPart {
    pub end: Head,
    pub gpu: Option<HeadOnGpu>,
    /// Its sketch may be on a GPU that lacks its rows.
    pub screen: Option<Screen>,
    pub rounded: RoundedScan,
}

impl EmbeddingPart {
    pub fn on_cpu(end: Embedding) -> Self {
        EmbeddingPart { end, gpu: None, prefers_cpu: true }
    }
}

impl HeadPart {
    pub fn on_cpu(end: Head) -> Self {
        HeadPart { end, gpu: None, screen: None, rounded: RoundedScan::default() }
    }

    /// Its rows that are no padding, if it has any.
    pub(super) fn tokens(&self) -> Option<Head> {
        Some(self.end.token_ids()).filter(|ids| !ids.is_empty()).map(|ids| self.end.slice(ids))
    }

    /// Its GPU, unless that has failed.
    pub(super) fn working_gpu(&self) -> Option<&HeadOnGpu> {
        self.gpu.as_ref().filter(|gpu| gpu.works())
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
        self.part.working_gpu().is_some()
    }

    async fn on_gpu(&mut self) -> Result<bool> {
        let Some(gpu) = self.part.working_gpu() else { return Ok(false) };
        gpu.project(self.hidden, &mut self.logits, self.exact).await
    }

    fn on_cpu(&mut self) -> Result<()> {
        self.cpu.project(&self.part.end, self.hidden, &mut self.logits, self.exact);
        Ok(())
    }
}

impl Parts {
    pub fn count(&self, work: Counters) {
        let mut counters = locked(&self.counters);
        *counters = counters.plus(work);
    }

    /// The work so far, with that of the recorded calls that have run.
    pub fn counters(&self) -> Counters {
        #[cfg(feature = "gpu")]
        self.head.iter().flat_map(|part| &part.screen).for_each(|screen| self.count(screen.collect_reports()));
        *locked(&self.counters)
    }

    /// The work of a full scan that reads this many rows.
    pub fn scanned(&self, head: &Head, states: usize, rows: usize) -> Counters {
        let states = states as u64;
        let fallbacks = if self.screens && rows > 0 { states } else { 0 };
        Counters { states, fallbacks, ..Counters::of_bytes(head.bytes_of_rows(rows)) }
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
        let states = hidden.len() / self.head[0].end.table().width();
        let job = |part| Ok(Project { cpu: &self.cpu, part, hidden, logits: memory::with_capacity(states)?, exact });
        let mut jobs = self.head.iter().map(job).collect::<Result<Vec<_>>>()?;
        for mut rest in logits.chunks_exact_mut(self.head.iter().map(rows).sum()) {
            for job in &mut jobs {
                job.logits.extend(rest.split_off_mut(..rows(job.part)));
            }
        }
        self.run(&mut jobs).await
    }
}
