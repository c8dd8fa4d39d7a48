//! Carrying out recordings: the memory that they name, their one write of parameters, and their passes.

use wgpu::BufferUsages;

use super::buffer::Entry;
use super::recording::{Command, Source};
use super::{BINDING_ALIGNMENT, Binding, Buffer, Gpu, Program, Recording, SEAL_BITS, Scratch, Workspace, parameters};
use crate::error::{Error, Result};

/// The output follows the status word in one buffer, so that one copy brings both back.
pub(super) const OUTPUT_START: u64 = BINDING_ALIGNMENT;
const LEAST_PAGE_BYTES: u64 = 64 << 10;

const WRITABLE: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);
const SENT: BufferUsages = BufferUsages::UNIFORM.union(BufferUsages::STORAGE).union(BufferUsages::COPY_DST);

parameters! {
    struct Sealing {
        seal: u32,
    }
}

pub(crate) fn seal_program() -> Program {
    Program::new("lib/seal")
}

/// A recording that is ready to encode.
pub(crate) struct Prepared {
    label: String,
    steps: Vec<Step>,
}

enum Step {
    Pass(Vec<Dispatch>),
    Clear(Entry),
    CopyOut(Entry, wgpu::Buffer),
}

struct Dispatch {
    pipeline: wgpu::ComputePipeline,
    bind_group: wgpu::BindGroup,
    workgroups: [usize; 2],
}

/// Where a recording's parameters and inputs have gone.
struct Sent {
    page: wgpu::Buffer,
    parameters: u64,
    inputs: u64,
}

impl Workspace {
    pub fn new(gpu: &Gpu, seals: bool) -> Self {
        Workspace {
            pages: Vec::new(),
            page: 0,
            taken: 0,
            scratch: Default::default(),
            status_and_output: gpu.buffer("status", 4, WRITABLE),
            seals,
            seal: 0,
            was_refused: false,
        }
    }

    /// Adds a recording to the app's encoder. What goes wrong is an error here, and then nothing is added; it never
    /// reaches the device's handler. In a browser, where errors come late, it does.
    pub fn encode(&mut self, gpu: &Gpu, mut recording: Recording, encoder: &mut wgpu::CommandEncoder) -> Result<()> {
        let earlier_seal = self.seal;
        let prepared = gpu.checked_now(|| self.prepare(gpu, &mut recording));
        let prepared = self.settle(gpu, &recording, prepared).inspect_err(|_| self.seal = earlier_seal)?;
        prepared.encode(encoder, None);
        Ok(())
    }

    /// Judges how a recording was prepared. After a failure, nothing is kept that could fail later calls too.
    pub(super) fn settle<T>(&mut self, gpu: &Gpu, recording: &Recording, outcome: Result<T>) -> Result<T> {
        let was_refused = std::mem::take(&mut self.was_refused);
        if was_refused || outcome.is_err() {
            (self.pages, self.scratch) = Default::default();
            self.reset();
            gpu.forget(recording.programs());
        }
        // wgpu reports no error on a lost device. Only its refusal of a write shows it.
        if was_refused && !outcome.as_ref().is_err_and(Error::is_out_of_memory) { Err(gpu.lose()) } else { outcome }
    }

    /// Makes all that a recording needs, and queues its write. wgpu's errors must go to [`Workspace::settle`].
    pub(super) fn prepare(&mut self, gpu: &Gpu, recording: &mut Recording) -> Prepared {
        if self.seals {
            self.add_seal(recording);
        }
        self.make_room(gpu, recording);
        let sent = self.send(gpu, recording);
        let mut steps = Vec::new();
        for command in &recording.commands {
            match command {
                Command::Clear(memory) => steps.push(Step::Clear(self.locate(&sent, 0, memory))),
                Command::CopyOut(from, to) => steps.push(Step::CopyOut(self.locate(&sent, 0, from), to.clone())),
                Command::Dispatch { .. } if gpu.quirks().runs_nothing => {}
                Command::Dispatch { program, bindings, workgroups } => {
                    let pipeline = gpu.pipeline(program);
                    let entries = bindings.iter().map(|(number, binding)| self.locate(&sent, *number, binding));
                    let are_ours = bindings.iter().all(|(_, binding)| !matches!(binding.start.source, Source::Apps(_)));
                    #[cfg(test)]
                    let entries = entries.chain(gpu.watch_entry());
                    let bind_group = gpu.bind_groups.get(&gpu.device, &pipeline, entries.collect(), are_ours);
                    let dispatch = Dispatch { pipeline: pipeline.raw, bind_group, workgroups: *workgroups };
                    match steps.last_mut() {
                        Some(Step::Pass(dispatches)) => dispatches.push(dispatch),
                        _ => steps.push(Step::Pass(vec![dispatch])),
                    }
                }
            }
        }
        Prepared { label: recording.label.clone(), steps }
    }

    fn add_seal(&mut self, recording: &mut Recording) {
        let least = !SEAL_BITS + 1;
        self.seal = self.seal.wrapping_add(least).max(least);
        if let Some(offset) = recording.seal_offset {
            recording.parameters.bytes[offset..][..4].copy_from_slice(&self.seal.to_le_bytes());
        } else {
            let bindings = [(1, recording.parameters(Sealing { seal: self.seal })), recording.status()];
            recording.dispatch(seal_program(), bindings, [1, 1]);
        }
    }

    /// Replaces the buffers that are too small. Calls that are already encoded keep the old ones alive.
    fn make_room(&mut self, gpu: &Gpu, recording: &Recording) {
        for ((buffer, label), size) in self.scratch.iter_mut().zip(Scratch::LABELS).zip(recording.scratch) {
            if buffer.as_ref().map_or(0, |buffer| buffer.raw().size()) < size {
                *buffer = Some(gpu.buffer(label, size, WRITABLE));
            }
        }
        if recording.output_bytes > 0 && self.status().size() < OUTPUT_START + recording.output_bytes {
            let size = OUTPUT_START + recording.output_bytes.next_power_of_two();
            self.status_and_output = gpu.buffer("status and output", size, WRITABLE);
        }
    }

    /// Queues the one write of a recording.
    fn send(&mut self, gpu: &Gpu, recording: &Recording) -> Sent {
        let [parameters, inputs] = [&recording.parameters, &recording.inputs];
        let parameter_bytes = parameters.bytes.len();
        let len = (parameter_bytes + inputs.bytes.len()) as u64;
        let extent = parameters.extent.max(parameter_bytes as u64 + inputs.extent).max(len);
        let page = self.page_with_room(gpu, extent);
        let start = self.taken;
        self.taken += len;
        if let Some(len) = wgpu::BufferSize::new(len) {
            match gpu.queue.write_buffer_with(&page, start, len) {
                Some(mut view) => {
                    view.slice(..parameter_bytes).copy_from_slice(&parameters.bytes);
                    view.slice(parameter_bytes..).copy_from_slice(&inputs.bytes);
                }
                None => self.was_refused = true,
            }
        }
        Sent { page, parameters: start, inputs: start + parameter_bytes as u64 }
    }

    fn page_with_room(&mut self, gpu: &Gpu, bytes: u64) -> wgpu::Buffer {
        let has_room =
            |pages: &[Buffer], page: usize, end| pages.get(page).is_some_and(|page| end <= page.raw().size());
        if self.taken > 0 && !has_room(&self.pages, self.page, self.taken + bytes) {
            (self.page, self.taken) = (self.page + 1, 0);
        }
        if !has_room(&self.pages, self.page, self.taken + bytes) {
            self.pages.truncate(self.page);
            self.pages.push(gpu.buffer(
                "parameters and inputs",
                (bytes + bytes / 4).next_multiple_of(LEAST_PAGE_BYTES),
                SENT,
            ));
        }
        self.pages[self.page].raw().clone()
    }

    fn locate(&self, sent: &Sent, number: u32, binding: &Binding) -> Entry {
        let (buffer, start) = match &binding.start.source {
            Source::Parameters => (&sent.page, sent.parameters),
            Source::Inputs => (&sent.page, sent.inputs),
            Source::Scratch(kind) => (self.scratch[*kind as usize].as_ref().expect("room was made").raw(), 0),
            Source::Output => (self.status(), OUTPUT_START),
            Source::Status => (self.status(), 0),
            Source::Ours(buffer) => (buffer.raw(), 0),
            Source::Apps(buffer) => (buffer, 0),
        };
        Entry { binding: number, buffer: buffer.clone(), offset: start + binding.start.offset, size: binding.size }
    }
}

impl Prepared {
    /// wgpu puts a barrier between any two commands that depend on each other. Timestamps go around the first pass.
    pub(super) fn encode(
        self,
        encoder: &mut wgpu::CommandEncoder,
        mut stamps: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) {
        for step in self.steps {
            match step {
                Step::Clear(memory) => encoder.clear_buffer(&memory.buffer, memory.offset, Some(memory.size)),
                Step::CopyOut(from, to) => encoder.copy_buffer_to_buffer(&from.buffer, from.offset, &to, 0, from.size),
                Step::Pass(dispatches) => {
                    let descriptor =
                        wgpu::ComputePassDescriptor { label: Some(&self.label), timestamp_writes: stamps.take() };
                    let mut pass = encoder.begin_compute_pass(&descriptor);
                    for Dispatch { pipeline, bind_group, workgroups: [x, y] } in dispatches {
                        pass.set_pipeline(&pipeline);
                        pass.set_bind_group(0, &bind_group, &[]);
                        pass.dispatch_workgroups(x as u32, y as u32, 1);
                    }
                }
            }
        }
    }
}
