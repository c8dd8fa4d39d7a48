//! Which projection kernel to use, and with what tile sizes.

use serde::{Deserialize, Serialize};

use super::matrices::Matrices;
use super::shader::Decoder;
use crate::device::DeviceKind;
use crate::format::Format;

/// What a device can do beyond baseline WebGPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Abilities {
    /// It has subgroup operations, over runs of adjacent threads.
    pub subgroups: bool,
    /// Its `unpack2x16float` keeps subnormals.
    pub native_half: bool,
    pub matrices: Option<Matrices>,
}

impl Abilities {
    pub const BASELINE: Abilities = Abilities { subgroups: false, native_half: false, matrices: None };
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
    /// The rows and tokens that one workgroup covers.
    pub fn tile(self) -> (usize, usize) {
        match self {
            Kernel::Stream { teams, rows, tokens, .. } => (teams * rows, tokens),
            Kernel::Tiled { row_threads, token_threads, rows, tokens } => (row_threads * rows, token_threads * tokens),
            Kernel::Matrices(Matrices { side, .. }) => (4 * side, 2 * side),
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

    pub fn choose(kind: DeviceKind, abilities: Abilities, decoder: Decoder, batch: usize) -> Kernel {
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

/// The most products in one submission: about a tenth of a second on a slow device of its kind, where drivers reset
/// a device after two seconds.
pub(super) fn products_per_submission(kind: DeviceKind) -> u64 {
    if kind == DeviceKind::Discrete { 1 << 35 } else { 1 << 32 }
}
