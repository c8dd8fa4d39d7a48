//! Finding tokens on each part of the head. Every token comes of exact scores. Bounds on the logits spare most of those:
//! a sketch's where that serves, and on the CPU a rounded scan's. An exact scan answers the rest, on the GPU or the CPU.

use std::borrow::Cow;
use std::ops::Range;

use super::parts::{HeadPart, Parts};
use super::together::Job;
use crate::counters::Counters;
use crate::cpu;
use crate::error::Result;
use crate::gpu::serve::HeadOnGpu;
use crate::memory;
use crate::sample::plan::{Slab, slabs};
use crate::sample::{Allowed, Batch, Found, Request};
use crate::screen::{Admission, Screen};

/// One part's share of a call.
pub(super) struct Search<'a> {
    parts: &'a Parts,
    part: &'a HeadPart,
    /// They start at its first, and are neither empty nor padding.
    ids: Range<usize>,
    batch: Batch<'a>,
    /// For each state. Each step answers what it can of the rest.
    found: Vec<Option<Found>>,
    work: Counters,
    /// Whether `work` has counted the states and their fallbacks already.
    is_screened: bool,
}

/// The states of a search that have no answer yet.
struct Open<'a> {
    /// Their places in the search.
    places: Vec<usize>,
    hidden: Cow<'a, [f32]>,
    requests: Cow<'a, [Request<'a>]>,
}

impl Open<'_> {
    fn batch(&self, states: Range<usize>) -> Batch<'_> {
        let width = self.hidden.len() / self.places.len();
        Batch { hidden: &self.hidden[states.start * width..states.end * width], requests: &self.requests[states] }
    }
}

impl<'a> Search<'a> {
    pub fn new(parts: &'a Parts, part: &'a HeadPart, ids: Range<usize>, batch: Batch<'a>) -> Self {
        let found = vec![None; batch.requests.len()];
        Search { parts, part, ids, batch, found, work: Counters::default(), is_screened: false }
    }

    fn open(&self) -> Result<Open<'a>> {
        let Batch { hidden, requests } = self.batch;
        let places = Vec::from_iter((0..requests.len()).filter(|&at| self.found[at].is_none()));
        if places.len() == requests.len() {
            return Ok(Open { places, hidden: hidden.into(), requests: requests.into() });
        }
        let width = self.part.end.table().width();
        let mut states = memory::with_capacity(places.len() * width)?;
        places.iter().for_each(|at| states.extend_from_slice(&hidden[at * width..][..width]));
        Ok(Open { hidden: states.into(), requests: places.iter().map(|&at| requests[at].clone()).collect(), places })
    }

    /// Takes the answers of a scan that read this many rows.
    fn accept(&mut self, places: &[usize], found: impl IntoIterator<Item = Option<Found>>, rows: usize) {
        places.iter().zip(found).for_each(|(&at, found)| self.found[at] = found);
        let answered = places.iter().filter(|&&at| self.found[at].is_some()).count();
        let work = self.parts.scanned(&self.part.end, answered, rows);
        self.work = self.work.plus(if self.is_screened { Counters::of_bytes(work.bytes_read) } else { work });
    }

    /// Bounds the logits by the sketch, and rescores. It is the first step.
    async fn screen(&mut self, screen: &Screen, in_shaders: Option<usize>) -> Result<()> {
        let cpu = &self.parts.cpu;
        match screen.admit(self.batch.requests, in_shaders) {
            Admission::Refused => return Ok(()),
            Admission::BackedOff => screen.observe_skipped(self.batch.hidden),
            Admission::Screen(allowed) => {
                let answered = screen.answer(cpu, self.batch, &allowed, in_shaders.is_some()).await?;
                let Some((answers, work)) = answered else { return Ok(()) };
                self.found = answers.into_iter().map(|answer| answer.found).collect();
                self.work = work;
                self.is_screened = true;
            }
        }
        self.work = self.work.plus(screen.learn(cpu).await?);
        Ok(())
    }

    /// `states_at_once` is `None` if the GPU can only project, and the host must pick.
    async fn scan_on_gpu(&mut self, gpu: &HeadOnGpu, states_at_once: Option<usize>) -> Result<()> {
        let (open, all_rows) = (self.open()?, self.part.end.table().rows());
        let most = states_at_once.unwrap_or(cpu::states_at_once(all_rows));
        for Slab { states, allowed } in slabs(self.ids.clone(), &open.requests, most) {
            let batch = open.batch(states.clone());
            let (found, rows) = match states_at_once {
                _ if allowed.count == 0 => (Some(vec![Found::default(); states.len()]), 0),
                Some(_) => (gpu.scan(batch, &allowed).await?, allowed.count),
                None => (self.pick_on_host(gpu, batch).await?, all_rows),
            };
            let Some(found) = found else { break };
            self.accept(&open.places[states], found.into_iter().map(Some), rows);
        }
        Ok(())
    }

    async fn pick_on_host(&self, gpu: &HeadOnGpu, batch: Batch<'_>) -> Result<Option<Vec<Found>>> {
        let rows = self.part.end.table().rows();
        let mut logits = memory::filled(0.0, batch.requests.len() * rows)?;
        let mut logits = Vec::from_iter(logits.chunks_exact_mut(rows));
        if !gpu.project(batch.hidden, &mut logits, true).await? {
            return Ok(None);
        }
        let ids = Vec::from_iter(self.ids.start as u32..self.ids.end as u32);
        let mut logits = Vec::from_iter(logits.into_iter().map(|logits| &mut logits[..ids.len()]));
        Ok(Some(self.parts.cpu.select(&ids, &mut logits, batch.requests, false)))
    }

    /// Gives each slab of the open states to `scan`, which may answer only some, or decline.
    fn scan_on_cpu(&mut self, scan: impl Fn(Batch<'_>, &Allowed) -> Result<Option<Vec<Option<Found>>>>) -> Result<()> {
        let open = self.open()?;
        for Slab { states, allowed } in slabs(self.ids.clone(), &open.requests, cpu::states_at_once(self.ids.len())) {
            let found = match allowed.count {
                0 => Some(vec![Some(Found::default()); states.len()]),
                _ => scan(open.batch(states.clone()), &allowed)?,
            };
            found.into_iter().for_each(|found| self.accept(&open.places[states.clone()], found, allowed.count));
        }
        Ok(())
    }
}

impl Job for Search<'_> {
    fn has_gpu(&self) -> bool {
        self.part.working_gpu().is_some() || self.part.screen.as_ref().is_some_and(Screen::is_on_gpu)
    }

    async fn on_gpu(&mut self) -> Result<bool> {
        let gpu = self.part.working_gpu();
        let states_at_once = gpu.and_then(|gpu| gpu.states_at_once(self.ids.len(), self.batch.requests));
        if let Some(screen) = self.part.screen.as_ref().filter(|screen| screen.is_on_gpu()) {
            self.screen(screen, states_at_once).await?;
        }
        if let Some(gpu) = self.part.working_gpu() {
            self.scan_on_gpu(gpu, states_at_once).await?;
        }
        Ok(self.found.iter().all(Option::is_some))
    }

    fn on_cpu(&mut self) -> Result<()> {
        let (cpu, part) = (&*self.parts.cpu, self.part);
        if let Some(screen) = part.screen.as_ref().filter(|screen| !screen.is_on_gpu()) {
            // On the host, nothing in it waits.
            pollster::block_on(self.screen(screen, None))?;
        }
        self.scan_on_cpu(|batch, allowed| part.rounded.answer(cpu, &part.end, batch, allowed))?;
        self.scan_on_cpu(|Batch { hidden, requests }, allowed| {
            Ok(Some(cpu.scan(&part.end, hidden, allowed, requests)?.into_iter().map(Some).collect()))
        })
    }
}

impl Parts {
    /// Each part's answers, in order. Parts that are all padding, which come last, give none.
    pub(super) async fn search(&self, batch: Batch<'_>) -> Result<Vec<std::vec::IntoIter<Option<Found>>>> {
        let with_tokens = self.head.iter().filter(|part| !part.end.token_ids().is_empty());
        let mut jobs = Vec::from_iter(with_tokens.map(|part| Search::new(self, part, part.end.token_ids(), batch)));
        self.run(&mut jobs).await?;
        let states = Counters { states: batch.requests.len() as u64, ..Default::default() };
        self.count(jobs.iter().map(|job| job.work).fold(states, Counters::beside));
        let mut found = Vec::from_iter(jobs.into_iter().map(|job| job.found.into_iter()));
        found.resize_with(self.head.len(), Default::default);
        Ok(found)
    }
}
