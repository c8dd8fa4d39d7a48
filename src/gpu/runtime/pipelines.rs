//! Compiling each shader variant once.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::Program;

#[derive(Clone)]
pub(super) struct Pipeline {
    pub raw: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    pub label: Arc<str>,
}

#[derive(Default)]
pub(super) struct Pipelines {
    compiled: Mutex<HashMap<Program, Arc<OnceLock<Pipeline>>>>,
    compiling: AtomicUsize,
}

impl Pipelines {
    pub fn get(&self, device: &wgpu::Device, program: &Program, source: impl FnOnce() -> String) -> Pipeline {
        let known = self.lock().get(program).cloned();
        let cell = known.unwrap_or_else(|| self.lock().entry(program.clone()).or_default().clone());
        let compile = || {
            self.compiling.fetch_add(1, Ordering::Relaxed);
            let pipeline = compile(device, program, source());
            self.compiling.fetch_sub(1, Ordering::Relaxed);
            pipeline
        };
        cell.get_or_init(compile).clone()
    }

    pub fn has(&self, program: &Program) -> bool {
        self.lock().get(program).is_some_and(|cell| cell.get().is_some())
    }

    pub fn is_compiling(&self) -> bool {
        self.compiling.load(Ordering::Relaxed) > 0
    }

    pub fn lock(&self) -> MutexGuard<'_, HashMap<Program, Arc<OnceLock<Pipeline>>>> {
        self.compiled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn compile(device: &wgpu::Device, program: &Program, source: String) -> Pipeline {
    let label = program.label();
    log::debug!("compiling {label}");
    let descriptor =
        wgpu::ShaderModuleDescriptor { label: Some(&label), source: wgpu::ShaderSource::Wgsl(source.into()) };
    let checks = wgpu::ShaderRuntimeChecks {
        // On Metal, a check on each load keeps the loads of adjacent words apart.
        bounds_checks: !program.stays_in_bounds,
        // This one is a counter in every loop, which keeps drivers from unrolling them.
        force_loop_bounding: false,
        ..wgpu::ShaderRuntimeChecks::checked()
    };
    // SAFETY: every loop in `shaders/` moves a counter towards a fixed bound at each turn. Indices go unchecked only
    // where the tests check every one of them instead (watch.rs).
    let module = unsafe { device.create_shader_module_trusted(descriptor, checks) };
    let raw = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(&label),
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
    Pipeline { layout: raw.get_bind_group_layout(0), raw, label: label.into() }
}
