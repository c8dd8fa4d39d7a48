//! The public face: picks a device, loads tables on to it, and falls back to the CPU.

pub(crate) mod backend;
mod background;
mod building;
mod counters;
mod gather;
mod loading;
mod options;
mod parts;
mod sampling;
pub(crate) mod screen;
mod search;
mod search_on_host;
mod states;
mod together;
mod train;
mod vocabulary;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use backend::{Adapter, Links, OpenGpu};
pub use counters::Counters;
use loading::Loaded;
pub use options::{Options, Precision};
use parts::{EmbeddingPart, HeadPart, Parts};
pub use states::States;
use together::Waiters;
pub use train::{Optimizer, SparseGradient, TrainableTable};
pub use vocabulary::Vocabulary;

use crate::cpu::Cpu;
use crate::device::{Device, DeviceInfo, DeviceKind};
use crate::error::{ErrorKind, Result, ensure};
use crate::memory;
use crate::model::Model;
use crate::placement::{self, Offer, Placement, Race, Tables, Tier, Wishes};
use crate::process::{FORKED, may_use_gpus};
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
    /// For each device but the CPU.
    adapters: Vec<Option<Adapter>>,
}

impl Survey {
    async fn take(with_gpus: bool) -> Self {
        let adapters = if with_gpus && may_use_gpus() { backend::adapters().await } else { Vec::new() };
        let mut all: Vec<_> = adapters.into_iter().map(|(info, adapter)| (info, Some(adapter))).collect();
        all.insert(all.partition_point(|(info, _)| info.kind < DeviceKind::Cpu), (cpu_info(Isa::best()), None));
        let (devices, adapters) = all.into_iter().unzip();
        Survey { devices, adapters }
    }
}

/// Devices and threads to run on. Clones share them, and what it has loaded does not need it to stay alive.
#[derive(Clone)]
pub struct Engine {
    pub(crate) cpu: Arc<Cpu>,
    waiters: Arc<Waiters>,
    pub(crate) gpus: Vec<OpenGpu>,
    pub(crate) options: Options,
    /// Whether the app has taken its GPU, to record calls on.
    has_lent_gpu: Arc<AtomicBool>,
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
        ensure!(matches!(device, Device::Auto | Device::Cpu) || may_use_gpus(), Device, "{FORKED}");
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
        engine.open(&survey, Some(first)).await?;
        Ok(engine)
    }

    /// Opens the chosen adapter, and those to spill to.
    async fn open(&mut self, survey: &Survey, first: Option<usize>) -> Result<()> {
        let others = self.options.spill_to.iter().map(|device| Ok(placement::choose(&survey.devices, device)?.0));
        for chosen in first.map(Ok).into_iter().chain(others).collect::<Result<Vec<_>>>()? {
            let Some(adapter) = &survey.adapters[chosen] else { continue };
            match OpenGpu::open(adapter, &survey.devices[chosen], &self.options).await {
                Ok(gpu) => self.gpus.push(gpu),
                Err(error) if self.options.device != Device::Auto || error.kind() == ErrorKind::Input => {
                    return Err(error);
                }
                Err(error) => {
                    let setback = format!("a GPU is left out, as it does not work: {error}");
                    log::warn!("{setback}");
                    self.reasons = vec![setback.clone()];
                    self.setbacks.push(setback);
                }
            }
        }
        Ok(())
    }

    /// It looks for no adapter.
    pub(crate) fn on_cpu(options: Options) -> Result<Self> {
        options.check()?;
        Ok(Engine {
            cpu: Arc::new(Cpu::new(Isa::best(), options.threads.start()?)),
            waiters: Arc::default(),
            gpus: Vec::new(),
            options,
            has_lent_gpu: Arc::default(),
            reasons: Vec::new(),
            setbacks: Vec::new(),
        })
    }

    /// The same devices, under other options.
    pub(crate) fn with_options(&self, change: impl FnOnce(Options) -> Options) -> Engine {
        Engine { options: change(self.options.clone()), ..self.clone() }
    }

    /// The device that this engine prefers. With [`Device::Auto`], a model may still be faster on the CPU.
    pub fn device(&self) -> DeviceInfo {
        self.gpus.first().map_or_else(|| cpu_info(self.cpu.isa), |gpu| gpu.info().clone())
    }

    pub(crate) fn is_tuned(&self) -> bool {
        self.gpus.iter().any(OpenGpu::is_tuned)
    }

    fn offers(&self) -> Vec<Offer> {
        self.gpus.iter().map(|gpu| gpu.offer(self.options.gpu_budget)).collect()
    }

    fn wishes(&self) -> Wishes {
        let wishes = self.options.wishes();
        Wishes { chose_gpu: wishes.chose_gpu || self.has_lent_gpu.load(Ordering::Relaxed), ..wishes }
    }

    /// Where a model would go, without loading it. A load may still step down from this.
    ///
    /// With [`Device::Auto`] and a GPU, it races that against the CPU on some of the head's rows, unless it remembers
    /// the times.
    ///
    /// # Errors
    /// If a placement that was asked for cannot be had.
    pub fn plan(&self, model: &Model) -> Result<Placement> {
        self.plan_on(&self.offers(), model, backend::race(self, model))
    }

    fn plan_on(&self, offers: &[Offer], model: &Model, race: Option<Race>) -> Result<Placement> {
        let can_screen = self.gpus.first().zip(model.head().ok()).is_some_and(|(gpu, head)| gpu.can_screen(head));
        let plan_with = |bits: Option<u32>| {
            let tables =
                Tables::new(model.embedding().ok(), model.head().ok(), bits, self.options.screens_where_it_pays);
            placement::plan(&cpu_info(self.cpu.isa), offers, &tables, Wishes { can_screen, race, ..self.wishes() })
        };
        let [on_host, on_gpu] = [false, true].map(|on_gpu| self.options.sketch_bits_on(on_gpu));
        let mut plan = plan_with(on_host)?;
        let has_rows_on_gpu =
            |plan: &Placement| plan.head.iter().any(|part| matches!(part.tier, Tier::Shared | Tier::Device));
        if on_gpu != on_host && has_rows_on_gpu(&plan) {
            plan = plan_with(on_gpu)
                .ok()
                .filter(|larger| larger.sketch_bits.is_some() && has_rows_on_gpu(larger))
                .unwrap_or(plan);
        }
        Ok(Placement {
            reasons: [self.reasons.clone(), plan.reasons].concat(),
            setbacks: self.setbacks.clone(),
            ..plan
        })
    }

    /// Makes a model's tables ready to use. A GPU serves them only after its pipelines have given the right
    /// answers for a few of their rows.
    ///
    /// Where a driver refuses to share a table or runs out of memory, the load steps down, and
    /// [`Placement::setbacks`] says how. With [`Device::Auto`], it does not wait for a slow shader compiler: the CPU
    /// answers until that is done, and dropping the vocabulary waits for it.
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
        ensure!(self.gpus.is_empty() || may_use_gpus(), Device, "{FORKED}; make a new engine");
        self.options.reporter.report("loading", 0, model.size())?;
        let loading = match self.gpus.is_empty() {
            true => memory::caught(|| self.load_on_cpu(model))?.into(),
            false => memory::caught_async(backend::load(self, model)).await?,
        };
        self.options.reporter.report("loading", model.size(), model.size())?;
        let precision = if self.options.is_exact() { Precision::Exact } else { self.options.precision };
        Ok(Vocabulary { loading, precision, deduplicate: self.options.deduplicate })
    }

    fn no_parts(&self) -> Parts {
        Parts {
            cpu: self.cpu.clone(),
            waiters: self.waiters.clone(),
            embedding: Vec::new(),
            head: Vec::new(),
            links: Links::default(),
            counters: Default::default(),
            screens: self.options.screens(),
            reporter: self.options.reporter.clone(),
        }
    }

    fn load_on_cpu(&self, model: &Model) -> Result<Loaded> {
        let (mut parts, plan) = (self.no_parts(), self.plan_on(&[], model, None)?);
        parts.embedding.extend(model.embedding().cloned().map(EmbeddingPart::on_cpu));
        parts.head.extend(model.head().cloned().map(HeadPart::on_cpu));
        parts.repack_on_host(&self.options)?;
        parts.sketch_on_host(&self.options, plan.sketch_bits)?;
        Ok(Loaded { model: model.clone(), parts: Arc::new(parts), placement: Arc::new(plan) })
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("device", &self.device()).field("options", &self.options).finish()
    }
}
