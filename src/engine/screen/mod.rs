//! One part's sketch, wherever it is: which calls it takes, what they cost, and when it learns.

#[cfg(feature = "gpu")]
mod on_gpu;
#[cfg(feature = "gpu")]
mod recorded;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(feature = "gpu")]
pub(crate) use on_gpu::OnGpu;

use super::Counters;
use super::parts::{HeadPart, bytes_of_rows};
use crate::cpu::sketch::HostSketch;
use crate::cpu::{Cpu, Sift, Sifted};
use crate::error::Result;
use crate::sample::{Allowed, Request};
use crate::screen::{BLOCK, Basis, Goal, LEARNT_DIRECTIONS, Learner};
use crate::simd::with_simd;
use crate::table::Head;

/// States are screened one by one, and a full scan of more than this many costs little more than one of this many.
const MOST_STATES: usize = 4;

pub(crate) struct Screen {
    /// The part's rows that are no padding.
    pub head: Head,
    pub basis: Basis,
    learner: Mutex<Learner>,
    pub sketch: Sketch,
}

pub(crate) enum Sketch {
    Host(HostSketch),
    #[cfg(feature = "gpu")]
    Gpu(Box<OnGpu>),
}

/// How one request is screened.
pub(crate) struct Plan {
    pub goal: Goal,
    pub allowed: Allowed,
    pub full_scan: FullScan,
}

/// What a request would cost without the sketch.
#[derive(Clone, Copy)]
pub(crate) struct FullScan {
    /// The rows that it would read alone.
    rows: usize,
    /// Its share of the bytes that its whole batch would read.
    bytes: u64,
}

/// What to do with a call's requests.
pub(super) enum Route {
    Screen(Vec<Plan>),
    /// The sketch could serve them, but has not paid of late.
    Rest,
    FullScan,
}

impl Screen {
    /// The part's rows that are no padding, if it has any.
    fn tokens_of(part: &HeadPart) -> Option<Head> {
        Some(part.token_ids()).filter(|ids| !ids.is_empty()).map(|ids| part.end.slice(ids))
    }

    /// `None` for a part that is all padding.
    pub fn on_host(cpu: &Cpu, part: &HeadPart, bits: usize) -> Result<Option<Screen>> {
        let Some(head) = Screen::tokens_of(part) else { return Ok(None) };
        let basis = with_simd!(cpu.isa, s => Basis::new(s, &head, head.table(), bits));
        let sketch = Sketch::Host(HostSketch::new(cpu, &basis, &head)?);
        Ok(Some(Screen { head, basis, learner: Mutex::default(), sketch }))
    }

    fn learner(&self) -> MutexGuard<'_, Learner> {
        self.learner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bytes of the sketch that a scan reads, with this many values of learnt directions.
    fn scan_bytes(&self, allowed: &Allowed, learnt: usize) -> u64 {
        let in_use = |mask: &[u32]| mask.iter().filter(|&&word| word != 0).count();
        let blocks = allowed.mask.as_deref().map_or(allowed.count.div_ceil(BLOCK), in_use);
        (blocks * BLOCK) as u64 * self.basis.shape.row_bytes(learnt / self.basis.shape.width)
    }

    pub(super) fn route(&self, requests: &[Request<'_>]) -> Route {
        let goals = (requests.len() <= MOST_STATES).then(|| requests.iter().map(Goal::of).collect::<Option<Vec<_>>>());
        let Some(goals) = goals.flatten() else { return Route::FullScan };
        let bytes = bytes_of_rows(&self.head, Allowed::new(self.head.ids(), requests).count);
        let plan = |(goal, request): (Goal, &[Request<'_>])| {
            let allowed = Allowed::new(self.head.ids(), request);
            Plan { goal, full_scan: FullScan { rows: allowed.count, bytes: bytes / requests.len() as u64 }, allowed }
        };
        let plans: Vec<_> = goals.into_iter().zip(requests.chunks(1)).map(plan).collect();
        let most_learnt = LEARNT_DIRECTIONS * self.basis.shape.width;
        if plans.iter().map(|plan| self.scan_bytes(&plan.allowed, most_learnt)).sum::<u64>() >= bytes {
            Route::FullScan
        } else if self.learner().rests(requests.len()) {
            Route::Rest
        } else {
            Route::Screen(plans)
        }
    }

    /// Notes states that took the full scan while the sketch rested.
    pub(super) fn observe_resting(&self, hidden: &[f32]) {
        hidden.chunks_exact(self.basis.shape.width).for_each(|state| self.learner().observe(state, 1.0));
    }

    /// Notes what a state cost. `rows` were read in all.
    fn settle(&self, state: &[f32], scan_bytes: u64, (rows, violated): (usize, bool), full_scan: FullScan) -> Counters {
        let (bytes_read, mut learner) = (scan_bytes + bytes_of_rows(&self.head, rows), self.learner());
        learner.observe(state, rows as f64 / self.head.table().rows() as f64);
        learner.charge(bytes_read as f64 / full_scan.bytes.max(1) as f64);
        let fell_back = violated || rows >= full_scan.rows.max(1);
        let rows_rescored = if fell_back { 0 } else { rows as u64 };
        Counters { states: 1, bytes_read, rows_rescored, fallbacks: fell_back.into(), violations: violated.into() }
    }

    /// The same for a state that the host sifted, with the full scan that it may need.
    fn settle_sifted(&self, sift: &Sift<'_>, full_scan: FullScan, scan_bytes: u64, sifted: &Sifted) -> Counters {
        let rows = sifted.rescored + if sifted.found.is_none() { sift.allowed.count } else { 0 };
        self.settle(sift.state, scan_bytes, (rows, sifted.violated), full_scan)
    }

    /// Screens a state on the CPU. `None` if it cannot be bounded.
    pub(super) fn sift(
        &self,
        cpu: &Cpu,
        sketch: &HostSketch,
        sift: &Sift<'_>,
        full_scan: FullScan,
    ) -> Option<(Sifted, Counters)> {
        let learnt = sketch.learnt();
        let probe = with_simd!(cpu.isa, s => self.basis.probe(s, &learnt.directions, sift.state))?;
        let (head, mask) = (&self.head, sift.allowed.mask.as_deref());
        let sifted = cpu.sift(sift, |blocks, out| sketch.scan((cpu, head), (&learnt, &probe), (blocks, mask), out));
        let work = self.settle_sifted(sift, full_scan, self.scan_bytes(sift.allowed, learnt.directions.len()), &sifted);
        Some((sifted, work))
    }

    fn review(&self, cpu: &Cpu, current: &[f32]) -> Option<Vec<f32>> {
        with_simd!(cpu.isa, s => self.learner().review(s, &self.basis, current))
    }

    /// Learns new directions if it is time. Gives the bytes that this read.
    pub(super) async fn adapt(&self, cpu: &Cpu, part: &HeadPart) -> u64 {
        _ = part;
        let learnt = match &self.sketch {
            Sketch::Host(sketch) => self
                .review(cpu, &sketch.learnt().directions)
                .map(|directions| sketch.learn(cpu, &self.head, directions)),
            #[cfg(feature = "gpu")]
            Sketch::Gpu(on_gpu) => self.adapt_on_gpu(cpu, on_gpu, part).await,
        };
        learnt.map_or(0, |()| self.head.table().size())
    }
}
