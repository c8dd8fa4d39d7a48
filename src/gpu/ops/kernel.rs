//! The projection kernels and their tile sizes. `defaults.rs` and `bookend tune` choose among them.

use serde::{Deserialize, Serialize};

use crate::gpu::memory::Decoder;
use crate::gpu::runtime::matrices::Matrices;
use crate::gpu::runtime::{Abilities, Program};
use kernels::format::Format;

/// The most tokens that a workgroup ranks. As in `shaders/sample/segments.wgsl`.
pub(crate) const SEGMENT_ROWS: usize = 128;
/// The kernels are the same from this many tokens on.
pub(crate) const LARGEST_CLASS: usize = 64;
/// The most sums that a workgroup adds up while it also ranks them: half of WebGPU's workgroup memory.
const RANKING_SUMS: usize = 2048;
const MOST_THREADS: usize = 256;

/// The batch that stands for all those that take the same kernel.
pub(crate) fn class_of(batch: usize) -> usize {
    batch.min(LARGEST_CLASS).next_power_of_two()
}

/// A kernel for each class of batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernels([Kernel; LARGEST_CLASS.ilog2() as usize + 1]);

impl Kernels {
    pub fn by_class(kernel_of: impl Fn(usize) -> Kernel) -> Self {
        Kernels(std::array::from_fn(|power| kernel_of(1 << power)))
    }

    pub fn at(&self, batch: usize) -> Kernel {
        self.0[class_of(batch).ilog2() as usize]
    }

    pub fn round_weights(&self, format: Format) -> bool {
        self.0.iter().any(|kernel| kernel.rounds_weights(format))
    }
}

/// What one workgroup covers.
pub(crate) struct Tile {
    pub rows: usize,
    pub tokens: usize,
}

/// A projection shader and its sizes, which are powers of two. The shaders' headers say what each one means.
///
/// Tuning files hold these, so the names stay as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "shader", rename_all = "snake_case")]
pub(crate) enum Kernel {
    Stream {
        lanes: usize,
        teams: usize,
        rows: usize,
        tokens: usize,
        subgroups: bool,
        /// Whether it rounds states to bytes, for packed products.
        bytes: bool,
        /// Otherwise, whether codes become floats through f16, and not as integers.
        #[serde(default)]
        halves: bool,
    },
    /// Both sides of the tile are at least 8.
    Tiled {
        row_threads: usize,
        token_threads: usize,
        rows: usize,
        tokens: usize,
        #[serde(default)]
        bytes: bool,
    },
    Matrices(Matrices),
}

/// The form in which a kernel takes its states.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Floats,
    /// Floats in the order of a format's codes, and their sums.
    ForCodes,
    Bytes,
}

impl Form {
    /// The slots of 16 bytes that a state takes.
    pub fn slots(self, decoder: Decoder) -> usize {
        match self {
            Form::Floats => decoder.quads(),
            Form::ForCodes => decoder.most_slots(),
            Form::Bytes => 3 * decoder.spans(),
        }
    }
}

/// The file for the slot `widen`.
pub(crate) fn widening(halves: bool) -> &'static str {
    if halves { "lib/widen_halves" } else { "lib/widen_ints" }
}

impl std::fmt::Display for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let extra = |has: bool, text: &'static str| if has { text } else { "" };
        match *self {
            Kernel::Stream { lanes, teams, rows, tokens, subgroups, bytes, halves } => {
                let extras = [extra(subgroups, ", subgroups"), extra(bytes, ", bytes"), extra(halves, ", halves")];
                write!(f, "stream: {teams} teams of {lanes}, {rows} rows x {tokens} tokens{}", extras.concat())
            }
            Kernel::Tiled { row_threads, token_threads, rows, tokens, bytes } => {
                let bytes = extra(bytes, ", bytes");
                write!(f, "tiled: {row_threads} x {token_threads} threads, {rows} rows x {tokens} tokens{bytes}")
            }
            Kernel::Matrices(Matrices { side, .. }) => write!(f, "matrices of {side} x {side}"),
        }
    }
}

impl Kernel {
    pub fn tile(self) -> Tile {
        match self {
            Kernel::Stream { teams, rows, tokens, .. } => Tile { rows: teams * rows, tokens },
            Kernel::Tiled { row_threads, token_threads, rows, tokens, .. } => {
                Tile { rows: row_threads * rows, tokens: token_threads * tokens }
            }
            Kernel::Matrices(Matrices { side, .. }) => Tile { rows: 4 * side, tokens: 2 * side },
        }
    }

    /// The same kernel for `shaders/sample/stream.wgsl`, if it leaves that room in workgroup memory.
    ///
    /// A workgroup takes a whole segment there, so it gets more teams, which keeps as many loads in flight. That changes
    /// no sum.
    pub fn ranking(self) -> Option<Kernel> {
        let Kernel::Stream { lanes, teams, rows, tokens: tokens @ ..=8, subgroups, bytes, halves } = self else {
            return None;
        };
        let most = if lanes == 1 { teams } else { (MOST_THREADS / lanes).min(RANKING_SUMS / (lanes * rows * tokens)) };
        Some(Kernel::Stream { lanes, teams: most.min(SEGMENT_ROWS / rows), rows, tokens, subgroups, bytes, halves })
    }

    pub(crate) fn form(self, format: Format) -> Form {
        match self {
            Kernel::Stream { bytes: true, .. } | Kernel::Tiled { bytes: true, .. } => Form::Bytes,
            Kernel::Stream { .. } if format.code_span().is_some() => Form::ForCodes,
            _ => Form::Floats,
        }
    }

    /// Gives a program the kernel's sizes and choices.
    pub fn sizing(self, program: Program, decoder: Decoder) -> Program {
        let form = self.form(decoder.format);
        let program = program.constant("TOKEN_SLOTS", form.slots(decoder));
        let multiply = match form {
            Form::Floats => "project/multiply_floats",
            Form::ForCodes => "project/multiply_codes",
            Form::Bytes => "project/multiply_bytes",
        };
        match self {
            Kernel::Stream { lanes, teams, rows, tokens, subgroups, halves, .. } => program
                .choose("fold", if subgroups { "project/fold_subgroup" } else { "project/fold_none" })
                .choose("multiply", multiply)
                .choose("widen", widening(halves))
                .constant("LANES", lanes)
                .constant("TEAMS", teams)
                .constant("ROWS", rows)
                .constant("TOKENS", tokens),
            Kernel::Tiled { row_threads, token_threads, rows, tokens, bytes } => program
                .choose("tiles", if bytes { "project/tiles_bytes" } else { "project/tiles_floats" })
                .constant("ROW_THREADS", row_threads)
                .constant("TOKEN_THREADS", token_threads)
                .constant("ROWS", rows)
                .constant("TOKENS", tokens),
            Kernel::Matrices(Matrices { side, threads }) => program
                .choose("matrix_types", if side == 8 { "project/matrix_types_8" } else { "project/matrix_types_16" })
                .constant("THREADS", threads)
                .constant("ROUNDS_TO_HALVES", self.rounds_weights(decoder.format).into()),
        }
    }

    /// Whether it rounds states, or weights too.
    pub fn rounds(self, format: Format) -> bool {
        self.form(format) == Form::Bytes || self.rounds_weights(format)
    }

    /// Cooperative matrices take f16.
    pub fn rounds_weights(self, format: Format) -> bool {
        matches!(self, Kernel::Matrices(_)) && format != Format::F16
    }

    pub fn runs_with(self, abilities: Abilities) -> bool {
        match self {
            Kernel::Stream { subgroups, halves, .. } => {
                (abilities.subgroups || !subgroups) && (abilities.native_half || !halves)
            }
            Kernel::Tiled { .. } => true,
            Kernel::Matrices(matrices) => abilities.matrices == Some(matrices),
        }
    }
}
