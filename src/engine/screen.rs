//! One part's screening, wherever its sketch is: what its calls cost, and when it learns.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::Counters;
use super::parts::{bytes_of_rows, token_ids};
use crate::cpu::sketch::HostSketch;
use crate::cpu::{Cpu, Sift, Sifted};
use crate::error::Result;
use crate::sample::plan::{FullScan, Plan, Scope};
use crate::sample::{Allowed, Request};
use crate::screen::{Basis, LEARNT_DIRECTIONS, Learner};
use crate::simd::with_simd;
use crate::table::Head;

pub(crate) struct Screen {
    /// The part's rows that are no padding.
    pub head: Head,
    pub basis: Basis,
    learner: Mutex<Learner>,
    /// `None` where the part's GPU has the sketch.
    pub on_host: Option<HostSketch>,
}

/// What screening a state took.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    pub sketch_bytes: u64,
    /// The rows that were read in all, those of a full scan too.
    pub rows: usize,
    pub violated: bool,
    pub full_scan: FullScan,
}

/// How a part's `ids` answer some requests, on a device that scans this many states at once and has that sketch.
pub(super) fn plan(
    head: &Head,
    ids: std::ops::Range<usize>,
    states_at_once: usize,
    screen: Option<&Screen>,
    requests: &[Request<'_>],
) -> Plan {
    let sketch_row_bytes = screen.map(|screen| screen.basis.shape.row_bytes(LEARNT_DIRECTIONS));
    let scope = Scope { bytes: bytes_of_rows(head, ids.len()), ids, states_at_once, sketch_row_bytes };
    scope.plan(requests, || screen.is_some_and(|screen| screen.learner().rests(requests.len())))
}

impl Screen {
    /// A head's rows that are no padding, if it has any.
    pub(super) fn tokens_of(head: &Head) -> Option<Head> {
        Some(token_ids(head)).filter(|ids| !ids.is_empty()).map(|ids| head.slice(ids))
    }

    pub(super) fn new(head: Head, basis: Basis, on_host: Option<HostSketch>) -> Screen {
        Screen { head, basis, learner: Mutex::default(), on_host }
    }

    /// `None` for a head that is all padding.
    pub(super) fn on_host(cpu: &Cpu, head: &Head, bits: usize) -> Result<Option<Screen>> {
        let Some(head) = Screen::tokens_of(head) else { return Ok(None) };
        let basis = with_simd!(cpu.isa, s => Basis::new(s, &head, head.table(), bits));
        let sketch = HostSketch::new(cpu, &basis, &head)?;
        Ok(Some(Screen::new(head, basis, Some(sketch))))
    }

    fn learner(&self) -> MutexGuard<'_, Learner> {
        self.learner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bytes of the sketch that a scan reads, with these learnt directions.
    pub(super) fn sketch_bytes(&self, allowed: &Allowed, learnt: &[f32]) -> u64 {
        allowed.rows_of_words_in_use() as u64 * self.basis.shape.row_bytes(learnt.len() / self.basis.shape.width)
    }

    /// Notes states that took the full scan while the sketch rested.
    pub(super) fn observe_resting(&self, hidden: &[f32]) {
        hidden.chunks_exact(self.basis.shape.width).for_each(|state| self.learner().observe(state, 1.0));
    }

    /// Notes what a state cost.
    pub(super) fn settle(&self, state: &[f32], Cost { sketch_bytes, rows, violated, full_scan }: Cost) -> Counters {
        let bytes_read = sketch_bytes + bytes_of_rows(&self.head, rows);
        let mut learner = self.learner();
        learner.observe(state, rows as f64 / self.head.table().rows() as f64);
        learner.charge(bytes_read as f64 / full_scan.bytes.max(1) as f64);
        let fell_back = violated || rows >= full_scan.rows.max(1);
        let rows_rescored = if fell_back { 0 } else { rows as u64 };
        Counters { states: 1, bytes_read, rows_rescored, fallbacks: fell_back.into(), violations: violated.into() }
    }

    /// The same for a state that was sifted with these learnt directions, and the full scan that it may need.
    pub(super) fn settle_sifted(
        &self,
        sift: &Sift<'_>,
        learnt: &[f32],
        sifted: &Sifted,
        full_scan: FullScan,
    ) -> Counters {
        let rows = sifted.rescored + if sifted.found.is_none() { sift.allowed.count } else { 0 };
        let sketch_bytes = self.sketch_bytes(sift.allowed, learnt);
        self.settle(sift.state, Cost { sketch_bytes, rows, violated: sifted.violated, full_scan })
    }

    /// Screens a state on the CPU. `None` if it cannot be bounded.
    pub(super) fn sift(&self, cpu: &Cpu, sift: &Sift<'_>, full_scan: FullScan) -> Option<(Sifted, Counters)> {
        let sketch = self.on_host.as_ref()?;
        let learnt = sketch.learnt();
        let probe = with_simd!(cpu.isa, s => self.basis.probe(s, &learnt.directions, sift.state))?;
        let (head, mask) = (&self.head, sift.allowed.mask.as_deref());
        let sifted = cpu.sift(sift, |blocks, out| sketch.scan((cpu, head), (&learnt, &probe), (blocks, mask), out));
        let work = self.settle_sifted(sift, &learnt.directions, &sifted, full_scan);
        Some((sifted, work))
    }

    /// New directions, if it is time for them.
    pub(super) fn review(&self, cpu: &Cpu, current: &[f32]) -> Option<Vec<f32>> {
        with_simd!(cpu.isa, s => self.learner().review(s, &self.basis, current))
    }

    /// Teaches a sketch on the host those, and says whether it did.
    pub(super) fn adapt_on_host(&self, cpu: &Cpu) -> bool {
        let Some(sketch) = &self.on_host else { return false };
        let directions = self.review(cpu, &sketch.learnt().directions);
        directions.map(|directions| sketch.learn(cpu, &self.head, directions)).is_some()
    }
}
