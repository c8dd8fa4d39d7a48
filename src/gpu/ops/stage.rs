//! Copying hidden states into the order in which a kernel reads them.

use std::ops::Range;

use super::board::{self, BOARD_WORDS};
use super::kernel::{Form, Kernel};
use crate::gpu::memory::Decoder;
use crate::gpu::runtime::{Binding, Place, Program, Recording, Scratch, THREADS, parameters};

parameters! {
    struct Staging {
        first_value: u32,
        are_halves: u32,
        span_stride: u32,
        quad_stride: u32,
        clears_board: u32,
    }
}

/// Where hidden states start, as `[token][width]`.
#[derive(Clone)]
pub(crate) struct Hidden {
    pub place: Place,
    pub are_halves: bool,
    /// The values there to skip.
    pub skipped: u64,
}

impl From<Place> for Hidden {
    fn from(place: Place) -> Self {
        Hidden { place, are_halves: false, skipped: 0 }
    }
}

impl Hidden {
    /// States that go to the GPU with the recording.
    pub fn sent(recording: &mut Recording, states: &[f32]) -> Hidden {
        recording.input(states).start.into()
    }

    pub fn skip_values(&self, values: usize) -> Hidden {
        Hidden { skipped: self.skipped + values as u64, ..self.clone() }
    }

    /// The bindings of `shaders/lib/states.wgsl` for some of the states.
    pub(crate) fn bindings(
        &self,
        recording: &mut Recording,
        states: Range<usize>,
        width: usize,
        staging: Staging,
    ) -> [(u32, Binding); 2] {
        let [start, end] = [states.start, states.end].map(|state| self.skipped + state as u64 * width as u64);
        let window = self.place.window_of(start..end, self.are_halves);
        let staging = Staging { first_value: window.first, are_halves: self.are_halves.into(), ..staging };
        [(1, recording.parameters(staging)), (2, window.binding)]
    }
}

impl Staging {
    pub(crate) fn for_kernel(decoder: Decoder, kernel: Kernel) -> Staging {
        let (span_stride, quad_stride) = match kernel {
            Kernel::Stream { .. } => (1, decoder.spans()),
            Kernel::Tiled { .. } | Kernel::Matrices(_) => (decoder.span_quads(), 1),
        };
        Staging { span_stride: span_stride as u32, quad_stride: quad_stride as u32, ..Default::default() }
    }
}

/// Gives a program what `shaders/project/staged.wgsl` needs, and the file for a kernel's form.
pub(crate) fn staging(program: Program, decoder: Decoder, kernel: Kernel) -> Program {
    let form = kernel.form(decoder.format);
    let file = match form {
        Form::Floats => "project/stage_floats",
        Form::ForCodes => "project/stage_codes",
        Form::Bytes => "project/stage_bytes",
    };
    decoder.by_bits().reading(program).choose("staging", file).constant("TOKEN_SLOTS", form.slots(decoder))
}

pub(crate) fn program(decoder: Decoder, kernel: Kernel) -> Program {
    staging(Program::new("project/stage"), decoder, kernel).constant("THREADS", THREADS)
}

/// Room for this many staged states.
pub(crate) fn staged(recording: &mut Recording, decoder: Decoder, states: usize) -> Binding {
    recording.scratch(Scratch::StagedStates, states * decoder.most_slots() * 16)
}

/// Some states, on their way to a kernel.
pub(crate) struct Stage<'a> {
    pub hidden: &'a Hidden,
    pub states: Range<usize>,
    pub decoder: Decoder,
    pub kernel: Kernel,
    /// Whether they are to be sampled.
    pub clears_board: bool,
}

impl Stage<'_> {
    /// Gives the staged states.
    pub fn record(self, recording: &mut Recording) -> Binding {
        let Stage { hidden, states, decoder, kernel, clears_board } = self;
        let count = states.len();
        let staged = staged(recording, decoder, count);
        let staging = Staging { clears_board: clears_board.into(), ..Staging::for_kernel(decoder, kernel) };
        let mut bindings = hidden.bindings(recording, states, decoder.width, staging).to_vec();
        bindings.push((3, staged.clone()));
        bindings.push(board::binding(recording, if clears_board { count * BOARD_WORDS } else { 1 }));
        let threads = if kernel.form(decoder.format) == Form::Floats { decoder.quads() } else { decoder.spans() };
        recording.dispatch(program(decoder, kernel), bindings, [threads.div_ceil(THREADS), count]);
        staged
    }
}
