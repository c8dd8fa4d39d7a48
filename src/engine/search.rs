//! Carrying out the plan for some requests on each part of the head.

use std::ops::Range;

use super::Counters;
use super::parts::{HeadPart, Parts};
use super::screen::{self, Screen};
use super::together::Job;
use crate::cpu::{self, Sift};
use crate::error::Result;
use crate::sample::plan::{Plan, Screening};
use crate::sample::{Allowed, Found, Request};

/// One part's share of a call.
pub(crate) struct Search<'a> {
    pub(super) parts: &'a Parts,
    pub(super) part: &'a HeadPart,
    /// They start at its first, and are neither empty nor padding.
    pub(super) ids: Range<usize>,
    hidden: &'a [f32],
    requests: &'a [Request<'a>],
    exact: bool,
    /// The answers so far. The CPU goes on from where a GPU stops.
    found: Vec<Found>,
    work: Counters,
}

/// Some states, and their requests.
#[derive(Clone, Copy)]
pub(super) struct Batch<'a> {
    pub hidden: &'a [f32],
    pub requests: &'a [Request<'a>],
}

impl<'a> Search<'a> {
    pub(super) fn new(parts: &'a Parts, part: &'a HeadPart, ids: Range<usize>, batch: Batch<'a>, exact: bool) -> Self {
        let Batch { hidden, requests } = batch;
        Search { parts, part, ids, hidden, requests, exact, found: Vec::new(), work: Counters::default() }
    }

    /// Up to `most` of the states that have no answer yet.
    pub(super) fn next(&self, most: usize) -> Batch<'a> {
        let (width, rest) = (self.part.end.table().width(), &self.requests[self.found.len()..]);
        let count = rest.len().min(most);
        Batch { hidden: &self.hidden[self.found.len() * width..][..count * width], requests: &rest[..count] }
    }

    pub(super) fn next_sift<'b>(&self, screen: &'b Screen, screening: &'b Screening) -> Sift<'b>
    where
        'a: 'b,
    {
        let Batch { hidden: state, requests } = self.next(1);
        Sift { head: &screen.head, allowed: &screening.allowed, state, request: &requests[0], goal: screening.goal }
    }

    /// The plan for all those states, on a device that scans this many at once and has that sketch.
    pub(super) fn plan(&self, states_at_once: usize, screen: Option<&Screen>) -> Plan {
        let Batch { hidden, requests } = self.next(usize::MAX);
        let plan = screen::plan(&self.part.end, self.ids.clone(), states_at_once, screen, requests);
        if let (Plan::Scan { sketch_rests: true, .. }, Some(screen)) = (&plan, screen) {
            screen.observe_resting(hidden);
        }
        plan
    }

    /// Takes the answers of the next states.
    pub(super) fn accept(&mut self, found: Vec<Found>, work: Counters) {
        self.found.extend(found);
        self.work = self.work.plus(work);
    }

    /// The same from a full scan of this many rows.
    pub(super) fn accept_scanned(&mut self, found: Vec<Found>, rows: usize) {
        let work = self.parts.scanned(&self.part.end, found.len(), rows);
        self.accept(found, work);
    }

    /// The answers of the next states by a full scan on the CPU.
    pub(super) fn scan_on_cpu(&self, states: usize, allowed: &Allowed) -> Vec<Found> {
        let Batch { hidden, requests } = self.next(states);
        if allowed.count == 0 {
            return vec![Found::default(); states];
        }
        self.parts.cpu.scan(&self.part.end, hidden, allowed, requests, self.exact)
    }

    pub(super) fn is_done(&self) -> bool {
        self.found.len() == self.requests.len()
    }

    fn screen_on_cpu(&mut self, screen: &Screen, screening: &Screening) {
        let scan = || self.scan_on_cpu(1, &screening.allowed);
        match screen.sift(&self.parts.cpu, &self.next_sift(screen, screening), screening.full_scan) {
            Some((sifted, work)) => self.accept(sifted.found.map_or_else(scan, |found| vec![found]), work),
            None => self.accept_scanned(scan(), screening.allowed.count),
        }
    }

    /// Lets the part's sketch learn, if it is time.
    async fn adapt(&mut self) -> Result<()> {
        let Some(screen) = &self.part.screen else { return Ok(()) };
        let has_learnt = match self.part.working_gpu() {
            Some(gpu) => gpu.adapt(&self.parts.cpu, screen).await?,
            None => screen.adapt_on_host(&self.parts.cpu),
        };
        self.work.bytes_read += if has_learnt { screen.head.table().size() } else { 0 };
        Ok(())
    }
}

impl Job for Search<'_> {
    fn has_gpu(&self) -> bool {
        self.part.working_gpu().is_some()
    }

    async fn on_gpu(&mut self) -> Result<bool> {
        if let Some(gpu) = self.part.working_gpu() {
            gpu.search(self).await?;
        }
        Ok(self.is_done())
    }

    fn on_cpu(&mut self) {
        let screen = self.part.screen.as_ref().filter(|screen| screen.on_host.is_some());
        match (self.plan(cpu::states_at_once(self.ids.len()), screen), screen) {
            (Plan::Screen(screenings), Some(screen)) => {
                screenings.iter().for_each(|each| self.screen_on_cpu(screen, each))
            }
            (Plan::Screen(_), None) => unreachable!("only a sketch is screened"),
            (Plan::Scan { slabs, .. }, _) => {
                for slab in slabs {
                    self.accept_scanned(self.scan_on_cpu(slab.states.len(), &slab.allowed), slab.allowed.count);
                }
            }
        }
    }
}

impl Parts {
    /// Each part's answers, in order. Parts that are all padding, which come last, give none.
    pub(super) async fn search(
        &self,
        hidden: &[f32],
        requests: &[Request<'_>],
        exact: bool,
    ) -> Result<Vec<std::vec::IntoIter<Found>>> {
        let with_tokens = self.head.iter().filter(|part| !part.token_ids().is_empty());
        let batch = Batch { hidden, requests };
        let mut jobs: Vec<_> =
            with_tokens.map(|part| Search::new(self, part, part.token_ids(), batch, exact)).collect();
        self.run(&mut jobs).await?;
        for job in &mut jobs {
            job.adapt().await?;
        }
        let states = Counters { states: requests.len() as u64, ..Default::default() };
        self.count(jobs.iter().map(|job| job.work).fold(states, Counters::beside));
        let mut found: Vec<_> = jobs.into_iter().map(|job| job.found.into_iter()).collect();
        found.resize_with(self.head.len(), Default::default);
        Ok(found)
    }
}
