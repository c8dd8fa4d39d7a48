//! Screening one part of a head, wherever its sketch is.

use std::sync::{Arc, Mutex};

use kernels::sketch::{BAND, Basis, LEARNT_DIRECTIONS};

use super::build::Build;
use super::directions::basis_of;
use super::learner::Learner;
#[cfg(feature = "gpu")]
use super::on_gpu::{GpuScreening, SketchOnGpu};
use super::on_host::{HostSketch, Learnt};
use super::read::Read;
use crate::counters::Counters;
use crate::cpu::{self, Cpu, Norms, Rescored, Rescorer};
use crate::error::Result;
#[cfg(feature = "gpu")]
use crate::gpu::{calls::proof::Trial, screen::record::states_at_once};
use crate::progress::Reporter;
use crate::sample::plan::SketchScope;
use crate::sample::{Allowed, BackOff, Batch, Request};
use crate::table::Head;
use crate::threads::locked;

/// A rounded scan of more states than this is bound by its products, and a sketch has just as many.
const MOST_BESIDE_ROUNDED: usize = 4;

pub(crate) struct Screen {
    /// The part's rows that are no padding.
    head: Head,
    pub(super) basis: Arc<Basis>,
    pub(super) sketch: Sketch,
    /// Empty unless the host rescores.
    norms: Norms,
    /// What the back-off counts a rescored row as, in rows of the full scan.
    listed_row: usize,
    /// The largest batch that a sketch on the host serves.
    most_on_host: usize,
    pub(super) learner: Mutex<Learner>,
    back_off: Mutex<BackOff>,
}

pub(super) enum Sketch {
    Host(Build<HostSketch>),
    #[cfg(feature = "gpu")]
    Gpu(Box<SketchOnGpu>),
}

/// Whether the sketch serves a call.
pub(crate) enum Admission {
    /// One pass over its rows of these tokens serves all the requests.
    Screen(Allowed),
    /// It could, but has not paid of late. It should still see the states, to learn from them.
    BackedOff,
    /// It cannot serve such requests, or is not whole yet.
    Refused,
}

impl Screen {
    /// `head` has no padding. `reporter` hears of a sketch that the load builds.
    pub fn on_host(cpu: &Cpu, head: Head, norms: Norms, bits: usize, reporter: &Reporter) -> Result<Screen> {
        let basis = Arc::new(basis_of(cpu.isa, &head, head.table(), bits));
        let (own_head, own_basis) = (head.clone(), basis.clone());
        let build = match Build::start(cpu, &head, move |cpu, reporter| {
            HostSketch::new(cpu, &own_head, &own_basis, reporter)
        }) {
            Some(on_thread) => on_thread,
            None => Build::Done(HostSketch::new(cpu, &head, &basis, reporter)?),
        };
        Ok(Screen::new(cpu, head, basis, Sketch::Host(build), norms))
    }

    /// The same on a GPU. It adds to `trials` those that the load must run.
    #[cfg(feature = "gpu")]
    pub async fn on_gpu(
        cpu: &Cpu,
        head: Head,
        norms: Norms,
        device: GpuScreening,
        bits: usize,
        reporter: &Reporter,
        trials: &mut Vec<Trial>,
    ) -> Result<Screen> {
        let (sketch, basis) = SketchOnGpu::new(cpu, &head, device, bits, reporter, trials).await?;
        Ok(Screen::new(cpu, head, basis, Sketch::Gpu(Box::new(sketch)), norms))
    }

    fn new(cpu: &Cpu, head: Head, basis: Arc<Basis>, sketch: Sketch, norms: Norms) -> Screen {
        let (learner, back_off) = Default::default();
        let that_fit = cpu::states_at_once(head.table().rows());
        let most_on_host = if cpu.rounds(head.table()) { that_fit.min(MOST_BESIDE_ROUNDED) } else { that_fit };
        let listed_row = if norms.is_empty() { 1 } else { cpu.cost_of_listed_row(head.table()) };
        Screen { head, basis, sketch, norms, listed_row, most_on_host, learner, back_off }
    }

    pub fn is_on_gpu(&self) -> bool {
        !matches!(self.sketch, Sketch::Host(_))
    }

    /// Returns when the sketch is whole.
    pub fn finish(&self, reporter: &Reporter) -> Result<()> {
        match &self.sketch {
            Sketch::Host(build) => build.finish(reporter),
            #[cfg(feature = "gpu")]
            Sketch::Gpu(on_gpu) => on_gpu.build.finish(reporter),
        }
    }

    /// Frees a GPU's sketch now. Nothing may use it afterwards.
    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub fn destroy(&self) {
        if let Sketch::Gpu(on_gpu) = &self.sketch {
            on_gpu.sketch.destroy();
        }
    }

    #[cfg(all(test, feature = "gpu"))]
    pub fn gpu_sketch(&self) -> &crate::gpu::screen::GpuSketch {
        let Sketch::Gpu(on_gpu) = &self.sketch else { panic!("the sketch is on the host") };
        &on_gpu.sketch
    }

    fn rescorer<'a>(&'a self, Batch { hidden, requests }: Batch<'a>, allowed: &'a Allowed) -> Rescorer<'a> {
        Rescorer { head: &self.head, allowed, hidden, requests }
    }

    /// `in_shaders` is the most states that the sketch's GPU can pick for at once, if it can.
    pub fn admit(&self, requests: &[Request<'_>], in_shaders: Option<usize>) -> Admission {
        let states = match &self.sketch {
            Sketch::Host(build) => build.get().map(|_| self.most_on_host),
            #[cfg(feature = "gpu")]
            Sketch::Gpu(on_gpu) => {
                let can_rescore = in_shaders.is_some() || self.head.table().is_on_host();
                let bounded =
                    states_at_once(on_gpu.device.link.gpu.profile(), self.head.table().rows(), self.basis.shape.width);
                (can_rescore && on_gpu.is_ready()).then_some(bounded.min(in_shaders.unwrap_or(bounded)))
            }
        };
        let scope = states.map(|states| SketchScope {
            ids: self.head.ids(),
            table_bytes: self.head.table().size(),
            row_bytes: self.basis.shape.row_bytes(LEARNT_DIRECTIONS),
            states,
            rescores_in_shaders: in_shaders.is_some(),
        });
        match scope.and_then(|scope| scope.serves(requests)) {
            None => Admission::Refused,
            Some(_) if locked(&self.back_off).skips() => Admission::BackedOff,
            Some(allowed) => Admission::Screen(allowed),
        }
    }

    /// Screens states that were [admitted](Screen::admit), and gives what came of each with the work of that. `None` if the
    /// sketch's GPU has failed.
    #[cfg_attr(not(feature = "gpu"), expect(unused_variables))]
    pub async fn answer(
        &self,
        cpu: &Cpu,
        batch: Batch<'_>,
        allowed: &Allowed,
        in_shaders: bool,
    ) -> Result<Option<(Vec<Rescored>, Counters)>> {
        let (rescorer, mut read) = (self.rescorer(batch, allowed), self.read(allowed));
        let answers = match &self.sketch {
            Sketch::Host(build) => match build.get().and_then(|sketch| sketch.bounder(cpu, &self.basis, &rescorer)) {
                Some(bound) => Some(cpu.rescore(&rescorer, &bound)?),
                None => {
                    read.sketch_bytes = 0;
                    Some(vec![Rescored::default(); batch.requests.len()])
                }
            },
            #[cfg(feature = "gpu")]
            Sketch::Gpu(on_gpu) => on_gpu.screen(cpu, &rescorer, in_shaders).await?,
        };
        Ok(answers.map(|answers| {
            let work = self.count(batch.hidden, &answers, read);
            (answers, work)
        }))
    }

    /// A guess and a bound for each of a state's logits. `None` unless the sketch is on the host and whole, and the state can
    /// be bounded.
    pub fn bounds(&self, cpu: &Cpu, state: &[f32]) -> Option<[Vec<f32>; 2]> {
        let sketch = match &self.sketch {
            Sketch::Host(build) => build.get()?,
            #[cfg(feature = "gpu")]
            Sketch::Gpu(_) => return None,
        };
        let (allowed, rows) = (Allowed::all(self.head.ids()), self.head.table().rows());
        let rescorer = self.rescorer(Batch { hidden: state, requests: &[] }, &allowed);
        let [mut guesses, mut bounds] = [(); 2].map(|()| vec![[0.0; BAND]; rows.div_ceil(BAND)]);
        sketch.bounder(cpu, &self.basis, &rescorer)?(0..guesses.len(), &mut [[&mut guesses, &mut bounds]]);
        Some([guesses, bounds].map(|values| values.as_flattened()[..rows].to_vec()))
    }

    pub(super) fn learnt_directions(&self) -> Arc<[f32]> {
        match &self.sketch {
            Sketch::Host(build) => build.get().map_or(Arc::default(), |sketch| sketch.learnt().directions.clone()),
            #[cfg(feature = "gpu")]
            Sketch::Gpu(on_gpu) => on_gpu.sketch.learnt().directions.clone(),
        }
    }

    pub(super) fn read(&self, allowed: &Allowed) -> Read {
        let row_bytes = self.basis.shape.row_bytes(self.learnt_directions().len() / self.basis.shape.width);
        Read { sketch_bytes: allowed.rows_of_words_in_use() as u64 * row_bytes, allowed_rows: allowed.count }
    }

    /// Notes what some screened states cost, and gives that. The full scan of those with no answer is not in it.
    pub(super) fn count(&self, hidden: &[f32], answers: &[Rescored], read: Read) -> Counters {
        let mut work = Counters { states: answers.len() as u64, ..Counters::of_bytes(read.sketch_bytes) };
        for (state, Rescored { found, rows, violated, .. }) in hidden.chunks_exact(self.basis.shape.width).zip(answers)
        {
            let fell_back = found.is_none() || *violated || *rows >= read.allowed_rows.max(1);
            let share = if fell_back { 1.0 } else { *rows as f64 / self.head.table().rows() as f64 };
            locked(&self.learner).observe(state, share);
            work.bytes_read += self.head.bytes_of_rows(*rows);
            work.rows_rescored += if fell_back { 0 } else { *rows as u64 };
            work.fallbacks += u64::from(fell_back);
            work.violations += u64::from(*violated);
        }
        let exact_rows: usize = answers.iter().map(|answer| answer.rows).sum();
        let surcharge = self.head.bytes_of_rows((self.listed_row - 1) * exact_rows);
        let full_scans =
            (work.bytes_read + surcharge) as f64 / self.head.bytes_of_rows(read.allowed_rows).max(1) as f64;
        let needs_scan = answers.iter().any(|answer| answer.found.is_none());
        locked(&self.back_off).charge(full_scans + f64::from(needs_scan));
        work
    }

    /// Notes states that took the full scan during a back-off.
    pub fn observe_skipped(&self, hidden: &[f32]) {
        hidden.chunks_exact(self.basis.shape.width).for_each(|state| locked(&self.learner).observe(state, 1.0));
    }

    /// Learns new directions if that is due, and gives the work of it.
    pub async fn learn(&self, cpu: &Cpu) -> Result<Counters> {
        let new = locked(&self.learner).review(cpu.isa, &self.basis, &self.learnt_directions());
        let Some(new) = new else { return Ok(Counters::default()) };
        let has_learnt = match &self.sketch {
            Sketch::Host(build) => {
                let learnt = Learnt::new(cpu, self.head.table(), &self.norms, new, false)?;
                build.get().map(|sketch| sketch.adopt(learnt)).is_some()
            }
            #[cfg(feature = "gpu")]
            Sketch::Gpu(on_gpu) => on_gpu.learn(cpu, &self.head, &self.basis, &self.norms, new).await?,
        };
        Ok(if has_learnt { self.has_learnt() } else { Counters::default() })
    }

    /// Notes that the sketch has new directions, and gives the work of that.
    pub(super) fn has_learnt(&self) -> Counters {
        locked(&self.back_off).reset();
        Counters::of_bytes(self.head.table().size())
    }
}
