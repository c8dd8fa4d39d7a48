//! The probes of a device's ceilings.

use crate::gpu::memory::Resident;
use crate::gpu::runtime::{Profile, Program, Recording, THREADS};

/// 16-byte loads for each thread of the read.
const READ_LOADS: usize = 16;
/// Turns of 128 flops for each thread of the arithmetic.
const ARITHMETIC_TURNS: usize = 512;
/// The flops of one workgroup of [`arithmetic`].
pub(crate) const WORKGROUP_FLOPS: f64 = (THREADS * ARITHMETIC_TURNS * 128) as f64;

/// Those of [`read`], [`arithmetic`] and [`chase`].
pub(crate) fn programs() -> [Program; 3] {
    [
        Program::new("measure/read").constant("THREADS", THREADS).constant("LOADS", READ_LOADS),
        Program::new("measure/arithmetic").constant("THREADS", THREADS).constant("TURNS", ARITHMETIC_TURNS),
        Program::new("measure/chase"),
    ]
}

/// Only reads a table, this many times over.
pub(crate) fn read(profile: Profile, table: &Resident, passes: usize) -> Recording {
    let ([program, ..], mut recording) = (programs(), Recording::new("measure bandwidth", profile));
    let word = recording.output(1).binding(4);
    for piece in (0..passes).flat_map(|_| &table.pieces) {
        let workgroups = (piece.binding.size as usize).div_ceil(THREADS * READ_LOADS * 16);
        recording.dispatch(program.clone(), [(0, piece.binding.clone()), (3, word.clone())], [workgroups, 1]);
    }
    recording
}

/// Only multiplies and adds.
pub(crate) fn arithmetic(profile: Profile, workgroups: usize) -> Recording {
    let ([_, program, _], mut recording) = (programs(), Recording::new("measure arithmetic", profile));
    let word = recording.output(1).binding(4);
    recording.dispatch(program, [(3, word)], [workgroups, 1]);
    recording
}

/// Reads of a table's first piece, each of which waits for the one before.
pub(crate) fn chase(profile: Profile, table: &Resident, reads: u32, seed: u32) -> Recording {
    let ([.., program], mut recording) = (programs(), Recording::new("measure latency", profile));
    let word = recording.output(1).binding(4);
    let bindings = [(0, table.pieces[0].binding.clone()), (2, recording.input(&[reads, seed])), (3, word)];
    recording.dispatch(program, bindings, [1, 1]);
    recording
}
