//! The kernel that each class of device gets until it is tuned. `scripts/compilers` gives the counts behind these.

use super::kernel::Kernel;
use crate::device::DeviceKind;
use crate::gpu::memory::Decoder;
use crate::gpu::runtime::{Profile, Vendor};

const THREADS: usize = 64;

/// With `exact`, it rounds nothing.
pub(crate) fn kernel(profile: Profile, decoder: Decoder, batch: usize, exact: bool) -> Kernel {
    let tokens = batch.next_power_of_two();
    if profile.kind == DeviceKind::Software {
        return on_software(32, 4, tokens.min(8));
    }
    let has_codes = decoder.format.code_span().is_some();
    let bytes = has_codes && profile.abilities.fast_bytes && !exact;
    let tiled = |token_threads, tokens| Kernel::Tiled { row_threads: 16, token_threads, rows: 4, tokens, bytes };
    match tokens {
        ..=8 => {
            // Four turns or more for each thread keep the reduction small. Eight threads still span a cache line.
            let lanes = 1 << (decoder.spans() / 4).clamp(8, 32).ilog2();
            Kernel::Stream {
                lanes,
                teams: THREADS / lanes,
                rows: rows(profile.vendor, has_codes, tokens),
                tokens,
                subgroups: profile.abilities.subgroups,
                bytes,
                halves: has_codes && !bytes && widens_by_halves(profile),
            }
        }
        16 => tiled(4, 4),
        32 => tiled(4, 8),
        _ => tiled(8, 8),
    }
}

/// More rows share each load of a state, and take more registers, which leaves room for fewer threads.
fn rows(vendor: Vendor, has_codes: bool, tokens: usize) -> usize {
    match (vendor, has_codes, tokens) {
        // Its registers are the fewest for a thread, and its loads are cheap.
        (Vendor::Amd | Vendor::Qualcomm | Vendor::Intel, true, 1) => 2,
        (Vendor::Apple | Vendor::Nvidia, _, 1) => 8,
        (_, false, 2 | 4) => 8,
        _ => 4,
    }
}

/// AMD converts a byte in one instruction at the full rate. Apple's and NVIDIA's conversions run at a quarter of it.
pub(super) fn widens_by_halves(profile: Profile) -> bool {
    matches!(profile.vendor, Vendor::Apple | Vendor::Nvidia) && profile.abilities.native_half
}

/// Whether a sketch is scanned with packed byte products. Most GPUs behind a browser have an instruction for them.
pub(super) fn scans_bytes(profile: Profile) -> bool {
    profile.abilities.fast_bytes || profile.vendor == Vendor::Unknown
}

/// A software driver runs threads as SIMD lanes. It loads lane by lane unless all read one address, and its barriers
/// are costly. So each thread takes whole rows, and all read the same column of a state.
fn on_software(teams: usize, rows: usize, tokens: usize) -> Kernel {
    Kernel::Stream { lanes: 1, teams, rows, tokens, subgroups: false, bytes: false, halves: false }
}

/// The kernel that rescores a workgroup's few rows. A software driver pays for every row of a tile, used or not.
pub(crate) fn rescoring(profile: Profile, decoder: Decoder) -> Kernel {
    if profile.kind == DeviceKind::Software { on_software(8, 1, 1) } else { kernel(profile, decoder, 1, true) }
}
