//! The GPU state of calls in flight.

use wgpu::BufferUsages;

use super::device::{BINDING_ALIGNMENT, Gpu};
use super::dispatch::Binding;

const SLOT_BYTES: usize = BINDING_ALIGNMENT as usize;
const PAGE_SLOTS: usize = 64;

/// Parameters, scratch memory and the status word.
///
/// A write through the queue lands before the whole of the next submission, so each dispatch gets a slot of its own
/// for its parameters. Scratch memory is only written by dispatches, which run in order, so all can share it.
pub(crate) struct Workspace {
    pages: Vec<wgpu::Buffer>,
    slots_used: usize,
    /// The last slots handed out, which are still to be written.
    unwritten: Vec<u8>,
    staged: Growing,
    pub status: wgpu::Buffer,
}

impl Workspace {
    pub fn new(gpu: &Gpu) -> Self {
        Workspace {
            pages: Vec::new(),
            slots_used: 0,
            unwritten: Vec::new(),
            staged: Growing::new("staged states", BufferUsages::STORAGE),
            status: gpu.buffer("status", 4, BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST),
        }
    }

    /// Frees every slot. The calls that used them must have been submitted.
    pub fn reset(&mut self) {
        self.slots_used = 0;
    }

    /// Takes a slot for `params`. [`Workspace::write`] must follow before the submission.
    pub(super) fn slot(&mut self, gpu: &Gpu, params: &[u32]) -> Binding {
        let (page, slot) = (self.slots_used / PAGE_SLOTS, self.slots_used % PAGE_SLOTS);
        if slot == 0 {
            self.write(gpu);
        }
        if page == self.pages.len() {
            let usage = BufferUsages::UNIFORM | BufferUsages::COPY_DST;
            self.pages.push(gpu.buffer("parameters", (PAGE_SLOTS * SLOT_BYTES) as u64, usage));
        }
        self.unwritten.extend_from_slice(bytemuck::cast_slice(params));
        self.unwritten.resize(self.unwritten.len().next_multiple_of(SLOT_BYTES), 0);
        self.slots_used += 1;
        Binding { buffer: self.pages[page].clone(), offset: (slot * SLOT_BYTES) as u64, size: SLOT_BYTES as u64 }
    }

    /// Queues one write for all the slots taken since the last.
    pub(super) fn write(&mut self, gpu: &Gpu) {
        if !self.unwritten.is_empty() {
            let first = self.slots_used - self.unwritten.len() / SLOT_BYTES;
            let offset = first % PAGE_SLOTS * SLOT_BYTES;
            gpu.queue.write_buffer(&self.pages[first / PAGE_SLOTS], offset as u64, &self.unwritten);
            self.unwritten.clear();
        }
    }

    pub(super) fn staged(&mut self, gpu: &Gpu, size: u64) -> Binding {
        Binding { buffer: self.staged.at_least(gpu, size), offset: 0, size }
    }
}

/// A buffer that is made again when a call needs more. Recorded calls keep the old one alive.
pub(super) struct Growing {
    label: &'static str,
    usage: BufferUsages,
    buffer: Option<wgpu::Buffer>,
}

impl Growing {
    pub fn new(label: &'static str, usage: BufferUsages) -> Self {
        Growing { label, usage, buffer: None }
    }

    pub fn at_least(&mut self, gpu: &Gpu, size: u64) -> wgpu::Buffer {
        self.buffer.take_if(|buffer| buffer.size() < size);
        self.buffer.get_or_insert_with(|| gpu.buffer(self.label, size.next_power_of_two(), self.usage)).clone()
    }
}
