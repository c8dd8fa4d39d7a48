//! Listing the devices.

use kernels::Isa;

use crate::device::{DeviceInfo, DeviceKind};
use crate::gpu::serve::{self, Adapter};
use crate::process::may_use_gpus;

/// The devices that bookend can run on, in order of preference. The CPU is always among them.
#[cfg(not(target_family = "wasm"))]
pub fn devices() -> Vec<DeviceInfo> {
    pollster::block_on(devices_async())
}

/// The devices that bookend can run on, where a caller cannot block.
pub async fn devices_async() -> Vec<DeviceInfo> {
    Survey::take(true).await.devices
}

pub(super) fn cpu_info(isa: Isa) -> DeviceInfo {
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

pub(super) struct Survey {
    pub devices: Vec<DeviceInfo>,
    /// For each device but the CPU.
    pub adapters: Vec<Option<Adapter>>,
}

impl Survey {
    pub async fn take(with_gpus: bool) -> Self {
        let adapters = if with_gpus && may_use_gpus() { serve::adapters().await } else { Vec::new() };
        let mut all: Vec<_> = adapters.into_iter().map(|(info, adapter)| (info, Some(adapter))).collect();
        all.insert(all.partition_point(|(info, _)| info.kind < DeviceKind::Cpu), (cpu_info(Isa::best()), None));
        let (devices, adapters) = all.into_iter().unzip();
        Survey { devices, adapters }
    }
}
