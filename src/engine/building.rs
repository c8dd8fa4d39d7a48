//! Building a sketch on the host with no token waiting for it: on a thread of its own between calls, and in the time that
//! each call has to spare.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use web_time::Instant;

use super::background::Errand;
use super::screen::locked;
use crate::cpu::Cpu;
use crate::cpu::sketch::HostSketch;
use crate::error::Result;
use crate::process::Process;
use crate::progress::Reporter;
use crate::screen::Basis;
use crate::table::Head;

/// A call builds until it has taken as long as this many full scans.
const MOST_SCANS: f64 = 1.35;
/// Until it is measured, a whole sketch is taken to cost this many.
const WHOLE_SCANS: f64 = 60.0;
/// The weights that each thread encodes between two looks at whether a call is waiting: about 0.2 ms.
const STEP_WEIGHTS: usize = 1 << 17;
/// The steps in which a sketch is finished.
const REPORTS: usize = 32;

pub(crate) struct Building {
    /// First, so that it has stopped before the rest is dropped.
    _errand: Option<Errand<()>>,
    pub sketch: Arc<HostSketch>,
    rows: usize,
    row_bytes: u64,
    process: Process,
    /// The calls in progress, which the errand gives way to.
    calls: Arc<AtomicUsize>,
    seconds_a_row: Mutex<Option<f64>>,
}

/// A call in progress.
pub(super) struct Call<'a>(&'a AtomicUsize);

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Building {
    pub(super) fn start(cpu: &Arc<Cpu>, head: &Head, basis: Arc<Basis>, at_once: bool) -> Result<Self> {
        let (sketch, calls) = (Arc::new(HostSketch::empty(head, basis)?), Arc::new(AtomicUsize::new(0)));
        let (rows, step) = (head.table().rows(), cpu.threads.count() * STEP_WEIGHTS.div_ceil(head.table().width()));
        if at_once {
            sketch.build(cpu, rows);
        }
        let errand = (!at_once).then(|| {
            let (own_cpu, sketch, calls) = (cpu.clone(), sketch.clone(), calls.clone());
            Errand::start(&cpu.threads, move |is_wanted| {
                while is_wanted() && !sketch.is_built() {
                    match calls.load(Ordering::Relaxed) {
                        0 => sketch.build(&own_cpu, step),
                        _ => std::thread::sleep(super::background::TICK),
                    }
                }
            })
        });
        Ok(Building {
            _errand: errand.flatten(),
            sketch,
            rows,
            row_bytes: head.table().layout().row_bytes() as u64,
            process: Process::current(),
            calls,
            seconds_a_row: Mutex::default(),
        })
    }

    pub(super) fn call(&self) -> Call<'_> {
        self.calls.fetch_add(1, Ordering::Relaxed);
        Call(&self.calls)
    }

    /// With less than a quarter of its rows, a sketch saves no more than its own work costs.
    pub(super) fn is_ready(&self) -> bool {
        4 * self.sketch.built_rows() >= self.rows
    }

    /// Spends what is left of the time of a call that began at `start`, and whose full scan takes `scan_seconds`.
    pub(super) fn go_on(&self, cpu: &Cpu, start: Instant, scan_seconds: f64) {
        let spare = MOST_SCANS * scan_seconds - start.elapsed().as_secs_f64();
        if self.sketch.is_built() || spare <= 0.0 {
            return;
        }
        let each = locked(&self.seconds_a_row).unwrap_or(WHOLE_SCANS * scan_seconds / self.rows as f64);
        let (begun, before) = (Instant::now(), self.sketch.built_rows());
        self.sketch.build(cpu, ((spare / each) as usize).clamp(1, self.rows));
        let measured = begun.elapsed().as_secs_f64() / (self.sketch.built_rows() - before).max(1) as f64;
        // A browser's clock is coarse.
        *locked(&self.seconds_a_row) = Some(measured.clamp(each / 2.0, each * 2.0));
    }

    pub(super) fn finish(&self, cpu: &Cpu, reporter: &Reporter) -> Result<()> {
        let _call = self.call();
        let bytes_of = |rows: usize| rows as u64 * self.row_bytes;
        while self.is_usable() && !self.sketch.is_built() {
            self.sketch.build(cpu, self.rows.div_ceil(REPORTS));
            reporter.report("building the sketch", bytes_of(self.sketch.built_rows()), bytes_of(self.rows))?;
        }
        Ok(())
    }

    /// A child that was forked in the middle of the building may find its lock held for ever.
    pub(super) fn is_usable(&self) -> bool {
        self.sketch.is_free() || self.process.is_current()
    }
}
