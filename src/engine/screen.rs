//! One part's screening, wherever its sketch is: whether it pays, what its calls cost, and when it learns.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

use super::building::Building;
use super::parts::{bytes_of_rows, token_ids};
use super::search::Batch;
use super::{Counters, Options};
use crate::cpu::lesson::{Learnt, Lesson};
use crate::cpu::{Cpu, Sift, Sifted};
use crate::error::Result;
use crate::sample::plan::{Pause, Plan, Scope, SketchScope};
use crate::sample::{Allowed, Request};
use crate::screen::{Basis, Learner, Ledger};
use crate::simd::with_simd;
use crate::table::Head;

/// A head of up to this many weights has its sketch built by the load, which takes about 10 ms, and its scan is too
/// short to time well.
const SMALL_HEAD: usize = 1 << 23;

/// How a sketch is built and judged.
#[derive(Clone, Copy)]
pub(crate) struct Manner {
    pub builds_at_load: bool,
    /// By time, and not by bytes.
    pub is_timed: bool,
}

impl Manner {
    pub(super) fn new(options: &Options, head: &Head) -> Self {
        let is_small = options.always_screens || head.table().rows().saturating_mul(head.table().width()) <= SMALL_HEAD;
        Manner { builds_at_load: is_small, is_timed: options.screens_where_it_pays || !is_small }
    }
}

pub(crate) struct Screen {
    /// The part's rows that are no padding.
    pub head: Head,
    pub basis: Arc<Basis>,
    pub manner: Manner,
    /// Each row's, if the host rescores.
    pub norms: Vec<f32>,
    /// `None` where the part's GPU has the sketch.
    pub on_host: Option<Building>,
    learner: Mutex<Learner>,
    ledger: Mutex<Ledger>,
    /// New directions, while the host reads the head for them.
    lesson: Mutex<Option<Lesson>>,
}

/// What screening a batch took, beside the rows that each state had rescored.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// The rows that its full scan would read.
    pub allowed_rows: usize,
    /// The bytes of the sketch, and of any rows that were read for all its states or for those that fell back.
    pub bytes: u64,
    /// `None` for a recorded call.
    pub seconds: Option<f64>,
}

pub(super) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A sketch, as one call can use it.
#[derive(Clone, Copy)]
pub(super) struct Offered<'a> {
    pub screen: &'a Screen,
    pub scope: SketchScope,
    /// Enough of it is built.
    pub is_ready: bool,
    /// The call's time will be known.
    pub can_time: bool,
}

/// How a part's `ids` answer some requests, on a device that scans this many states at once and has that sketch.
pub(super) fn plan(
    head: &Head,
    ids: std::ops::Range<usize>,
    states_at_once: usize,
    offered: Option<Offered<'_>>,
    requests: &[Request<'_>],
) -> Plan {
    let sketch = offered.map(|offered| offered.scope);
    Scope { bytes: bytes_of_rows(head, ids.len()), ids, states_at_once, sketch }.plan(requests, || {
        let Offered { screen, is_ready, can_time, .. } = offered?;
        match is_ready {
            true => locked(&screen.ledger).pause(requests.len(), can_time && screen.manner.is_timed),
            false => Some(Pause::NotYet),
        }
    })
}

impl Screen {
    /// A head's rows that are no padding, if it has any.
    pub(super) fn tokens_of(head: &Head) -> Option<Head> {
        Some(token_ids(head)).filter(|ids| !ids.is_empty()).map(|ids| head.slice(ids))
    }

    pub(super) fn new(head: Head, basis: Arc<Basis>, manner: Manner, norms: Vec<f32>) -> Screen {
        let (learner, ledger, lesson) = Default::default();
        Screen { head, basis, manner, norms, on_host: None, learner, ledger, lesson }
    }

    /// `None` for a head that is all padding.
    pub(super) fn on_host(cpu: &Arc<Cpu>, options: &Options, head: &Head, bits: usize) -> Result<Option<Screen>> {
        let Some(head) = Screen::tokens_of(head) else { return Ok(None) };
        let (manner, norms) = (Manner::new(options, &head), cpu.norms(head.table()));
        let basis = Arc::new(with_simd!(cpu.isa, s => Basis::new(s, &head, head.table(), bits)));
        let on_host = Some(Building::start(cpu, &head, basis.clone(), manner.builds_at_load)?);
        Ok(Some(Screen { on_host, ..Screen::new(head, basis, manner, norms) }))
    }

    pub(super) fn sift<'a>(&'a self, Batch { hidden, requests }: Batch<'a>, allowed: &'a Allowed) -> Sift<'a> {
        Sift { head: &self.head, norms: &self.norms, allowed, hidden, requests }
    }

    /// The bytes of the sketch that a scan reads, with these learnt directions.
    pub(super) fn sketch_bytes(&self, allowed: &Allowed, learnt: &[f32]) -> u64 {
        allowed.rows_of_words_in_use() as u64 * self.basis.shape.row_bytes(learnt.len() / self.basis.shape.width)
    }

    /// Notes states that took the full scan, though the sketch could have served them.
    pub(super) fn observe_passed_over(&self, hidden: &[f32], pause: Pause) {
        let share = if pause == Pause::Rest { 1.0 } else { 0.0 };
        hidden.chunks_exact(self.basis.shape.width).for_each(|state| locked(&self.learner).observe(state, share));
    }

    /// Notes the time of a full scan of this many rows.
    pub(super) fn time_scan(&self, states: usize, rows: usize, seconds: f64) {
        if self.manner.is_timed {
            locked(&self.ledger).time_scan(states, rows, seconds);
        }
    }

    /// The time of a full scan of all rows, if that is known.
    pub(super) fn scan_seconds(&self, states: usize) -> Option<f64> {
        locked(&self.ledger).scan_seconds(states, self.head.table().rows())
    }

    /// Notes what some screened states cost.
    pub(super) fn settle(&self, hidden: &[f32], sifted: &[Sifted], cost: Cost) -> Counters {
        let mut work = Counters { states: sifted.len() as u64, bytes_read: cost.bytes, ..Counters::default() };
        for (state, Sifted { found, rescored, violated }) in hidden.chunks_exact(self.basis.shape.width).zip(sifted) {
            let fell_back = found.is_none() || *violated || *rescored >= cost.allowed_rows.max(1);
            let share = if fell_back { 1.0 } else { *rescored as f64 / self.head.table().rows() as f64 };
            locked(&self.learner).observe(state, share);
            work.bytes_read += bytes_of_rows(&self.head, *rescored);
            work.rows_rescored += if fell_back { 0 } else { *rescored as u64 };
            work.fallbacks += u64::from(fell_back);
            work.violations += u64::from(*violated);
        }
        let mut ledger = locked(&self.ledger);
        let by_bytes = work.bytes_read as f64 / bytes_of_rows(&self.head, cost.allowed_rows).max(1) as f64;
        let timed = cost.seconds.zip(ledger.scan_seconds(sifted.len(), cost.allowed_rows));
        let full_scans = timed.map_or(by_bytes, |(seconds, full_scan)| seconds / full_scan.max(f64::MIN_POSITIVE));
        // A sketch that served no state has lost, whatever a busy machine's clock says. It learns while it rests.
        ledger.charge(sifted.len(), if work.fallbacks == work.states { full_scans.max(by_bytes) } else { full_scans });
        work
    }

    /// New directions, if it is time for them.
    pub(super) fn review(&self, cpu: &Cpu, current: &[f32]) -> Option<Vec<f32>> {
        with_simd!(cpu.isa, s => locked(&self.learner).review(s, &self.basis, current))
    }

    /// Notes that the sketch has new directions, and gives the work of that.
    pub(super) fn has_learnt(&self) -> Counters {
        locked(&self.ledger).forgive();
        Counters { bytes_read: self.head.table().size(), ..Counters::default() }
    }

    /// Takes one step of learning on the host, if one is due. Unless `exact`, the directions are not quite orthogonal.
    pub(super) fn study(&self, cpu: &Cpu, current: &[f32], exact: bool) -> Study {
        let mut lesson = match self.lesson.try_lock() {
            Ok(lesson) => lesson,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            // Another call is at it.
            Err(TryLockError::WouldBlock) => return Study::Underway,
        };
        // It is taken out, so that a step which runs out of memory ends it.
        let Some(mut begun) = lesson.take() else {
            *lesson = self.review(cpu, current).map(|new| Lesson::new(cpu, self.head.table(), new, exact));
            return if lesson.is_some() { Study::Underway } else { Study::Idle };
        };
        if begun.advance(cpu, self.head.table(), &self.norms) {
            return Study::Done(begun.learnt);
        }
        *lesson = Some(begun);
        Study::Underway
    }
}

pub(super) enum Study {
    Idle,
    Underway,
    Done(Learnt),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Format;
    use crate::bench::random;
    use crate::simd::Baseline;

    #[test]
    fn a_sketch_that_serves_no_state_rests_though_the_full_scan_was_timed_on_a_busy_machine() {
        let head = Head::new(random::table(Format::F32, 64, 32, 1).unwrap());
        let basis = Arc::new(Basis::new(Baseline, &head, head.table(), 2));
        let cost = Cost { allowed_rows: 64, bytes: head.table().size() * 9 / 8, seconds: Some(1.0) };
        let screen = Screen::new(head, basis, Manner { builds_at_load: true, is_timed: true }, Vec::new());
        (0..2).for_each(|_| screen.time_scan(1, 64, 50.0));
        let rests = (0..20).map(|_| {
            screen.settle(&[1.0; 32], &[Sifted::default()], cost);
            locked(&screen.ledger).pause(1, true) == Some(Pause::Rest)
        });
        assert_eq!(rests.enumerate().find(|(_, rests)| *rests), Some((18, true)));
    }
}
