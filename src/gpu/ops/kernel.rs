//! Which projection kernel to use, and with what tile sizes.

use serde::{Deserialize, Serialize};

use super::selection::BLOCK_ROWS;
use crate::device::DeviceKind;
use crate::format::Format;
use crate::gpu::memory::Decoder;
use crate::gpu::runtime::matrices::Matrices;
use crate::gpu::runtime::{Abilities, Profile, Program};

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
    },
    /// Both sides of the tile are at least 8.
    Tiled {
        row_threads: usize,
        token_threads: usize,
        rows: usize,
        tokens: usize,
    },
    Matrices(Matrices),
}

impl std::fmt::Display for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Kernel::Stream { lanes, teams, rows, tokens, subgroups, bytes } => {
                let extras = [if subgroups { ", subgroups" } else { "" }, if bytes { ", bytes" } else { "" }].concat();
                write!(f, "stream: {teams} teams of {lanes}, {rows} rows x {tokens} tokens{extras}")
            }
            Kernel::Tiled { row_threads, token_threads, rows, tokens } => {
                write!(f, "tiled: {row_threads} x {token_threads} threads, {rows} rows x {tokens} tokens")
            }
            Kernel::Matrices(Matrices { side, .. }) => write!(f, "matrices of {side} x {side}"),
        }
    }
}

impl Kernel {
    pub fn tile(self) -> Tile {
        match self {
            Kernel::Stream { teams, rows, tokens, .. } => Tile { rows: teams * rows, tokens },
            Kernel::Tiled { row_threads, token_threads, rows, tokens } => {
                Tile { rows: row_threads * rows, tokens: token_threads * tokens }
            }
            Kernel::Matrices(Matrices { side, .. }) => Tile { rows: 4 * side, tokens: 2 * side },
        }
    }

    /// The same kernel for `shaders/sample/stream.wgsl`, if it leaves that room in workgroup memory.
    ///
    /// A workgroup takes a whole block there, so it gets more teams, which keeps as many loads in flight. That changes
    /// no sum.
    pub fn ranking(self) -> Option<Kernel> {
        let Kernel::Stream { lanes, teams, rows, tokens: tokens @ ..=8, subgroups, bytes } = self else { return None };
        let most = if lanes == 1 { teams } else { (MOST_THREADS / lanes).min(RANKING_SUMS / (lanes * rows * tokens)) };
        Some(Kernel::Stream { lanes, teams: most.min(BLOCK_ROWS / rows), rows, tokens, subgroups, bytes })
    }

    /// Gives a program the kernel's sizes and choices.
    pub fn sizing(self, program: Program, format: Format) -> Program {
        match self {
            Kernel::Stream { lanes, teams, rows, tokens, subgroups, bytes } => program
                .choose("fold", if subgroups { "project/fold_subgroup" } else { "project/fold_none" })
                .choose("multiply", if bytes { "project/multiply_bytes" } else { "project/multiply_floats" })
                .constant("LANES", lanes)
                .constant("TEAMS", teams)
                .constant("ROWS", rows)
                .constant("TOKENS", tokens)
                .constant("CODE_BIAS", if format == Format::Q8_0 { 128 } else { 0 }),
            Kernel::Tiled { row_threads, token_threads, rows, tokens } => program
                .constant("ROW_THREADS", row_threads)
                .constant("TOKEN_THREADS", token_threads)
                .constant("ROWS", rows)
                .constant("TOKENS", tokens),
            Kernel::Matrices(Matrices { side, threads }) => program
                .choose("matrix_types", if side == 8 { "project/matrix_types_8" } else { "project/matrix_types_16" })
                .constant("THREADS", threads),
        }
    }

    pub fn rounds(self) -> bool {
        matches!(self, Kernel::Stream { bytes: true, .. })
    }

    pub fn runs_with(self, abilities: Abilities) -> bool {
        match self {
            Kernel::Stream { subgroups, .. } => abilities.subgroups || !subgroups,
            Kernel::Tiled { .. } => true,
            Kernel::Matrices(matrices) => abilities.matrices == Some(matrices),
        }
    }

    /// Whether [`Kernel::candidates`] lists it on some device. Sizes from a file must pass this to reach a shader.
    pub fn is_candidate(self, kind: DeviceKind, format: Format, batch: usize) -> bool {
        let matrices = if let Kernel::Matrices(matrices) = self { Some(matrices) } else { None };
        let abilities = |subgroups| Abilities { subgroups, native_half: true, matrices };
        [true, false].into_iter().any(|has| Kernel::candidates(kind, abilities(has), format, batch).contains(&self))
    }

    /// Every kernel worth timing at a batch size, within WebGPU's default limits.
    pub fn candidates(kind: DeviceKind, abilities: Abilities, format: Format, batch: usize) -> Vec<Kernel> {
        let (most_tokens, is_software) = (batch.next_power_of_two(), kind == DeviceKind::Software);
        let mut kernels = Vec::new();
        let teams: &[_] = match (is_software, batch) {
            (true, _) => &[(1, 32)],
            (_, ..=16) => &[(8, 8), (16, 4), (32, 2), (16, 8), (32, 4)],
            _ => &[],
        };
        for (&(lanes, teams), rows) in teams.iter().flat_map(|team| [1, 2, 4, 8].map(|rows| (team, rows))) {
            for tokens in [8, 16].map(|most| most_tokens.min(most)) {
                let subgroups = abilities.subgroups && lanes > 1;
                // The plain reduction is tried at one size.
                let variants = [(subgroups, false), (subgroups, format.may_round()), (subgroups && rows != 4, false)];
                for (subgroups, bytes) in variants {
                    let kernel = Kernel::Stream { lanes, teams, rows, tokens, subgroups, bytes };
                    if (lanes == 1 || lanes * teams * rows * tokens <= 4096) && !kernels.contains(&kernel) {
                        kernels.push(kernel);
                    }
                }
            }
        }
        kernels.extend(abilities.matrices.filter(|_| format == Format::F16 && batch >= 8).map(Kernel::Matrices));
        for [row_threads, token_threads, rows, tokens] in
            [[32, 2, 2, 4], [16, 4, 4, 4], [32, 2, 2, 8], [16, 4, 4, 8], [8, 8, 8, 8], [16, 8, 4, 8], [16, 16, 4, 4]]
        {
            if batch >= 4 && token_threads * tokens <= most_tokens.max(8) {
                kernels.push(Kernel::Tiled { row_threads, token_threads, rows, tokens });
            }
        }
        kernels
    }

    /// The kernel that rescores a workgroup's few rows. A software driver pays for every row of a tile, used or not.
    pub fn rescoring(profile: Profile, decoder: Decoder) -> Kernel {
        match Kernel::choose(profile, decoder, 1) {
            Kernel::Stream { lanes: 1, .. } => {
                Kernel::Stream { lanes: 1, teams: 8, rows: 1, tokens: 1, subgroups: false, bytes: false }
            }
            default => default,
        }
    }

    /// The default.
    pub fn choose(Profile { kind, abilities, .. }: Profile, decoder: Decoder, batch: usize) -> Kernel {
        let tokens = batch.next_power_of_two();
        if kind == DeviceKind::Software {
            // Such a driver runs threads as SIMD lanes. It loads lane by lane unless all read one address, and its
            // barriers are costly. So each thread takes whole rows, and all read the same column of a state.
            return Kernel::Stream {
                lanes: 1,
                teams: 32,
                rows: 4,
                tokens: tokens.min(8),
                subgroups: false,
                bytes: false,
            };
        }
        match tokens {
            ..=8 => {
                // Four turns or more for each thread keep the reduction small. Eight threads still span a cache line.
                let lanes = 1 << (decoder.spans() / 4).clamp(8, 32).ilog2();
                // With more tokens, more rows share each load of a state, as far as 32 sums in registers allow.
                let rows = if matches!(tokens, 2 | 4) { 8 } else { 4 };
                Kernel::Stream { lanes, teams: 64 / lanes, rows, tokens, subgroups: abilities.subgroups, bytes: false }
            }
            16 => Kernel::Tiled { row_threads: 16, token_threads: 4, rows: 4, tokens: 4 },
            32 => Kernel::Tiled { row_threads: 16, token_threads: 4, rows: 4, tokens: 8 },
            _ => Kernel::Tiled { row_threads: 16, token_threads: 8, rows: 4, tokens: 8 },
        }
    }
}
