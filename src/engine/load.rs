//! Planning and loading a model.

#[cfg(all(feature = "gpu", not(target_family = "wasm")))]
use super::automatic::{load as load_on_gpus, race};
use super::loading::Loading;
use super::on_cpu;
use super::options::Precision;
use super::setup::Engine;
use super::vocabulary::Vocabulary;
use crate::error::{Result, ensure};
use crate::model::Model;
use crate::placement::Placement;
use crate::process::{FORKED, may_use_gpus};

impl Engine {
    /// Where a model would go, without loading it. A load may still step down from this.
    ///
    /// With [`Device::Auto`](crate::Device::Auto) and a GPU, it races that against the CPU on some of the head's rows, unless it remembers
    /// the times.
    ///
    /// # Errors
    /// If a placement that was asked for cannot be had.
    pub fn plan(&self, model: &Model) -> Result<Placement> {
        model.check_unchanged()?;
        self.plan_on(&self.offers(), model, race(self, model))
    }

    /// Makes a model's tables ready to use. A GPU serves them only after its pipelines have given the right
    /// answers for a few of their rows.
    ///
    /// Where a driver refuses to share a table or runs out of memory, the load steps down, and
    /// [`Placement::setbacks`] says how. With [`Device::Auto`](crate::Device::Auto), it does not wait for a slow shader compiler: the CPU
    /// answers until that is done, and dropping the vocabulary waits for it.
    ///
    /// # Errors
    /// If a placement that was asked for cannot be had, or a GPU that was asked for fails in any other way. With
    /// [`Device::Auto`](crate::Device::Auto), the CPU takes over then.
    #[cfg(not(target_family = "wasm"))]
    pub fn load(&self, model: &Model) -> Result<Vocabulary> {
        pollster::block_on(self.load_async(model))
    }

    /// Makes a model's tables ready to use, where a caller cannot block.
    ///
    /// # Errors
    /// As for `Engine::load`.
    pub async fn load_async(&self, model: &Model) -> Result<Vocabulary> {
        ensure!(self.gpus.is_empty() || may_use_gpus(), Device, "{FORKED}; make a new engine");
        model.check_unchanged()?;
        self.options.reporter.report("loading", 0, model.size())?;
        let loading: Loading = match self.gpus.is_empty() {
            true => on_cpu::load(self, model)?.into(),
            false => load_on_gpus(self, model).await?,
        };
        self.options.reporter.report("loading", model.size(), model.size())?;
        let precision = if self.options.is_exact() { Precision::Exact } else { self.options.precision };
        Ok(Vocabulary { loading, precision, deduplicate: self.options.deduplicate })
    }
}

/// A browser has no thread to compile on.
#[cfg(all(feature = "gpu", target_family = "wasm"))]
async fn load_on_gpus(engine: &Engine, model: &Model) -> Result<Loading> {
    super::on_gpus::load(engine, model, None).await.map(Loading::from)
}

#[cfg(not(feature = "gpu"))]
async fn load_on_gpus(_: &Engine, _: &Model) -> Result<Loading> {
    unreachable!("this build has no GPUs")
}

#[cfg(any(not(feature = "gpu"), target_family = "wasm"))]
fn race(_: &Engine, _: &Model) -> Option<crate::placement::Race> {
    None
}
