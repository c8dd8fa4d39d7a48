//! The public face: picks a device, loads tables on to it, and falls back to the CPU.

mod counters;
mod gather;
#[cfg(feature = "gpu")]
pub mod interop;
mod link;
#[cfg(feature = "gpu")]
mod load;
mod options;
mod parts;
mod sampling;
pub(crate) mod screen;
mod search;
mod together;
mod train;
mod vocabulary;

use std::sync::Arc;

pub use counters::Counters;
pub use options::{Options, Precision};
use parts::{EmbeddingPart, HeadPart, Parts};
use together::Waiters;
pub use train::{Optimizer, SparseGradient, TrainableTable};
pub use vocabulary::Vocabulary;
#[cfg(all(feature = "web", target_family = "wasm"))]
pub(crate) use vocabulary::check_hidden;

use crate::cpu::{Cpu, Threads};
use crate::device::{Device, DeviceInfo, DeviceKind};
use crate::error::{Result, ensure};
#[cfg(feature = "gpu")]
use crate::gpu::{Gpu, tuning::Kernel, winners};
use crate::model::Model;
use crate::placement::{self, Offer, Placement, Tables, Tier};
use crate::simd::Isa;

/// The devices that bookend can run on, in order of preference. The CPU is always among them.
#[cfg(not(target_family = "wasm"))]
pub fn devices() -> Vec<DeviceInfo> {
    pollster::block_on(devices_async())
}

/// The devices that bookend can run on, where a caller cannot block.
pub async fn devices_async() -> Vec<DeviceInfo> {
    Survey::take(true).await.devices
}

fn cpu_info(isa: Isa) -> DeviceInfo {
    let (name, backend) = ("cpu".into(), isa.name().into());
    DeviceInfo {
        name,
        kind: DeviceKind::Cpu,
        backend,
        driver: String::new(),
        max_binding: None,
        subgroups: false,
        memory: None,
        shares_memory: false,
    }
}

struct Survey {
    devices: Vec<DeviceInfo>,
    /// For each device.
    #[cfg(feature = "gpu")]
    adapters: Vec<Option<wgpu::Adapter>>,
}

impl Survey {
    #[cfg(feature = "gpu")]
    async fn take(with_gpus: bool) -> Self {
        let adapters = if with_gpus { crate::gpu::adapters().await } else { Vec::new() };
        let mut all: Vec<_> = adapters.into_iter().map(|(info, adapter)| (info, Some(adapter))).collect();
        all.insert(all.partition_point(|(info, _)| info.kind < DeviceKind::Cpu), (cpu_info(Isa::best()), None));
        let (devices, adapters) = all.into_iter().unzip();
        Survey { devices, adapters }
    }

    #[cfg(not(feature = "gpu"))]
    async fn take(_with_gpus: bool) -> Self {
        Survey { devices: vec![cpu_info(Isa::best())] }
    }
}

/// Devices and threads to run on. Clones share them, and what it has loaded does not need it to stay alive.
#[derive(Clone)]
pub struct Engine {
    pub(crate) cpu: Arc<Cpu>,
    waiters: Arc<Waiters>,
    #[cfg(feature = "gpu")]
    pub(crate) gpus: Vec<Arc<Gpu>>,
    pub(crate) options: Options,
    reasons: Vec<String>,
    setbacks: Vec<String>,
}

impl Engine {
    /// Picks a device and opens it.
    ///
    /// # Errors
    /// If an option is out of range, or a device that was asked for is missing or will not open. With
    /// [`Device::Auto`], the CPU takes over instead.
    #[cfg(not(target_family = "wasm"))]
    pub fn new(options: Options) -> Result<Self> {
        pollster::block_on(Engine::new_async(options))
    }

    /// Picks a device and opens it, where a caller cannot block.
    ///
    /// # Errors
    /// As for `Engine::new`.
    pub async fn new_async(options: Options) -> Result<Self> {
        let mut engine = Engine::on_cpu(options)?;
        let Options { device, spill_to, embedding, head, .. } = &engine.options;
        let needs_no_gpu = *device == Device::Auto && [*embedding, *head] == [Some(Tier::Host); 2];
        let device = if needs_no_gpu { &Device::Cpu } else { device };
        let survey = Survey::take(*device != Device::Cpu).await;
        let (first, reason) = placement::choose(&survey.devices, device)?;
        engine.reasons.extend((!needs_no_gpu).then_some(reason));
        if survey.devices[first].kind == DeviceKind::Cpu {
            ensure!(
                spill_to.is_empty() || engine.options.device == Device::Auto,
                Input,
                "a device to spill to needs a GPU before it, but the device is the CPU"
            );
            return Ok(engine);
        }
        #[cfg(feature = "gpu")]
        engine.open(&survey, Some(first)).await?;
        Ok(engine)
    }

    /// Opens the chosen adapter, and those to spill to.
    #[cfg(feature = "gpu")]
    async fn open(&mut self, survey: &Survey, first: Option<usize>) -> Result<()> {
        let others = self.options.spill_to.iter().map(|device| Ok(placement::choose(&survey.devices, device)?.0));
        let chosen = first.map(Ok).into_iter().chain(others).collect::<Result<Vec<_>>>()?;
        for (info, adapter) in
            chosen.into_iter().filter_map(|at| Some((&survey.devices[at], survey.adapters[at].as_ref()?)))
        {
            let winners = self.winners(info);
            let won =
                winners.iter().flat_map(|winner| &winner.kernels).any(|kernel| matches!(kernel, Kernel::Matrices(_)));
            match Gpu::open(adapter, self.options.max_binding, won || self.options.tunes).await {
                Ok(mut gpu) => {
                    gpu.winners = winners;
                    self.gpus.push(Arc::new(gpu));
                }
                Err(error) if self.options.device != Device::Auto || error.kind() == crate::ErrorKind::Input => {
                    return Err(error);
                }
                Err(error) => {
                    let setback = format!("a GPU is left out, as it would not open: {error}");
                    log::warn!("{setback}");
                    self.reasons = vec![setback.clone()];
                    self.setbacks.push(setback);
                }
            }
        }
        Ok(())
    }

    #[cfg(feature = "gpu")]
    fn winners(&self, adapter: &DeviceInfo) -> Vec<winners::Winner> {
        if self.options.untuned { Vec::new() } else { winners::load(adapter) }
    }

    /// An engine on a device that is open already.
    #[cfg(feature = "gpu")]
    pub(crate) fn on_gpu(mut gpu: Gpu, options: Options) -> Result<Self> {
        let mut engine = Engine::on_cpu(options.device(Device::Gpu))?;
        gpu.winners = engine.winners(&gpu.info);
        engine.gpus.push(Arc::new(gpu));
        engine.options.records = true;
        Ok(engine)
    }

    fn on_cpu(options: Options) -> Result<Self> {
        options.check()?;
        let threads =
            options.pool.clone().map_or_else(|| Threads::new(options.threads), |pool| Ok(Threads::App(pool)))?;
        Ok(Engine {
            cpu: Arc::new(Cpu::new(Isa::best(), threads)),
            waiters: Arc::default(),
            #[cfg(feature = "gpu")]
            gpus: Vec::new(),
            options,
            reasons: Vec::new(),
            setbacks: Vec::new(),
        })
    }

    /// The device that this engine prefers.
    pub fn device(&self) -> DeviceInfo {
        self.offers().into_iter().next().map_or_else(|| cpu_info(self.cpu.isa), |offer| offer.info)
    }

    pub(crate) fn is_tuned(&self) -> bool {
        #[cfg(feature = "gpu")]
        return self.gpus.iter().any(|gpu| !gpu.winners.is_empty());
        #[cfg(not(feature = "gpu"))]
        false
    }

    fn offers(&self) -> Vec<Offer> {
        #[cfg(feature = "gpu")]
        return self.gpus.iter().map(|gpu| Offer { info: gpu.info.clone(), budget: self.options.gpu_budget }).collect();
        #[cfg(not(feature = "gpu"))]
        Vec::new()
    }

    /// Where a model would go, without loading it. A load may still step down from this.
    ///
    /// # Errors
    /// If a placement that was asked for cannot be had.
    pub fn plan(&self, model: &Model) -> Result<Placement> {
        self.plan_on(&self.offers(), model)
    }

    fn plan_on(&self, offers: &[Offer], model: &Model) -> Result<Placement> {
        let tables = Tables::new(model.embedding().ok(), model.head().ok(), self.options.screening());
        let wishes = self.options.wishes();
        #[cfg(feature = "gpu")]
        let wishes = {
            let fits = |(gpu, head): (&Arc<Gpu>, _)| crate::gpu::screen::GpuSketch::check_fits(gpu, head).is_ok();
            placement::Wishes { can_screen: self.gpus.first().zip(model.head().ok()).is_some_and(fits), ..wishes }
        };
        let plan = placement::plan(&cpu_info(self.cpu.isa), offers, &tables, wishes)?;
        Ok(Placement {
            reasons: [self.reasons.clone(), plan.reasons].concat(),
            setbacks: self.setbacks.clone(),
            ..plan
        })
    }

    /// Makes a model's tables ready to use. Only rows that go to a GPU's own memory, or into a sketch, are read.
    ///
    /// Where a driver refuses to share a table or runs out of memory, the load steps down, and
    /// [`Placement::setbacks`] says how.
    ///
    /// # Errors
    /// If a placement that was asked for cannot be had, or a GPU that was asked for fails in any other way. With
    /// [`Device::Auto`], the CPU takes over then.
    #[cfg(not(target_family = "wasm"))]
    pub fn load(&self, model: &Model) -> Result<Vocabulary> {
        pollster::block_on(self.load_async(model))
    }

    /// Makes a model's tables ready to use, where a caller cannot block.
    ///
    /// # Errors
    /// As for `Engine::load`.
    pub async fn load_async(&self, model: &Model) -> Result<Vocabulary> {
        let (parts, placement) = self.parts(model).await?;
        Ok(Vocabulary {
            model: model.clone(),
            parts: Arc::new(parts),
            precision: if self.options.is_exact() { Precision::Exact } else { self.options.precision },
            deduplicate: self.options.deduplicate,
            placement: Arc::new(placement),
        })
    }

    fn no_parts(&self) -> Parts {
        Parts {
            cpu: self.cpu.clone(),
            waiters: self.waiters.clone(),
            embedding: Vec::new(),
            head: Vec::new(),
            links: Vec::new(),
            counters: Default::default(),
            screens: self.options.screening().is_some(),
            #[cfg(feature = "gpu")]
            row_cache: None,
        }
    }

    async fn parts(&self, model: &Model) -> Result<(Parts, Placement)> {
        #[cfg(feature = "gpu")]
        if !self.gpus.is_empty() {
            return self.load_on_gpus(model).await;
        }
        let (mut parts, plan) = (self.no_parts(), self.plan(model)?);
        parts.embedding.extend(model.embedding().cloned().map(EmbeddingPart::on_cpu));
        parts.head.extend(model.head().cloned().map(HeadPart::on_cpu));
        parts.sketch_on_host(plan.sketch_bits)?;
        Ok((parts, plan))
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("device", &self.device()).field("options", &self.options).finish()
    }
}
