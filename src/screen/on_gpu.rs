//! A sketch on a GPU. That rescores too if it has the head's rows, and otherwise the host does.

use std::sync::{Arc, Mutex};

use kernels::sketch::{BAND, Basis};

use super::build::Build;
use super::directions::{basis_of, sampled_rows};
use super::fill::{Filler, read_back};
use super::on_host::Learnt;
use super::read::Read;
use crate::cpu::{Cpu, Rescored, Rescorer};
use crate::error::Result;
use crate::gpu::calls::proof::Trial;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::selection::Picked;
use crate::gpu::runtime::Readbacks;
use crate::gpu::screen::learn::Learning;
use crate::gpu::screen::{GpuLearnt, GpuSketch, ScreenCall, trials};
use crate::gpu::serve::{Link, Proofs, Use, run_all};
use crate::progress::Reporter;
use crate::table::Head;

/// The GPU that is to have a part's sketch.
pub(crate) struct GpuScreening {
    pub link: Arc<Link>,
    pub proofs: Arc<Proofs>,
    /// The part's rows, if the GPU has them.
    pub rows: Option<GpuHead>,
}

pub(super) struct SketchOnGpu {
    /// It fills and proves the sketch.
    pub build: Build<()>,
    pub device: GpuScreening,
    pub sketch: Arc<GpuSketch>,
    pub reports: Mutex<Readbacks<Note>>,
}

/// What the host knew of a recorded call's states, kept until their report comes back.
pub(super) struct Note {
    /// `None` if the call skipped the sketch.
    pub read: Option<Read>,
    /// New directions whose lines are filled in the same encoder.
    pub learnt: Option<Arc<GpuLearnt>>,
}

impl SketchOnGpu {
    /// Adds to `load_trials` those that the load must run.
    pub async fn new(
        cpu: &Cpu,
        head: &Head,
        device: GpuScreening,
        bits: usize,
        reporter: &Reporter,
        load_trials: &mut Vec<Trial>,
    ) -> Result<(Self, Arc<Basis>)> {
        let (gpu, table, held) = (device.link.gpu.clone(), head.table(), device.rows.clone());
        let samples = match held.as_ref().filter(|_| !table.is_on_host()) {
            Some(only_copy) => read_back(&gpu, only_copy, sampled_rows(table)).await?,
            None => table.clone(),
        };
        let basis = Arc::new(basis_of(cpu.isa, head, &samples, bits));
        let sketch = Arc::new(GpuSketch::empty(&gpu, &basis, head).await?);
        let filler = Filler { gpu, head: head.clone(), held, basis: basis.clone(), sketch: sketch.clone() };
        let own_trials = || trials(&device.proofs.known, &filler.gpu, &sketch, &sketch.learnt(), filler.held.as_ref());

        let (own_filler, later_trials) = (filler.clone(), own_trials()?);
        let on_thread = Build::start(cpu, head, move |cpu, reporter| {
            pollster::block_on(own_filler.fill(cpu, reporter))?;
            pollster::block_on(run_all(&own_filler.gpu, later_trials))
        });
        if on_thread.is_none() {
            filler.fill(cpu, reporter).await?;
            load_trials.extend(own_trials()?);
        }
        let build = on_thread.unwrap_or(Build::Done(()));
        Ok((SketchOnGpu { build, device, sketch, reports: Mutex::default() }, basis))
    }

    pub fn is_ready(&self) -> bool {
        self.build.get().is_some() && self.device.link.fault().is_none()
    }

    /// `None` if the GPU has failed.
    pub async fn screen(&self, cpu: &Cpu, rescorer: &Rescorer<'_>, in_shaders: bool) -> Result<Option<Vec<Rescored>>> {
        let (link, learnt) = (&self.device.link, self.sketch.learnt());
        let Rescorer { hidden, allowed, requests, .. } = *rescorer;
        let call = ScreenCall { sketch: &self.sketch, learnt: &learnt, hidden, allowed };
        let Some(rows) = self.device.rows.as_ref().filter(|_| in_shaders) else {
            return link.kept(call.bounds(&link.gpu, |pairs| rescore_on_host(cpu, rescorer, pairs)).await)?.transpose();
        };
        let picked = link.kept(call.answer(&link.gpu, rows, requests).await)?;
        Ok(picked.map(|picked| picked.into_iter().map(as_rescored).collect()))
    }

    /// Fills in the lines for new directions, proves them and puts them to use. Says whether it did.
    pub async fn learn(&self, cpu: &Cpu, head: &Head, basis: &Basis, norms: &[f32], new: Vec<f32>) -> Result<bool> {
        let GpuScreening { link, proofs, rows } = &self.device;
        let (gpu, sketch) = (&*link.gpu, &*self.sketch);
        let on_host = rows.is_none().then(|| Learnt::new(cpu, head.table(), norms, new.clone(), true)).transpose()?;
        let outcome = async {
            let create = || {
                let learnt = GpuLearnt::empty(gpu, basis, &sketch.pieces, new);
                on_host.iter().for_each(|on_host| learnt.write(gpu, &sketch.pieces, &on_host.lines));
                learnt
            };
            let learnt = gpu.checked(create).await?;
            if let Some(head) = rows {
                if !proofs.allow(link, head, Use::Logits, learnt.count.min(head.slab_tokens())).await? {
                    return Ok(false);
                }
                Learning { sketch, head, learnt: &learnt }.run(gpu).await?;
            }
            run_all(gpu, trials(&proofs.known, gpu, sketch, &learnt, None)?).await?;
            sketch.adopt(Arc::new(learnt));
            Ok(true)
        };
        Ok(link.kept(outcome.await)?.unwrap_or(false))
    }
}

pub(super) fn as_rescored(Picked { found, screened }: Picked) -> Rescored {
    Rescored {
        found: (!screened.is_in_doubt).then_some(found),
        rows: screened.rescored,
        visits: 0,
        violated: screened.violated,
    }
}

/// `pairs` are the GPU's guess and bound for each state and row.
fn rescore_on_host(cpu: &Cpu, rescorer: &Rescorer<'_>, pairs: &[[u8; 8]]) -> Result<Vec<Rescored>> {
    cpu.rescore(rescorer, &|bands, states| {
        for ([guesses, bounds], pairs) in states.iter_mut().zip(pairs.chunks(rescorer.allowed.ids.len())) {
            let outputs = guesses.as_flattened_mut().iter_mut().zip(bounds.as_flattened_mut());
            for ((guess, bound), &pair) in outputs.zip(&pairs[bands.start * BAND..]) {
                [*guess, *bound] = bytemuck::must_cast(pair);
            }
        }
    })
}
