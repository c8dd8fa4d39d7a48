//! The public face: picks a device, loads tables on to it, and falls back to the CPU.

#[cfg(feature = "gpu")]
pub mod interop;
#[cfg(feature = "gpu")]
pub(crate) mod on_gpu;
mod options;
mod vocabulary;

use std::sync::Arc;

pub use options::{Options, Precision};
pub use vocabulary::Vocabulary;

use crate::cpu::{Cpu, Threads};
use crate::device::{Device, DeviceInfo, DeviceKind};
use crate::error::Result;
#[cfg(feature = "gpu")]
use crate::gpu::Gpu;
use crate::model::Model;
use crate::placement::{self, Placement};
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
    DeviceInfo { name, kind: DeviceKind::Cpu, backend, driver: String::new(), max_binding: None, subgroups: false }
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

/// A device and threads to run on. Clones share them, and what it has loaded does not need it to stay alive.
#[derive(Clone)]
pub struct Engine {
    pub(crate) cpu: Arc<Cpu>,
    #[cfg(feature = "gpu")]
    pub(crate) gpu: Option<Arc<Gpu>>,
    options: Options,
    reasons: Vec<String>,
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
        let survey = Survey::take(engine.options.device != Device::Cpu).await;
        let (_index, reason) = placement::choose(&survey.devices, &engine.options.device)?;
        engine.reasons.push(reason);
        #[cfg(feature = "gpu")]
        if let Some(adapter) = &survey.adapters[_index] {
            match Gpu::open(adapter, engine.options.max_binding).await {
                Ok(gpu) => engine.gpu = Some(Arc::new(gpu)),
                Err(error) => engine.reasons = vec![engine.excuse(error)?],
            }
        }
        Ok(engine)
    }

    fn on_cpu(options: Options) -> Result<Self> {
        Ok(Engine {
            cpu: Arc::new(Cpu { isa: Isa::best(), threads: Threads::new(options.threads)? }),
            #[cfg(feature = "gpu")]
            gpu: None,
            options,
            reasons: Vec::new(),
        })
    }

    /// The reason to give when the CPU takes over from a GPU, or the error itself if that GPU was asked for.
    #[cfg(feature = "gpu")]
    fn excuse(&self, error: crate::Error) -> Result<String> {
        if self.options.device != Device::Auto || error.kind() == crate::ErrorKind::Input {
            return Err(error);
        }
        let reason = format!("the CPU takes over, as the GPU failed: {error}");
        log::warn!("{reason}");
        Ok(reason)
    }

    /// The device that this engine prefers.
    pub fn device(&self) -> DeviceInfo {
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            return gpu.info.clone();
        }
        cpu_info(self.cpu.isa)
    }

    /// Where a model would go, without loading it.
    ///
    /// # Errors
    /// If the options cannot be met.
    pub fn plan(&self, _model: &Model) -> Result<Placement> {
        Ok(Placement { device: self.device(), reasons: self.reasons.clone() })
    }

    /// Makes a model's tables ready to use. On the CPU this reads nothing; on a GPU it uploads them.
    ///
    /// # Errors
    /// If a GPU that was asked for cannot hold the tables. With [`Device::Auto`], the CPU takes over instead.
    #[cfg(not(target_family = "wasm"))]
    pub fn load(&self, model: &Model) -> Result<Vocabulary> {
        pollster::block_on(self.load_async(model))
    }

    /// Makes a model's tables ready to use, where a caller cannot block.
    ///
    /// # Errors
    /// As for `Engine::load`.
    pub async fn load_async(&self, model: &Model) -> Result<Vocabulary> {
        let vocabulary = Vocabulary::on_cpu(self.cpu.clone(), model, self.options.precision, self.plan(model)?);
        #[cfg(feature = "gpu")]
        if let Some(gpu) = &self.gpu {
            return Ok(match on_gpu::OnGpu::load(gpu.clone(), model, 0).await {
                Ok(on_gpu) => Vocabulary { on_gpu: Some(Arc::new(on_gpu)), ..vocabulary },
                Err(error) => {
                    let placement = Placement { device: cpu_info(self.cpu.isa), reasons: vec![self.excuse(error)?] };
                    Vocabulary { placement, ..vocabulary }
                }
            });
        }
        Ok(vocabulary)
    }
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("device", &self.device()).field("options", &self.options).finish()
    }
}
