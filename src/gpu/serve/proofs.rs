//! Which of a head's pipelines have given their known answers. A load proves those that it expects, and a call any
//! other before it first uses it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::link::{Link, Role};
use crate::error::Result;
use crate::gpu::calls::proof::{KnownLogits, Trial};
use crate::gpu::ops::kernel::{Kernel, LARGEST_CLASS};
use crate::gpu::ops::project::GpuHead;
use crate::gpu::runtime::Gpu;
use crate::sample::Allowed;
use crate::threads::{Background, locked};

/// How long a caller waits for shaders to compile. Most drivers need a fraction of this, and FXC half a minute.
pub(crate) const PATIENCE: Duration = Duration::from_millis(500);

/// What a call does with a kernel. Each is a pipeline of its own.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Logits,
    Scan,
    MaskedScan,
}

impl Use {
    pub fn of_scan(allowed: &Allowed) -> Self {
        if allowed.mask.is_some() { Use::MaskedScan } else { Use::Scan }
    }
}

#[derive(Clone)]
enum Proof {
    Done,
    /// The CPU answers meanwhile.
    Running(Arc<Background<Result<()>>>),
    /// A browser has begun it for a recorded call, with no wait.
    Unawaited,
}

pub(crate) struct Proofs {
    pub known: KnownLogits,
    begun: Mutex<Vec<(Use, Kernel, Proof)>>,
}

/// After a failure, all their pipelines are compiled afresh when they are next needed.
pub(crate) async fn run_all(gpu: &Gpu, trials: Vec<Trial>) -> Result<()> {
    let programs: Vec<_> = trials.iter().flat_map(|trial| trial.recording.programs()).cloned().collect();
    for trial in trials {
        trial.run(gpu).await.inspect_err(|_| gpu.forget(&programs))?;
    }
    Ok(())
}

impl Proofs {
    pub fn new(known: KnownLogits) -> Self {
        Proofs { known, begun: Mutex::default() }
    }

    fn find(&self, usage: Use, kernel: Kernel) -> Option<Proof> {
        let begun = locked(&self.begun);
        begun.iter().rfind(|each| (each.0, each.1) == (usage, kernel)).map(|(.., proof)| proof.clone())
    }

    fn trials(&self, head: &GpuHead, usage: Use, batch: usize) -> Result<Vec<Trial>> {
        let batch = batch.min(LARGEST_CLASS);
        match usage {
            Use::Logits => Ok(vec![self.known.logits_trial(head, batch)]),
            Use::Scan | Use::MaskedScan => self.known.scan_trials(head, batch, usage == Use::MaskedScan),
        }
    }

    /// The trials for calls of this batch. They count as passed, so a load must fail unless they are.
    pub fn trials_for_load(&self, head: &GpuHead, usage: Use, batch: usize) -> Result<Vec<Trial>> {
        let batch = batch.min(head.slab_tokens());
        let kernel = head.kernels.at(batch);
        if self.find(usage, kernel).is_some() {
            return Ok(Vec::new());
        }
        let trials = self.trials(head, usage, batch)?;
        locked(&self.begun).extend((!trials.is_empty()).then_some((usage, kernel, Proof::Done)));
        Ok(trials)
    }

    /// For a recorded call, which no CPU can stand in for.
    pub fn require(&self, link: &Arc<Link>, head: &GpuHead, usage: Use, batch: usize) -> Result<()> {
        let kernel = head.kernels.at(batch);
        if matches!(self.find(usage, kernel), Some(Proof::Done | Proof::Unawaited)) {
            return Ok(());
        }
        let (gpu, trials) = (link.gpu.clone(), self.trials(head, usage, batch)?);
        link.prove(async move { run_all(&gpu, trials).await })?;
        locked(&self.begun).push((
            usage,
            kernel,
            if cfg!(target_family = "wasm") { Proof::Unawaited } else { Proof::Done },
        ));
        Ok(())
    }

    /// Whether the GPU may serve a slab of this many states now.
    pub async fn allow(&self, link: &Link, head: &GpuHead, usage: Use, batch: usize) -> Result<bool> {
        let kernel = head.kernels.at(batch);
        match self.find(usage, kernel) {
            Some(Proof::Done) => return Ok(true),
            Some(Proof::Running(proof)) => return has_passed(proof.outcome()),
            Some(Proof::Unawaited) | None => {}
        }
        if link.role == Role::Fastest {
            let (gpu, trials) = (link.gpu.clone(), self.trials(head, usage, batch)?);
            let work = move || pollster::block_on(run_all(&gpu, trials));
            if let Some(proof) = Background::start(work).map(Arc::new) {
                locked(&self.begun).push((usage, kernel, Proof::Running(proof.clone())));
                return has_passed(proof.wait_unless(|| link.gpu.is_compiling(), PATIENCE));
            }
        }
        run_all(&link.gpu, self.trials(head, usage, batch)?).await?;
        locked(&self.begun).push((usage, kernel, Proof::Done));
        Ok(true)
    }
}

fn has_passed(outcome: Option<&Result<()>>) -> Result<bool> {
    outcome.cloned().transpose().map(|passed| passed.is_some())
}
