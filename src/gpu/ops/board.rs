//! The sizes of `shaders/lib/board.wgsl`, in words.

use crate::gpu::runtime::{Binding, Recording, Scratch};

/// For each state.
pub(crate) const BOARD_WORDS: usize = 264;
/// Where the copy of a screened state starts, after its seeds.
pub(crate) const STATE: usize = BOARD_WORDS + 256;

pub(super) fn binding(recording: &mut Recording, words: usize) -> (u32, Binding) {
    (13, recording.scratch(Scratch::Board, 4 * words))
}
