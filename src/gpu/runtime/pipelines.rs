//! Compiling each shader variant once.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use super::{Gpu, Program};
use crate::error::Result;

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
    fn lock(&self) -> MutexGuard<'_, HashMap<Program, Arc<OnceLock<Pipeline>>>> {
        self.compiled.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gpu {
    /// wgpu gives a pipeline even if it fails, and reports that apart. The caller must then [forget](Gpu::forget) it.
    pub(super) fn pipeline(&self, program: &Program) -> Pipeline {
        let known = self.pipelines.lock().get(program).cloned();
        let cell = known.unwrap_or_else(|| self.pipelines.lock().entry(program.clone()).or_default().clone());
        let compile = || {
            self.pipelines.compiling.fetch_add(1, Ordering::Relaxed);
            let pipeline = compile(&self.device, program, self.source_of(program));
            self.pipelines.compiling.fetch_sub(1, Ordering::Relaxed);
            pipeline
        };
        cell.get_or_init(compile).clone()
    }

    /// Drops pipelines that may be faulty, and every bind group, so that their next use starts afresh.
    pub fn forget<'a>(&self, programs: impl IntoIterator<Item = &'a Program>) {
        for program in programs {
            self.pipelines.lock().remove(program);
        }
        self.bind_groups.clear();
    }

    /// Compiles a variant ahead of its use, so that a driver's refusal shows now, and under its name.
    pub async fn compile(&self, program: &Program) -> Result<()> {
        let outcome = self.checked(|| drop(self.pipeline(program))).await;
        outcome.map_err(|error| {
            self.forget([program]);
            let error = error.within(format_args!("compiling {} failed", program.label()));
            if error.is_out_of_memory() || self.loss().is_some() { error } else { error.unproven() }
        })
    }

    #[cfg(test)]
    pub fn forget_programs_with(&self, text: &str) {
        self.pipelines.lock().retain(|program, _| !program.source().contains(text));
    }

    pub fn has_compiled(&self, program: &Program) -> bool {
        self.pipelines.lock().get(program).is_some_and(|cell| cell.get().is_some())
    }

    /// Whether any thread is in the shader compiler.
    pub fn is_compiling(&self) -> bool {
        self.pipelines.compiling.load(Ordering::Relaxed) > 0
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
