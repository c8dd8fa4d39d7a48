//! Which projection kernel to use, and with what tile sizes.

use super::shader::Decoder;
use crate::device::DeviceKind;

/// What a device can do beyond baseline WebGPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Abilities {
    /// It has subgroup operations, over runs of adjacent threads.
    pub subgroups: bool,
    /// Its `unpack2x16float` keeps subnormals.
    pub native_half: bool,
}

impl Abilities {
    pub const BASELINE: Abilities = Abilities { subgroups: false, native_half: false };
}

/// A projection shader and its sizes, which are powers of two. The shaders' headers say what each one means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    Stream {
        lanes: usize,
        teams: usize,
        rows: usize,
        tokens: usize,
        subgroups: bool,
    },
    /// Both sides of the tile are at least 8.
    Tiled {
        row_threads: usize,
        token_threads: usize,
        rows: usize,
        tokens: usize,
    },
}

impl Kernel {
    /// The rows and tokens that one workgroup covers.
    pub fn tile(self) -> (usize, usize) {
        match self {
            Kernel::Stream { teams, rows, tokens, .. } => (teams * rows, tokens),
            Kernel::Tiled { row_threads, token_threads, rows, tokens } => (row_threads * rows, token_threads * tokens),
        }
    }

    /// Every kernel worth timing at a batch size, within WebGPU's default limits.
    pub fn candidates(kind: DeviceKind, abilities: Abilities, batch: usize) -> Vec<Kernel> {
        let most_tokens = batch.next_power_of_two();
        let mut kernels = Vec::new();
        for (lanes, threads) in [(1, 32), (8, 64), (16, 64), (32, 64), (16, 128), (32, 128)] {
            for (rows, tokens) in
                [1, 2, 4, 8].into_iter().flat_map(|rows| [8, 16, 32].map(|most| (rows, most_tokens.min(most))))
            {
                let suits = if kind == DeviceKind::Software { lanes == 1 } else { lanes > 1 && batch <= 16 };
                let kernel = Kernel::Stream {
                    lanes,
                    teams: threads / lanes,
                    rows,
                    tokens,
                    subgroups: abilities.subgroups && lanes > 1,
                };
                if suits && (lanes == 1 || threads * rows * tokens <= 4096) && !kernels.contains(&kernel) {
                    kernels.push(kernel);
                }
            }
        }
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
            return Kernel::Stream { lanes: 1, teams: 32, rows: 4, tokens: tokens.min(8), subgroups: false };
        }
        match tokens {
            ..=8 => {
                // Four turns or more for each thread keep the reduction small. Eight threads still span a cache line.
                let lanes = 1 << (decoder.spans() / 4).clamp(8, 32).ilog2();
                // With more tokens, more rows share each load of a state, as far as 32 sums in registers allow.
                let rows = if matches!(tokens, 2 | 4) { 8 } else { 4 };
                Kernel::Stream { lanes, teams: 64 / lanes, rows, tokens, subgroups: abilities.subgroups }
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
