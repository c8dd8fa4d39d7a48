//! The sizes of `shaders/lib/board.wgsl`, in words.

use crate::gpu::runtime::{Binding, Recording, Scratch};

/// For each state.
pub(crate) const BOARD_WORDS: usize = 268;
/// For each screened state: those, and its seeds.
pub(crate) const SCREENED_WORDS: usize = BOARD_WORDS + 256;
/// The flag of a state on which a row passed its bound.
pub(crate) const VIOLATED: u32 = 1;

pub(crate) fn binding(recording: &mut Recording, words: usize) -> (u32, Binding) {
    (13, recording.scratch(Scratch::Board, 4 * words))
}
