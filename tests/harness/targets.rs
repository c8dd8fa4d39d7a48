//! The devices and variants that the harness covers.

use std::fmt;
use std::sync::{Arc, LazyLock};

use crate::cpu::Cpu;
use crate::threads::Threads;
use crate::{Device, DeviceKind, Engine, Format, Model, Options, Precision, Vocabulary};
use kernels::Isa;

/// An engine, set up to take one family of kernels.
pub struct Target {
    name: String,
    pub engine: Engine,
    exact: bool,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

impl Target {
    /// Whether it runs the same kernels on this format as the target before it.
    pub fn repeats(&self, format: Format) -> bool {
        self.exact && self.engine.device().kind == DeviceKind::Cpu && !format.may_round()
    }

    pub fn is_gpu(&self) -> bool {
        self.engine.device().kind != DeviceKind::Cpu
    }

    pub fn load(&self, model: &Model) -> Vocabulary {
        let vocab = self.engine.load(model).unwrap();
        if std::env::var_os("BOOKEND_EXPECT_ABILITIES").is_some() {
            assert_eq!(vocab.placement().setbacks, [""; 0]);
        }
        vocab
    }

    pub fn may_round(&self, format: Format) -> bool {
        !self.exact && self.engine.device().kind == DeviceKind::Cpu && format.may_round()
    }
}

pub fn cpu(isa: Isa, precision: Precision, threads: usize) -> Target {
    let mut engine = Engine::new(Options::default().device(Device::Cpu).precision(precision)).unwrap();
    engine.cpu = Arc::new(Cpu::new(isa, Threads::new(Some(threads)).unwrap()));
    Target { name: format!("{}, {precision:?}", isa.name()), engine, exact: precision == Precision::Exact }
}

/// Every instruction set of this processor, at both precisions.
pub fn cpus() -> &'static [Target] {
    static ALL: LazyLock<Vec<Target>> = LazyLock::new(|| {
        // Emulation is slow, so there each run covers the one instruction set that it is for.
        let count = if std::env::var_os("BOOKEND_EXPECT_ISA").is_some() { 1 } else { usize::MAX };
        Isa::available()
            .take(count)
            .flat_map(|isa| [Precision::Fast, Precision::Exact].map(|precision| cpu(isa, precision, 3)))
            .collect()
    });
    &ALL
}

pub fn all() -> impl Iterator<Item = &'static Target> {
    cpus().iter().chain(gpus())
}

/// The first of [`every_gpu`], or in a sweep all.
pub fn gpus() -> &'static [Target] {
    let all = every_gpu();
    super::swept(all.get(..1).unwrap_or_default(), all)
}

#[cfg(not(feature = "gpu"))]
pub fn every_gpu() -> &'static [Target] {
    &[]
}

#[cfg(feature = "gpu")]
pub use on_gpu::{engine_over, every_gpu, open, open_for_tuning, own_gpu};

#[cfg(feature = "gpu")]
mod on_gpu {
    use super::*;
    use crate::Tier;
    use crate::gpu::open::{self, adapters};
    use crate::gpu::runtime::quirks::Quirks;
    use crate::gpu::runtime::{Abilities, Gpu, Vendor};
    use crate::gpu::serve::OpenGpu;
    use crate::harness::no_adapter::skip;

    static ADAPTER: LazyLock<Option<wgpu::Adapter>> =
        LazyLock::new(|| pollster::block_on(adapters()).into_iter().next().map(|(_, adapter)| adapter));

    fn target(name: &str, mut gpu: Gpu, kind: DeviceKind, lead: usize) -> Target {
        // The kind picks the kernels, so any adapter can run those of every class.
        gpu.info.kind = kind;
        gpu.set_quirks(Quirks { lead, ..Default::default() });
        let options = Options::default().device(Device::Gpu).precision(Precision::Exact);
        let options = if kind == DeviceKind::Software { options } else { options.placement(Tier::Device) };
        Target { name: name.into(), engine: engine_over(vec![gpu], options), exact: true }
    }

    pub fn engine_over(gpus: Vec<Gpu>, options: Options) -> Engine {
        let mut engine = Engine::new(Options::default().device(Device::Cpu)).unwrap();
        engine.options = options.tuning(false);
        engine.gpus = gpus.into_iter().map(|gpu| OpenGpu::around(gpu, engine.options.opening())).collect();
        engine
    }

    /// A new device with all that the adapter has, which claims to be of some kind.
    pub fn open(kind: DeviceKind, max_binding: Option<u64>) -> Option<Gpu> {
        open_with(kind, max_binding, false)
    }

    /// The same with cooperative matrices, if it has them.
    pub fn open_for_tuning(kind: DeviceKind) -> Option<Gpu> {
        open_with(kind, None, true)
    }

    fn open_with(kind: DeviceKind, max_binding: Option<u64>, matrices: bool) -> Option<Gpu> {
        if ADAPTER.is_none() {
            skip();
        }
        let mut gpu = pollster::block_on(open::open(ADAPTER.as_ref()?, max_binding, matrices)).unwrap();
        gpu.info.kind = kind;
        Some(gpu)
    }

    /// A GPU's kernels on a new device with WebGPU's default limits and no features.
    fn baseline(adapter: &wgpu::Adapter, max_binding: Option<u64>, lead: usize) -> Target {
        let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor::default())).unwrap();
        let mut gpu = pollster::block_on(open::adopt(device, queue, max_binding)).unwrap();
        gpu.abilities = Abilities::BASELINE;
        target(&format!("baseline WebGPU, {lead} bytes in"), gpu, DeviceKind::Integrated, lead)
    }

    /// Baseline WebGPU on a table that is not aligned, Apple's kernels with all that the adapter has and every index
    /// watched, and a software adapter's kernels on the host's own bytes.
    pub fn every_gpu() -> &'static [Target] {
        static ALL: LazyLock<Vec<Target>> = LazyLock::new(|| {
            let Some(adapter) = &*ADAPTER else { return Vec::new() };
            let open_all = || pollster::block_on(open::open(adapter, None, false)).unwrap();
            let mut full = open_all().watched();
            full.vendor = Vendor::Apple;
            if std::env::var_os("BOOKEND_EXPECT_ABILITIES").is_some() {
                assert!(full.abilities.subgroups && full.abilities.native_half && full.info.shares_memory);
            }
            vec![
                baseline(adapter, None, 7),
                target("every ability", full, DeviceKind::Discrete, 0),
                target("software kernels", open_all(), DeviceKind::Software, 0),
            ]
        });
        if ALL.is_empty() {
            skip();
        }
        &ALL
    }

    /// A baseline target that no other test shares.
    pub fn own_gpu(max_binding: Option<u64>, lead: usize) -> Option<Target> {
        if ADAPTER.is_none() {
            skip();
        }
        ADAPTER.as_ref().map(|adapter| baseline(adapter, max_binding, lead))
    }
}
