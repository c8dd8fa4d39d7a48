//! Compiling each shader variant once.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::Gpu;
use super::shader::Shader;
use crate::cpu::Threads;
use crate::error::Result;

#[derive(Clone)]
pub(super) struct Pipeline {
    pub pipeline: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
}

#[derive(Default)]
pub(super) struct Pipelines(Mutex<HashMap<Shader, Arc<OnceLock<Pipeline>>>>);

impl Pipelines {
    pub fn get(&self, device: &wgpu::Device, shader: Shader) -> Pipeline {
        let cell = self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(shader).or_default().clone();
        cell.get_or_init(|| compile(device, shader)).clone()
    }
}

impl Gpu {
    /// Compiles shaders ahead of their use, so that the first token does not wait and a driver's refusal shows now.
    pub async fn compile(&self, shaders: &[Shader], threads: &Threads) -> Result<()> {
        // This is nearly all of the time that loading a shared table takes.
        #[cfg(not(target_family = "wasm"))]
        {
            let failure = OnceLock::new();
            threads.share(shaders.len(), crate::cpu::threads::Grain { least: 1, most: 1 }, drop, |range, ()| {
                let compile =
                    || shaders[range].iter().for_each(|&shader| drop(self.pipelines.get(&self.device, shader)));
                _ = self.checked_now(compile).map_err(|error| failure.set(error));
            });
            failure.into_inner().map_or(Ok(()), Err)
        }
        #[cfg(target_family = "wasm")]
        {
            _ = threads;
            self.checked(|| shaders.iter().for_each(|&shader| drop(self.pipelines.get(&self.device, shader)))).await
        }
    }
}

fn compile(device: &wgpu::Device, shader: Shader) -> Pipeline {
    log::debug!("compiling {shader:?}");
    let label = Some("bookend");
    let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(shader.source().into()) };
    // naga's guard against endless loops is a counter in every loop, which keeps drivers from unrolling them.
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: bounds checks stay on, and every loop in `shaders/` moves a counter towards a fixed bound at each turn.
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
