//! Finding and describing adapters.

use super::import::{Memory, adapter_memory};
use crate::device::{DeviceInfo, DeviceKind};

/// The adapters that can run compute shaders, best first. wgpu's environment variables apply.
pub(crate) async fn adapters() -> Vec<(DeviceInfo, wgpu::Adapter)> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    descriptor.backends &= wgpu::Backends::PRIMARY;
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    let backends = descriptor.backends;
    let found = wgpu::util::new_instance_with_webgpu_detection(descriptor).await.enumerate_adapters(backends).await;
    let mut usable: Vec<_> = found
        .into_iter()
        .filter(|adapter| adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS))
        .map(|adapter| {
            (describe(&adapter.get_info(), &adapter.limits(), adapter.features(), adapter_memory(&adapter)), adapter)
        })
        .collect();
    usable.sort_by_key(|(info, _)| info.kind);
    usable
}

pub(super) fn describe(
    info: &wgpu::AdapterInfo,
    limits: &wgpu::Limits,
    features: wgpu::Features,
    memory: Memory,
) -> DeviceInfo {
    DeviceInfo {
        name: info.name.clone(),
        kind: match info.device_type {
            wgpu::DeviceType::DiscreteGpu => DeviceKind::Discrete,
            wgpu::DeviceType::IntegratedGpu => DeviceKind::Integrated,
            wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => DeviceKind::Other,
            wgpu::DeviceType::Cpu => DeviceKind::Software,
        },
        backend: info.backend.to_str().into(),
        driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
        max_binding: Some(limits.max_storage_buffer_binding_size.min(limits.max_buffer_size)),
        subgroups: features.contains(wgpu::Features::SUBGROUP),
        memory: memory.size,
        shares_memory: memory.import_alignment.is_some(),
    }
}
