//! One part's answers to some requests: by its sketch where that can serve, and otherwise by the full scan.

use std::ops::Range;

use super::Counters;
use super::parts::{HeadPart, Parts};
use super::screen::{Plan, Route, Screen, Sketch};
use super::together::Job;
use crate::cpu::{Sift, Sifted};
#[cfg(feature = "gpu")]
use crate::error::Result;
use crate::sample::{Found, Request};

pub(super) struct Search<'a> {
    parts: &'a Parts,
    pub part: &'a HeadPart,
    /// Its ids, less the padding. Not empty.
    ids: Range<usize>,
    hidden: &'a [f32],
    requests: &'a [Request<'a>],
    exact: bool,
    /// The answers so far. The CPU goes on from where a GPU fails.
    pub found: Vec<Found>,
    pub work: Counters,
}

impl<'a> Search<'a> {
    /// `None` for a part that is all padding.
    pub fn new(
        parts: &'a Parts,
        part: &'a HeadPart,
        hidden: &'a [f32],
        requests: &'a [Request<'a>],
        exact: bool,
    ) -> Option<Self> {
        let (ids, found, work) = (part.token_ids(), Vec::new(), Counters::default());
        (!ids.is_empty()).then_some(Search { parts, part, ids, hidden, requests, exact, found, work })
    }

    /// The next states, up to `most` of them, and their requests.
    fn next(&self, most: usize) -> (&'a [f32], &'a [Request<'a>]) {
        let (width, rest) = (self.part.end.table().width(), &self.requests[self.found.len()..]);
        let count = rest.len().min(most);
        (&self.hidden[self.found.len() * width..][..count * width], &rest[..count])
    }

    fn next_sift<'b>(&self, screen: &'b Screen, plan: &'b Plan) -> Sift<'b>
    where
        'a: 'b,
    {
        let (state, requests) = self.next(1);
        Sift { head: &screen.head, allowed: &plan.allowed, state, request: &requests[0], goal: plan.goal }
    }

    /// The plans of the requests that the sketch takes: all or none.
    fn plans(&self, screen: &Screen) -> Vec<Plan> {
        match screen.route(self.requests) {
            Route::Screen(plans) => return plans,
            Route::Rest => screen.observe_resting(self.hidden),
            Route::FullScan => {}
        }
        Vec::new()
    }

    fn scan_on_cpu(&mut self, most: usize) -> Counters {
        let ((hidden, requests), rows) = (self.next(most), (&self.part.end, self.ids.clone()));
        let rows_read = self.parts.cpu.sample(rows, hidden, requests, self.exact, &mut self.found);
        self.parts.scanned(&self.part.end, requests.len(), rows_read as usize)
    }

    /// Finishes the next state. `None` if it was not screened at all.
    fn finish_sifted(&mut self, outcome: Option<(Sifted, Counters)>) {
        let work = match outcome {
            Some((Sifted { found: Some(found), .. }, work)) => {
                self.found.push(found);
                work
            }
            Some((_, work)) => {
                self.scan_on_cpu(1);
                work
            }
            None => self.scan_on_cpu(1),
        };
        self.work = self.work.plus(work);
    }
}

impl Job for Search<'_> {
    fn has_gpu(&self) -> bool {
        self.part.link().is_some_and(|link| link.fault().is_none())
    }

    async fn on_gpu(&mut self) -> bool {
        #[cfg(feature = "gpu")]
        if let Some(link) = self.part.link() {
            link.kept(self.answer_on_gpu().await);
        }
        self.found.len() == self.requests.len()
    }

    fn on_cpu(&mut self) {
        if let Some(screen @ Screen { sketch: Sketch::Host(sketch), .. }) = &self.part.screen {
            for plan in &self.plans(screen) {
                self.finish_sifted(screen.sift(&self.parts.cpu, sketch, &self.next_sift(screen, plan), plan.full_scan));
            }
        }
        let work = self.scan_on_cpu(usize::MAX);
        self.work = self.work.plus(work);
    }
}

#[cfg(feature = "gpu")]
impl Search<'_> {
    /// If only the sketch is on the GPU, what that does not serve is left for the CPU.
    async fn answer_on_gpu(&mut self) -> Result<()> {
        let on_gpu = self.part.on_gpu.as_ref().map(|(link, end)| (&*link.gpu, end));
        let at_once = on_gpu.and_then(|(gpu, end)| end.states_at_once(gpu, self.ids.len(), self.requests));
        if let Some(screen @ Screen { sketch: Sketch::Gpu(sketch), .. }) = &self.part.screen
            && (at_once.is_some() || self.part.end.table().is_on_host())
        {
            for plan in &self.plans(screen) {
                let sift = self.next_sift(screen, plan);
                // The host also rescores for a head that is more than one submission could scan.
                if let Some((_, end)) = on_gpu.filter(|_| at_once.is_some()) {
                    let (found, work) = screen.answer_on_gpu(sketch, end, &sift, plan.full_scan).await?;
                    self.found.push(found);
                    self.work = self.work.plus(work);
                } else {
                    self.finish_sifted(Some(
                        screen.sift_from_gpu(&self.parts.cpu, sketch, &sift, plan.full_scan).await?,
                    ));
                }
            }
        }
        let Some((gpu, end)) = on_gpu else { return Ok(()) };
        let ((hidden, requests), mut found) = (self.next(usize::MAX), Vec::new());
        let rows_read = match at_once {
            Some(states) => end.sample(gpu, self.ids.clone(), hidden, requests.chunks(states), &mut found).await?,
            None => self.select_on_host(gpu, end, &mut found).await?,
        };
        self.work = self.work.plus(self.parts.scanned(&self.part.end, requests.len(), rows_read as usize));
        self.found.extend(found);
        Ok(())
    }

    /// For a head whose logits for one state are more than a binding or a submission holds.
    async fn select_on_host(
        &self,
        gpu: &crate::gpu::Gpu,
        end: &crate::gpu::GpuHead,
        found: &mut Vec<Found>,
    ) -> Result<u64> {
        let (table, ids) = (self.part.end.table(), Vec::from_iter(self.ids.start as u32..self.ids.end as u32));
        let (slab, mut rows_read) = (crate::cpu::states_at_once(table.rows()), 0);
        let (hidden, requests) = self.next(usize::MAX);
        for (hidden, requests) in hidden.chunks(slab * table.width()).zip(requests.chunks(slab)) {
            let mut logits = vec![0.0; requests.len() * table.rows()];
            let mut logits: Vec<_> = logits.chunks_exact_mut(table.rows()).collect();
            end.project(gpu, hidden, &mut logits).await?;
            let mut logits: Vec<_> = logits.into_iter().map(|logits| &mut logits[..ids.len()]).collect();
            found.extend(self.parts.cpu.select(&ids, &mut logits, requests, false));
            rows_read += table.rows() as u64;
        }
        Ok(rows_read)
    }
}
