//! Carrying out the plan for some requests on each part of the head.

use std::ops::Range;

use web_time::Instant;

use super::Counters;
use super::parts::{HeadPart, Parts, bytes_of_rows};
use super::screen::{self, Cost, Offered, Screen};
use super::together::Job;
use crate::cpu::{self, Sifted};
use crate::error::Result;
use crate::memory;
use crate::sample::plan::{Pause, Plan, Slab};
use crate::sample::{Allowed, Found, Goal, Request};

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
    /// Why a GPU that has only the sketch left the states to the CPU.
    pub(super) pause: Option<Pause>,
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
        Search { parts, part, ids, hidden, requests, exact, found: Vec::new(), work: Counters::default(), pause: None }
    }

    /// Up to `most` of the states that have no answer yet.
    pub(super) fn next(&self, most: usize) -> Batch<'a> {
        let (width, rest) = (self.part.end.table().width(), &self.requests[self.found.len()..]);
        let count = rest.len().min(most);
        Batch { hidden: &self.hidden[self.found.len() * width..][..count * width], requests: &rest[..count] }
    }

    /// The plan for all those states, on a device that scans this many at once and has that sketch.
    pub(super) fn plan(&self, states_at_once: usize, offered: Option<Offered<'_>>) -> Plan {
        let Batch { hidden, requests } = self.next(usize::MAX);
        let plan = screen::plan(&self.part.end, self.ids.clone(), states_at_once, offered, requests);
        if let (Plan::Scan { pause: Some(pause), .. }, Some(offered)) = (&plan, offered) {
            offered.screen.observe_passed_over(hidden, *pause);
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

    pub(super) fn is_done(&self) -> bool {
        self.found.len() == self.requests.len()
    }

    /// The answers of some states by a full scan on the CPU, and the seconds that a caller with no screening would have
    /// waited. With a sketch they are exact, unless that is optional and the sketch `rests`.
    pub(super) fn scan_on_cpu(&self, batch: Batch<'_>, allowed: &Allowed, rests: bool) -> (Vec<Found>, f64) {
        let (requests, cpu, start) = (batch.requests, &self.parts.cpu, Instant::now());
        if allowed.count == 0 {
            return (vec![Found::default(); requests.len()], 0.0);
        }
        let scan =
            |Batch { hidden, requests }: Batch<'_>| cpu.scan(&self.part.end, hidden, allowed, requests, self.exact);
        let is_wanted = (self.exact || !rests) && requests.iter().all(|each| Goal::of(each).is_some());
        let sift = self.part.screen.as_ref().map(|screen| screen.sift(batch, allowed));
        let Some(sift) = sift.filter(|sift| is_wanted && sift.can_round()) else {
            return (scan(batch), start.elapsed().as_secs_f64());
        };
        let (sifted, seconds) = cpu.scan_rounded(&sift, self.exact);
        let rest =
            batch.unanswered(&sifted).map(|(hidden, requests)| scan(Batch { hidden: &hidden, requests: &requests }));
        (filled_in(sifted, rest), seconds)
    }

    /// Takes what the sketch found for all the states that had no answer, and a full scan's answers for the `rest`.
    pub(super) fn accept_sifted(
        &mut self,
        screen: &Screen,
        sifted: Vec<Sifted>,
        rest: Option<Vec<Found>>,
        mut cost: Cost,
    ) {
        cost.bytes += if rest.is_some() { bytes_of_rows(&screen.head, cost.allowed_rows) } else { 0 };
        let work = screen.settle(self.next(usize::MAX).hidden, &sifted, cost);
        self.accept(filled_in(sifted, rest), work);
    }

    pub(super) fn scan_slabs_on_cpu(&mut self, slabs: Vec<Slab>, pause: Option<Pause>) {
        for Slab { states, allowed } in slabs {
            let (found, seconds) = self.scan_on_cpu(self.next(states.len()), &allowed, pause == Some(Pause::Rest));
            if let Some(screen) = self.part.screen.as_ref().filter(|_| pause.is_some()) {
                screen.time_scan(states.len(), allowed.count, seconds);
            }
            self.accept_scanned(found, allowed.count);
        }
    }
}

impl<'a> Batch<'a> {
    /// The states and the requests that need the full scan, if any do.
    pub(super) fn unanswered(self, sifted: &[Sifted]) -> Option<(Vec<f32>, Vec<Request<'a>>)> {
        let each = self.hidden.chunks_exact(self.hidden.len() / sifted.len()).zip(self.requests).zip(sifted);
        let (mut hidden, mut requests) = (Vec::new(), Vec::new());
        for ((state, request), _) in each.filter(|(_, sifted)| sifted.found.is_none()) {
            memory::extend(&mut hidden, state.iter().copied());
            requests.push(Request { adjustments: memory::copied(&request.adjustments), ..*request });
        }
        (!requests.is_empty()).then_some((hidden, requests))
    }
}

/// What was found for each state, with the next of `rest` where nothing was.
fn filled_in(sifted: Vec<Sifted>, rest: Option<Vec<Found>>) -> Vec<Found> {
    let mut rest = rest.into_iter().flatten();
    sifted.into_iter().filter_map(|sifted| sifted.found.or_else(|| rest.next())).collect()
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
        if let Some(screen @ Screen { on_host: Some(building), .. }) = &self.part.screen
            && building.is_usable()
        {
            return self.with_host_sketch(screen, building);
        }
        let Plan::Scan { slabs, .. } = self.plan(cpu::states_at_once(self.ids.len()), None) else {
            unreachable!("only a sketch is screened")
        };
        self.scan_slabs_on_cpu(slabs, self.pause);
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
            if let Some((gpu, screen)) = job.part.working_gpu().zip(job.part.screen.as_ref()) {
                job.accept(Vec::new(), gpu.adapt(&self.cpu, screen).await?);
            }
        }
        let states = Counters { states: requests.len() as u64, ..Default::default() };
        self.count(jobs.iter().map(|job| job.work).fold(states, Counters::beside));
        let mut found: Vec<_> = jobs.into_iter().map(|job| job.found.into_iter()).collect();
        found.resize_with(self.head.len(), Default::default);
        Ok(found)
    }
}
