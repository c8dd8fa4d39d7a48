//! The kernels that `bookend tune` times. All stay within WebGPU's default limits.

use super::kernel::Kernel;
use crate::device::DeviceKind;
use crate::gpu::runtime::Abilities;
use kernels::format::Format;

/// Sums of a workgroup that fit its memory.
const MOST_SUMS: usize = 4096;
/// The rows at which the choices that do not depend on the sizes are tried.
const USUAL_ROWS: usize = 4;

/// Every kernel worth timing at a batch size.
pub(crate) fn all(kind: DeviceKind, abilities: Abilities, format: Format, batch: usize) -> Vec<Kernel> {
    let mut kernels = streaming(kind, abilities, format, batch);
    let takes_matrices = (format == Format::F16 || format.code_span().is_some()) && batch >= 8;
    kernels.extend(abilities.matrices.filter(|_| takes_matrices).map(Kernel::Matrices));
    kernels.extend(tiled(format, batch));
    kernels
}

/// Whether [`all`] lists a kernel on some device. Sizes from a file must pass this to reach a shader.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn include(kernel: Kernel, kind: DeviceKind, format: Format, batch: usize) -> bool {
    let matrices = if let Kernel::Matrices(matrices) = kernel { Some(matrices) } else { None };
    let abilities = |subgroups| Abilities { subgroups, native_half: true, fast_bytes: true, matrices };
    [true, false].into_iter().any(|has| all(kind, abilities(has), format, batch).contains(&kernel))
}

fn streaming(kind: DeviceKind, abilities: Abilities, format: Format, batch: usize) -> Vec<Kernel> {
    let lanes_and_teams: &[_] = match (kind, batch) {
        (DeviceKind::Software, _) => &[(1, 32)],
        (_, ..=16) => &[(8, 8), (16, 4), (32, 2), (16, 8), (32, 4)],
        _ => &[],
    };
    let has_codes = format.code_span().is_some();
    let mut kernels = Vec::new();
    for (&(lanes, teams), rows) in lanes_and_teams.iter().flat_map(|team| [1, 2, 4, 8].map(|rows| (team, rows))) {
        for tokens in [8, 16].map(|most| batch.next_power_of_two().min(most)) {
            let sized =
                |subgroups, bytes, halves| Kernel::Stream { lanes, teams, rows, tokens, subgroups, bytes, halves };
            let subgroups = abilities.subgroups && lanes > 1;
            let variants = [
                sized(subgroups, false, false),
                sized(subgroups, has_codes, false),
                sized(subgroups, false, has_codes && abilities.native_half),
                sized(subgroups && rows != USUAL_ROWS, false, false),
            ];
            for kernel in variants {
                if (lanes == 1 || lanes * teams * rows * tokens <= MOST_SUMS) && !kernels.contains(&kernel) {
                    kernels.push(kernel);
                }
            }
        }
    }
    kernels
}

fn tiled(format: Format, batch: usize) -> Vec<Kernel> {
    let mut kernels = Vec::new();
    for [row_threads, token_threads, rows, tokens] in
        [[32, 2, 2, 4], [16, 4, 4, 4], [32, 2, 2, 8], [16, 4, 4, 8], [8, 8, 8, 8], [16, 8, 4, 8], [16, 16, 4, 4]]
    {
        if batch >= 4 && token_threads * tokens <= batch.next_power_of_two().max(8) {
            let sized = |bytes| Kernel::Tiled { row_threads, token_threads, rows, tokens, bytes };
            kernels.push(sized(false));
            kernels.extend(format.code_span().map(|_| sized(true)));
        }
    }
    kernels
}
