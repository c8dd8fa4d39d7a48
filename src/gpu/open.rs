//! Finding adapters, and opening devices.

use super::memory::api::{self, Memory};
use super::runtime::{Gpu, matrices};
use crate::device::{DeviceInfo, DeviceKind};
use crate::error::{Result, error};

/// The adapters that can run compute shaders, best first. wgpu's environment variables apply.
pub(crate) async fn adapters() -> Vec<(DeviceInfo, wgpu::Adapter)> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    descriptor.backends &= wgpu::Backends::PRIMARY;
    if wgpu::Instance::enabled_backend_features().is_empty() {
        return Vec::new();
    }
    let backends = descriptor.backends;
    let instance = wgpu::util::new_instance_with_webgpu_detection(descriptor).await;
    let mut usable = Vec::new();
    for adapter in instance.enumerate_adapters(backends).await {
        if adapter.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS) {
            let memory = api::adapter_memory(&adapter);
            usable.push((describe(&adapter.get_info(), &adapter.limits(), adapter.features(), memory), adapter));
        }
    }
    usable.sort_by_key(|(info, _)| info.kind);
    usable
}

fn describe(info: &wgpu::AdapterInfo, limits: &wgpu::Limits, features: wgpu::Features, memory: Memory) -> DeviceInfo {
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
        shares_memory: memory.shares,
    }
}

/// Opens a device of our own, with the optional features and the large bindings that the adapter has.
pub(crate) async fn open(adapter: &wgpu::Adapter, max_binding: Option<u64>, with_matrices: bool) -> Result<Gpu> {
    open_untried(adapter, max_binding, with_matrices).await?.tried().await
}

/// The same, before anything has run on it.
pub(crate) async fn open_untried(
    adapter: &wgpu::Adapter,
    max_binding: Option<u64>,
    with_matrices: bool,
) -> Result<Gpu> {
    let mut descriptor = wgpu::DeviceDescriptor {
        label: Some("bookend"),
        required_features: adapter.features() & (wgpu::Features::SUBGROUP | wgpu::Features::TIMESTAMP_QUERY),
        required_limits: adapter.limits(),
        // Tables get allocations of their own, and large blocks for the rest would only be wasted.
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    let matrices = with_matrices.then(|| matrices::request(adapter, &mut descriptor)).flatten();
    let opened = api::request_device(adapter, &descriptor).await;
    let name = adapter.get_info().name;
    let (device, queue) = opened.map_err(|cause| error!(Device, "could not open {name}").because(cause))?;
    let mut gpu = around(device, queue, max_binding)?;
    gpu.abilities.matrices = matrices;
    gpu.listen_for_loss();
    Ok(gpu)
}

/// Uses a device as it is, and leaves its callbacks alone.
pub(crate) async fn adopt(device: wgpu::Device, queue: wgpu::Queue, max_binding: Option<u64>) -> Result<Gpu> {
    around(device, queue, max_binding)?.tried().await
}

fn around(device: wgpu::Device, queue: wgpu::Queue, max_binding: Option<u64>) -> Result<Gpu> {
    let info = describe(&device.adapter_info(), &device.limits(), device.features(), api::device_memory(&device));
    let mut gpu = Gpu::new(device, queue, info, max_binding)?;
    gpu.abilities.fast_bytes = api::has_fast_bytes(&gpu.device);
    Ok(gpu)
}
