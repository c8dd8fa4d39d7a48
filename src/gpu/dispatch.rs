//! Bindings and dispatches.

use std::num::NonZeroU64;

use super::device::{BINDING_ALIGNMENT, Gpu};
use super::shader::Shader;

/// Where an array of 4-byte values starts.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub buffer: &'a wgpu::Buffer,
    /// In bytes; a multiple of 4.
    pub offset: u64,
}

/// Part of a buffer, for a shader to see.
#[derive(Clone)]
pub(super) struct Binding {
    pub buffer: wgpu::Buffer,
    pub offset: u64,
    pub size: u64,
}

impl Place<'_> {
    pub fn start(buffer: &wgpu::Buffer) -> Place<'_> {
        Place { buffer, offset: 0 }
    }

    /// A binding that holds `len` values from value `first` on, and the index of that value in it.
    pub(super) fn window(self, first: u64, len: u64) -> (Binding, u32) {
        let start = self.offset + first * 4;
        let lead = start % BINDING_ALIGNMENT;
        (Binding { buffer: self.buffer.clone(), offset: start - lead, size: lead + len * 4 }, lead as u32 / 4)
    }

    /// The same for values that may be of 16 bits.
    pub(super) fn window_of(self, values: std::ops::Range<u64>, are_halves: bool) -> (Binding, u32) {
        let each = 1 + u64::from(are_halves);
        let (binding, first_word) = self.window(values.start / each, values.end.div_ceil(each) - values.start / each);
        (binding, (u64::from(first_word) * each + values.start % each) as u32)
    }
}

pub(super) fn whole(buffer: &wgpu::Buffer) -> Binding {
    Binding { buffer: buffer.clone(), offset: 0, size: buffer.size() }
}

pub(crate) struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
    workgroups: [usize; 2],
}

impl Gpu {
    /// The most values that a [`Place::window`] can hold, wherever it starts.
    pub fn window_values(&self) -> usize {
        ((self.max_binding - BINDING_ALIGNMENT) / 4) as usize
    }

    pub(super) fn dispatch(
        &self,
        shader: Shader,
        bindings: impl AsRef<[(u32, Binding)]>,
        workgroups: [usize; 2],
    ) -> Dispatch {
        let compiled = self.pipelines.get(&self.device, shader);
        let entries = bindings.as_ref().iter().map(|(binding, Binding { buffer, offset, size })| {
            debug_assert!(*size <= self.max_binding, "{shader:?} binds {size} bytes at {binding}");
            let part = wgpu::BufferBinding { buffer, offset: *offset, size: NonZeroU64::new(*size) };
            wgpu::BindGroupEntry { binding: *binding, resource: wgpu::BindingResource::Buffer(part) }
        });
        let entries: Vec<_> = entries.collect();
        let descriptor =
            wgpu::BindGroupDescriptor { label: Some("bookend"), layout: &compiled.layout, entries: &entries };
        Dispatch { bindings: self.device.create_bind_group(&descriptor), pipeline: compiled.pipeline, workgroups }
    }
}

/// Records dispatches as one pass. wgpu puts a barrier between any two that depend on each other.
pub(crate) fn encode(
    encoder: &mut wgpu::CommandEncoder,
    dispatches: &[Dispatch],
    timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
) {
    let mut pass =
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: Some("bookend"), timestamp_writes });
    for Dispatch { pipeline, bindings, workgroups: [x, y] } in dispatches {
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, bindings, &[]);
        pass.dispatch_workgroups(*x as u32, *y as u32, 1);
    }
}
