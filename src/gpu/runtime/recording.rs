//! The commands of a call, as plain data. Making a recording touches no device.

use std::ops::Range;

use bytemuck::Pod;

use super::{BINDING_ALIGNMENT, Buffer, Profile, Program};

/// Where every shader has the status word.
pub(super) const STATUS_BINDING: u32 = 15;

/// The memory that a binding shows. A [`Workspace`](super::Workspace) provides all but the last two.
#[derive(Clone)]
pub(super) enum Source {
    Parameters,
    Inputs,
    Scratch(Scratch),
    Output,
    Status,
    Ours(Buffer),
    Apps(wgpu::Buffer),
}

/// Memory that dispatches pass results on in. They run in order, so all calls can share it.
#[derive(Clone, Copy)]
pub(crate) enum Scratch {
    StagedStates,
    Values,
    Segments,
    Board,
    RowList,
    Probe,
    Bounds,
    Results,
}

impl Scratch {
    pub(super) const LABELS: [&str; 8] =
        ["staged states", "values", "segments", "board", "row list", "probe", "bounds", "results"];
}

/// Where an array of 4-byte values starts.
#[derive(Clone)]
pub(crate) struct Place {
    pub(super) source: Source,
    /// In bytes; a multiple of 4.
    pub offset: u64,
}

/// Some memory, for a shader to see.
#[derive(Clone)]
pub(crate) struct Binding {
    pub start: Place,
    pub size: u64,
}

/// A binding, and the index in it of the first value that was asked for.
pub(crate) struct Window {
    pub binding: Binding,
    pub first: u32,
}

impl Buffer {
    pub fn whole(&self) -> Binding {
        self.start().binding(self.raw().size())
    }

    pub fn start(&self) -> Place {
        Place { source: Source::Ours(self.clone()), offset: 0 }
    }
}

impl Place {
    pub fn in_apps_buffer(buffer: &wgpu::Buffer, offset: u64) -> Place {
        Place { source: Source::Apps(buffer.clone()), offset }
    }

    /// Whether both are in one buffer of the app's.
    pub fn shares_buffer_with(&self, other: &Place) -> bool {
        matches!((&self.source, &other.source), (Source::Apps(first), Source::Apps(second)) if first == second)
    }

    pub fn skip_bytes(&self, bytes: u64) -> Place {
        Place { source: self.source.clone(), offset: self.offset + bytes }
    }

    /// The place is aligned as a binding must be.
    pub fn binding(&self, size: u64) -> Binding {
        Binding { start: self.clone(), size }
    }

    /// Holds `len` values from value `first` on.
    pub fn window(&self, first: u64, len: u64) -> Window {
        let start = self.offset + first * 4;
        let lead = start % BINDING_ALIGNMENT;
        let aligned = Place { source: self.source.clone(), offset: start - lead };
        Window { binding: aligned.binding(lead + len * 4), first: lead as u32 / 4 }
    }

    /// The same for values that may be of 16 bits.
    pub fn window_of(&self, values: Range<u64>, are_halves: bool) -> Window {
        let each = 1 + u64::from(are_halves);
        let words = self.window(values.start / each, values.end.div_ceil(each) - values.start / each);
        Window { binding: words.binding, first: (u64::from(words.first) * each + values.start % each) as u32 }
    }
}

pub(super) enum Command {
    Dispatch { program: Program, bindings: Vec<(u32, Binding)>, workgroups: [usize; 2] },
    Clear(Binding),
    CopyOut(Binding, wgpu::Buffer),
}

/// Bytes that the host sends, in slots that each start as a binding must.
#[derive(Default)]
pub(super) struct Slots {
    pub bytes: Vec<u8>,
    /// Where the furthest binding ends, which may be past the bytes.
    pub extent: u64,
}

impl Slots {
    fn put(&mut self, source: Source, bytes: &[u8], size: u64) -> Binding {
        let offset = self.bytes.len() as u64;
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(BINDING_ALIGNMENT as usize), 0);
        self.extent = self.extent.max(offset + size);
        Place { source, offset }.binding(size)
    }
}

pub(crate) struct Recording {
    pub profile: Profile,
    /// The name of its passes.
    pub(super) label: String,
    pub(super) commands: Vec<Command>,
    /// They come before the inputs, so that an input that grows moves none of them.
    pub(super) parameters: Slots,
    pub(super) inputs: Slots,
    /// The bytes of each kind.
    pub(super) scratch: [u64; Scratch::LABELS.len()],
    pub(super) output_bytes: u64,
    /// Where in the parameters the last command takes a seal to write, if it does.
    pub(super) seal_offset: Option<usize>,
}

impl Recording {
    pub fn new(label: impl Into<String>, profile: Profile) -> Self {
        Recording {
            profile,
            label: label.into(),
            commands: Vec::new(),
            parameters: Slots::default(),
            inputs: Slots::default(),
            scratch: Default::default(),
            output_bytes: 0,
            seal_offset: None,
        }
    }

    /// A uniform.
    pub fn parameters(&mut self, values: impl Pod) -> Binding {
        self.parameter_array(&[values], 1)
    }

    /// A uniform array of `capacity`, of which shaders read only `values`.
    pub fn parameter_array<T: Pod>(&mut self, values: &[T], capacity: usize) -> Binding {
        let size = (capacity * size_of::<T>()).next_multiple_of(16);
        self.parameters.put(Source::Parameters, bytemuck::cast_slice(values), size as u64)
    }

    /// An array that shaders only read.
    pub fn input<T: Pod>(&mut self, values: &[T]) -> Binding {
        let size = self.rounded(size_of_val(values) as u64);
        self.inputs.put(Source::Inputs, bytemuck::cast_slice(values), size)
    }

    pub fn scratch(&mut self, kind: Scratch, bytes: usize) -> Binding {
        let size = self.rounded(bytes as u64);
        self.scratch[kind as usize] = self.scratch[kind as usize].max(size);
        Place { source: Source::Scratch(kind), offset: 0 }.binding(size)
    }

    /// Sizes that differ a little from call to call give the same binding, and so the same bind group.
    fn rounded(&self, bytes: u64) -> u64 {
        bytes.max(BINDING_ALIGNMENT).next_power_of_two().min(self.profile.max_binding).max(bytes)
    }

    /// Room for `values` more results, which a round trip brings back.
    pub fn output(&mut self, values: usize) -> Place {
        let place = Place { source: Source::Output, offset: self.output_bytes };
        self.output_bytes += 4 * values as u64;
        place
    }

    pub fn status(&self) -> (u32, Binding) {
        (STATUS_BINDING, Place { source: Source::Status, offset: 0 }.binding(4))
    }

    pub fn dispatch(&mut self, program: Program, bindings: impl Into<Vec<(u32, Binding)>>, workgroups: [usize; 2]) {
        self.push(Command::Dispatch { program, bindings: bindings.into(), workgroups });
    }

    /// Says that the latest dispatch writes the word at `offset` in its `parameters` as a seal, unless that is zero. If
    /// it stays the last command, the call needs no dispatch for its seal.
    pub fn offer_seal(&mut self, parameters: &Binding, offset: usize) {
        self.seal_offset = Some(parameters.start.offset as usize + offset);
    }

    pub fn clear(&mut self, memory: Binding) {
        self.push(Command::Clear(memory));
    }

    /// Fills a buffer that can be mapped.
    pub fn copy_out(&mut self, from: &Place, to: &wgpu::Buffer) {
        self.push(Command::CopyOut(from.binding(to.size()), to.clone()));
    }

    fn push(&mut self, command: Command) {
        self.seal_offset = None;
        self.commands.push(command);
    }

    /// The program of each dispatch, in order.
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.commands.iter().filter_map(|command| match command {
            Command::Dispatch { program, .. } => Some(program),
            _ => None,
        })
    }

    /// Whether the last dispatch can write the seal.
    #[cfg(test)]
    pub fn seals_itself(&self) -> bool {
        self.seal_offset.is_some()
    }

    #[cfg(test)]
    pub fn scratch_bytes(&self, kind: Scratch) -> u64 {
        self.scratch[kind as usize]
    }
}
