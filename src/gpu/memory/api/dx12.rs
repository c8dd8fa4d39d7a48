//! Heaps opened on existing memory.
#![allow(unsafe_code)]

use wgpu::hal::api::Dx12;
use wgpu::hal::dx12 as hal;
use windows::Win32::Graphics::Direct3D12::*;
use windows::Win32::Graphics::Dxgi::Common::{DXGI_FORMAT_UNKNOWN, DXGI_SAMPLE_DESC};
use windows::Win32::Graphics::Dxgi::{CreateDXGIFactory1, IDXGIAdapter1, IDXGIFactory4};
use windows::core::Interface;

use super::{Imported, Memory};
use crate::table::{Pages, page_size};

pub(super) fn adapter_memory(adapter: &wgpu::Adapter) -> Option<Memory> {
    // SAFETY: the adapter is only queried.
    let adapter = unsafe { adapter.as_hal::<Dx12>() }?;
    // Only an open device can say whether it has existing heaps.
    Some(Memory { size: size(adapter.raw_adapter()), import_alignment: Some(alignment()), shares: true })
}

pub(super) fn device_memory(device: &wgpu::Device) -> Option<Memory> {
    // SAFETY: the device is only queried.
    let device = unsafe { device.as_hal::<Dx12>() }?.raw_device().clone();
    let mut heaps = D3D12_FEATURE_DATA_EXISTING_HEAPS::default();
    let len = size_of_val(&heaps) as u32;
    // SAFETY: the structure and its size are those of the feature.
    let known = unsafe { device.CheckFeatureSupport(D3D12_FEATURE_EXISTING_HEAPS, (&raw mut heaps).cast(), len) };
    // SAFETY: these calls take no pointer of ours.
    let adapter: windows::core::Result<IDXGIAdapter1> = unsafe {
        CreateDXGIFactory1::<IDXGIFactory4>().and_then(|factory| factory.EnumAdapterByLuid(device.GetAdapterLuid()))
    };
    let import_alignment = (known.is_ok() && heaps.Supported.as_bool()).then(alignment);
    Some(Memory { size: adapter.ok().as_ref().and_then(size), import_alignment, shares: import_alignment.is_some() })
}

fn alignment() -> usize {
    (D3D12_DEFAULT_RESOURCE_PLACEMENT_ALIGNMENT as usize).max(page_size())
}

fn size(adapter: &IDXGIAdapter1) -> Option<u64> {
    // SAFETY: the call takes no pointer of ours.
    unsafe { adapter.GetDesc1() }.ok().map(|facts| facts.DedicatedVideoMemory as u64).filter(|&size| size > 0)
}

/// What must outlive the resource, in the order to drop it.
struct Under {
    _heap: ID3D12Heap,
    _pages: Pages,
}

/// `pages` are whole blocks of the placement alignment.
pub(super) fn import(
    device: &wgpu::Device,
    pages: &Pages,
    descriptor: &wgpu::BufferDescriptor<'_>,
) -> Option<Result<Imported, String>> {
    // SAFETY: objects are only made on the device.
    let raw = unsafe { device.as_hal::<Dx12>() }?.raw_device().clone();
    Some(open_heap(&raw, pages).and_then(|(heap, offset)| {
        let resource = place(&raw, &heap, offset, descriptor.size)?;
        let under = Under { _heap: heap, _pages: pages.clone() };
        // SAFETY: the resource is a buffer of this device, has the descriptor's size and holds the table. wgpu drops
        // it before the callback, which any thread may run.
        let buffer = unsafe {
            let buffer = hal::Device::buffer_from_raw(resource, descriptor.size, Some(Box::new(move || drop(under))));
            device.create_buffer_from_hal::<Dx12>(buffer, descriptor)
        };
        Ok(Imported { buffer, residency: None })
    }))
}

/// A heap that holds the pages, and their offset in it.
fn open_heap(device: &ID3D12Device, pages: &Pages) -> Result<(ID3D12Heap, u64), String> {
    // SAFETY: the range is mapped, and the caller keeps it so for as long as the heap.
    let open_range =
        |device: ID3D12Device13| unsafe { device.OpenExistingHeapFromAddress1(pages.start(), pages.len()) };
    let refusal = match device.cast().and_then(open_range) {
        Ok(heap) => return Ok((heap, 0)),
        Err(cause) => format!("OpenExistingHeapFromAddress1 gave {}", cause.code()),
    };
    // The older call takes a whole allocation.
    let start = pages.allocation().ok_or(refusal)?;
    // SAFETY: `start` is the base of an allocation, which the caller keeps for as long as the heap.
    let heap = device.cast().and_then(|device: ID3D12Device3| unsafe { device.OpenExistingHeapFromAddress(start) });
    let heap = heap.map_err(|cause| format!("OpenExistingHeapFromAddress gave {}", cause.code()))?;
    Ok((heap, (pages.start().addr() - start.addr()) as u64))
}

fn place(device: &ID3D12Device, heap: &ID3D12Heap, offset: u64, len: u64) -> Result<ID3D12Resource, String> {
    // SAFETY: the call takes no pointer of ours.
    let heap_len = unsafe { heap.GetDesc() }.SizeInBytes;
    if offset + len > heap_len {
        return Err(format!("the heap has {heap_len} bytes, where {} are needed", offset + len));
    }
    let buffer = D3D12_RESOURCE_DESC {
        Dimension: D3D12_RESOURCE_DIMENSION_BUFFER,
        Alignment: 0,
        Width: len,
        Height: 1,
        DepthOrArraySize: 1,
        MipLevels: 1,
        Format: DXGI_FORMAT_UNKNOWN,
        SampleDesc: DXGI_SAMPLE_DESC { Count: 1, Quality: 0 },
        Layout: D3D12_TEXTURE_LAYOUT_ROW_MAJOR,
        // Such a heap is a cross-adapter one. Bindings that only read need no unordered access.
        Flags: D3D12_RESOURCE_FLAG_ALLOW_CROSS_ADAPTER,
    };
    let mut resource = None;
    // SAFETY: the description and the result outlive the call, and the heap has room at this aligned offset.
    let placed =
        unsafe { device.CreatePlacedResource(heap, offset, &buffer, D3D12_RESOURCE_STATE_COMMON, None, &mut resource) };
    placed.map_err(|cause| format!("CreatePlacedResource gave {}", cause.code()))?;
    resource.ok_or_else(|| "CreatePlacedResource gave no resource".into())
}
