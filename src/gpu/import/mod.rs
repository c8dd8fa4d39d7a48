//! What wgpu does not offer: the size of a GPU's memory, and buffers over host memory. Each API has a file, whose
//! functions give `None` for an adapter or a device of another API.
#![cfg_attr(target_family = "wasm", allow(unused_variables))]

#[cfg(windows)]
mod dx12;
#[cfg(target_vendor = "apple")]
mod metal;
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod vulkan;

#[cfg(not(target_family = "wasm"))]
use crate::table::Pages;

/// What a driver says of its memory.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Memory {
    pub size: Option<u64>,
    /// What the address and the length of an import must be multiples of. `None` if the driver imports nothing.
    pub import_alignment: Option<usize>,
}

/// Returns the first answer that an API gives.
macro_rules! return_from_any_api {
    ($function:ident $arguments:tt) => {
        #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
        if let Some(answer) = vulkan::$function $arguments {
            return answer;
        }
        #[cfg(target_vendor = "apple")]
        if let Some(answer) = metal::$function $arguments {
            return answer;
        }
        #[cfg(windows)]
        if let Some(answer) = dx12::$function $arguments {
            return answer;
        }
    };
}

/// What a device from [`request_device`] would have.
pub(super) fn adapter_memory(adapter: &wgpu::Adapter) -> Memory {
    return_from_any_api!(adapter_memory(adapter));
    Memory::default()
}

pub(super) fn device_memory(device: &wgpu::Device) -> Memory {
    return_from_any_api!(device_memory(device));
    Memory::default()
}

/// [`wgpu::Adapter::request_device`], with the extension that imports need where there is one.
pub(crate) async fn request_device(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
) -> Result<(wgpu::Device, wgpu::Queue), wgpu::RequestDeviceError> {
    #[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
    if let Some(opened) = vulkan::open(adapter, descriptor) {
        return Ok(opened);
    }
    adapter.request_device(descriptor).await
}

/// A buffer over host pages, or the driver's refusal. It keeps them mapped until the GPU is done with it.
///
/// The pages may be read-only, so the buffer must only be bound for reading, or copied from.
#[cfg(not(target_family = "wasm"))]
pub(super) fn import(device: &wgpu::Device, pages: &Pages) -> Result<wgpu::Buffer, String> {
    let aligned = |alignment| pages.start().addr().is_multiple_of(alignment) && pages.len().is_multiple_of(alignment);
    // Some drivers take a misaligned import without a word.
    if !device_memory(device).import_alignment.is_some_and(aligned) {
        return Err("the pages are not aligned as the driver needs".into());
    }
    let descriptor = wgpu::BufferDescriptor {
        label: Some("shared table"),
        size: pages.len() as u64,
        usage: wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_SRC,
        mapped_at_creation: false,
    };
    return_from_any_api!(import(device, pages, &descriptor));
    Err("this backend imports no memory".into())
}
