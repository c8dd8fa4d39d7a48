//! Compiling each shader variant once.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use super::shader::Shader;

#[derive(Clone)]
pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

#[derive(Default)]
pub(super) struct Pipelines(Mutex<HashMap<Shader, Pipeline>>);

impl Pipelines {
    pub fn get(&self, device: &wgpu::Device, shader: Shader) -> Pipeline {
        let mut compiled = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        compiled.entry(shader).or_insert_with(|| compile(device, shader)).clone()
    }
}

fn compile(device: &wgpu::Device, shader: Shader) -> Pipeline {
    log::debug!("compiling {shader:?}");
    let label = Some("bookend");
    let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(shader.source().into()) };
    // naga's guard against endless loops is a counter in every loop, which keeps drivers from unrolling them.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: bounds checks stay on, and every loop in `shaders/` counts up to a constant in steps of at least one.
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label,
        layout: None,
        module: &module,
        entry_point: Some("main"),
        // The kernels write workgroup memory before they read it.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    Pipeline { layout: pipeline.get_bind_group_layout(0), pipeline }
}
