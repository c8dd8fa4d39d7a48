//! The GPU state of calls in flight.

use wgpu::BufferUsages;

use super::device::{BINDING_ALIGNMENT, Gpu};
use super::dispatch::Binding;
use crate::error::Result;

const SLOT_BYTES: usize = BINDING_ALIGNMENT as usize;
const PAGE_BYTES: usize = 64 * SLOT_BYTES;

/// Parameters, inputs from the host, scratch memory and the status word.
///
/// A write through the queue lands before the whole of the next submission, so each dispatch gets slots of its own
/// for what the host writes. Scratch memory is only written by dispatches, which run in order, so all can share it.
pub(crate) struct Workspace {
    parameters: Slots,
    inputs: Slots,
    scratch: [Growing; 7],
    pub status: wgpu::Buffer,
}

#[derive(Clone, Copy)]
pub(super) enum Scratch {
    Staged,
    Scores,
    Tallies,
    List,
    Probe,
    Bounds,
    Report,
}

impl Workspace {
    pub fn new(gpu: &Gpu) -> Self {
        Workspace::around(gpu.buffer(
            "status",
            4,
            BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
        ))
    }

    fn around(status: wgpu::Buffer) -> Self {
        Workspace {
            parameters: Slots::new(BufferUsages::UNIFORM),
            inputs: Slots::new(BufferUsages::STORAGE),
            scratch: ["staged states", "scores", "tallies", "list", "probe", "bounds", "report"]
                .map(|label| Growing::new(label, BufferUsages::STORAGE | BufferUsages::COPY_SRC)),
            status,
        }
    }

    /// Frees every slot. The calls that used them must have been submitted.
    pub fn reset(&mut self) {
        self.parameters.reset();
        self.inputs.reset();
    }

    /// Takes a slot for a dispatch's parameters. [`Workspace::write`] must follow before the submission.
    pub(super) fn slot(&mut self, gpu: &Gpu, params: &[u32]) -> Binding {
        Binding { size: SLOT_BYTES as u64, ..self.parameters.put(gpu, params) }
    }

    /// Takes slots for an array, which is not empty, in the same way.
    pub(super) fn input(&mut self, gpu: &Gpu, words: &[u32]) -> Binding {
        self.inputs.put(gpu, words)
    }

    /// Queues the writes of all the slots taken since the last call.
    pub(super) fn write(&mut self, gpu: &Gpu) {
        self.parameters.write(gpu);
        self.inputs.write(gpu);
    }

    pub(super) fn scratch(&mut self, gpu: &Gpu, kind: Scratch, size: usize) -> Binding {
        Binding { buffer: self.scratch[kind as usize].at_least(gpu, size as u64), offset: 0, size: size as u64 }
    }

    /// Scratch memory for the report of a screened state.
    pub fn report(&mut self, gpu: &Gpu, width: usize) -> wgpu::Buffer {
        self.scratch(gpu, Scratch::Report, 4 * super::screen::report_words(width)).buffer
    }

    /// Makes a call's dispatches for the app's encoder. What goes wrong is an error here, and never reaches the device's
    /// handler. In a browser, where errors come late, it does.
    pub fn prepare<T>(&mut self, gpu: &Gpu, dispatches: impl FnOnce(&mut Workspace) -> T) -> Result<T> {
        let outcome = gpu.checked_now(|| dispatches(self));
        let refused = self.parameters.refused;
        if refused || outcome.is_err() {
            // A buffer that could not be made would fail every later call.
            *self = Workspace::around(self.status.clone());
        }
        match outcome {
            Err(error) if error.is_out_of_memory() => Err(error),
            // wgpu reports no error on a lost device. Only its refusal of a write shows it.
            _ if refused => Err(gpu.lose()),
            outcome => outcome,
        }
    }
}

/// Buffers that are handed out in slots, front to back.
struct Slots {
    usage: BufferUsages,
    pages: Vec<Growing>,
    /// The page in use, how many pages that makes, and the bytes taken from it.
    page: Option<wgpu::Buffer>,
    pages_used: usize,
    taken: usize,
    /// The last slots handed out, which are still to be written.
    unwritten: Vec<u8>,
    refused: bool,
}

impl Slots {
    fn new(usage: BufferUsages) -> Self {
        let usage = usage | BufferUsages::COPY_DST;
        Slots { usage, pages: Vec::new(), page: None, pages_used: 0, taken: 0, unwritten: Vec::new(), refused: false }
    }

    fn reset(&mut self) {
        (self.page, self.pages_used) = (None, 0);
    }

    fn put(&mut self, gpu: &Gpu, words: &[u32]) -> Binding {
        let len = size_of_val(words).next_multiple_of(SLOT_BYTES);
        let buffer = match &self.page {
            Some(page) if (self.taken + len) as u64 <= page.size() => page.clone(),
            _ => self.turn_page(gpu, len),
        };
        self.unwritten.extend_from_slice(bytemuck::cast_slice(words));
        self.unwritten.resize(self.unwritten.len().next_multiple_of(SLOT_BYTES), 0);
        self.taken += len;
        Binding { buffer, offset: (self.taken - len) as u64, size: size_of_val(words) as u64 }
    }

    fn turn_page(&mut self, gpu: &Gpu, len: usize) -> wgpu::Buffer {
        self.write(gpu);
        if self.pages_used == self.pages.len() {
            self.pages.push(Growing::new("slots", self.usage));
        }
        let page = self.pages[self.pages_used].at_least(gpu, len.max(PAGE_BYTES) as u64);
        (self.pages_used, self.taken) = (self.pages_used + 1, 0);
        self.page.insert(page).clone()
    }

    fn write(&mut self, gpu: &Gpu) {
        if let (Some(page), Some(len)) = (&self.page, wgpu::BufferSize::new(self.unwritten.len() as u64)) {
            match gpu.queue.write_buffer_with(page, self.taken as u64 - len.get(), len) {
                Some(mut view) => view.copy_from_slice(&self.unwritten),
                None => self.refused = true,
            }
            self.unwritten.clear();
        }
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
