//! Cooperative matrices, which wgpu counts as experimental. A device has them only to be tuned, or if they won.
#![allow(unsafe_code)]

use wgpu::{CooperativeScalarType, Features};

/// What `shaders/project/matrices.wgsl` needs to know of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) struct Matrices {
    /// 8 or 16.
    pub side: usize,
    /// A multiple of every subgroup size.
    pub threads: usize,
}

const FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16);

/// Adds them to a request, if the adapter has square ones that take f16 and sum in f32.
pub(crate) fn request(adapter: &wgpu::Adapter, descriptor: &mut wgpu::DeviceDescriptor<'_>) -> Option<Matrices> {
    let offers = adapter.cooperative_matrix_properties();
    let side = [16, 8].into_iter().filter(|_| adapter.features().contains(FEATURES)).find(|&side| {
        offers.iter().any(|offer| {
            [offer.m_size, offer.n_size, offer.k_size] == [side; 3]
                && (offer.ab_type, offer.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
        })
    })?;
    descriptor.required_features |= FEATURES;
    // SAFETY: the caller accepts that wgpu may have faults in such features. Only our own shader uses this one, with
    // fixed indices into workgroup memory, and only after `tune` has checked its answers on this driver.
    descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    // wgpu gives the same loose range for every Metal device, and those that have matrices run 32.
    let info = adapter.get_info();
    let threads = if info.backend == wgpu::Backend::Metal { 32 } else { info.subgroup_max_size as usize };
    Some(Matrices { side: side as usize, threads })
}
