//! The backward pass of a gather, and an optimiser's step.

use super::gather::staged_tokens;
use crate::gpu::memory::Piece;
use crate::gpu::runtime::{Binding, Buffer, MAX_WORKGROUPS, Profile, Program, Recording, Scratch, THREADS, parameters};
use crate::lookup::{Bags, Groups, SKIPPED, Step, Terms};

/// The side of a tile of `shaders/train/transpose.wgsl`.
const TILE: usize = 32;
/// The most rows in one dispatch. It also keeps a thread's loop within the 65,535 turns of lavapipe 22.
const MOST_ENTRIES: usize = MAX_WORKGROUPS / 2;

parameters! {
    struct Transposing {
        tokens: u32,
        width: u32,
    }
}

parameters! {
    struct Summing {
        width: u32,
        ways: u32,
        multiplies: u32,
    }
}

parameters! {
    struct Updating {
        width: u32,
        size: f32,
        mean_share: f32,
        square_share: f32,
        epsilon: f32,
    }
}

pub(crate) fn transpose_program() -> Program {
    Program::new("train/transpose").constant("THREADS", THREADS)
}

pub(crate) fn sum_program() -> Program {
    Program::new("train/sum_rows").constant("THREADS", THREADS)
}

pub(crate) fn update_program(is_adam: bool) -> Program {
    let (name, file) = if is_adam { ("adam", "train/adam") } else { ("sgd", "train/sgd") };
    Program::new("train/update").detail(name).choose("direction", file).constant("THREADS", THREADS)
}

/// The most tokens of one [`sum`]. Zero if the bindings are too small for one.
pub(crate) fn terms_at_once(profile: Profile, bags: Bags<'_>, width: usize) -> usize {
    // The list of entries has up to two words for each, and one more.
    staged_tokens(profile, bags, width.max(3)).min(MOST_ENTRIES / bags.ways)
}

/// Its output is `earlier`, which has a row for each of `groups`, with the terms added.
pub(crate) fn sum(profile: Profile, terms: Terms<'_>, groups: &Groups, earlier: &[f32]) -> Recording {
    let mut recording = Recording::new("sum gradients", profile);
    let gradients = record_gradients(&mut recording, terms);
    let sums = recording.output(earlier.len()).binding(size_of_val(earlier) as u64);
    let earlier = recording.input(earlier);
    // With no factors, the shader reads none, but something must be bound.
    let factors = terms.factors.map_or_else(|| earlier.clone(), |factors| recording.input(factors));
    let width = terms.grid.width;
    let summing = Summing { width: width as u32, ways: terms.ways as u32, multiplies: terms.factors.is_some().into() };
    let bindings = [
        (1, recording.parameters(summing)),
        (2, gradients),
        (3, sums),
        (4, recording.input(&entry_list(groups))),
        (5, earlier),
        (6, factors),
    ];
    recording.dispatch(sum_program(), bindings, [width.div_ceil(THREADS), groups.ids.len()]);
    recording
}

/// Sends the gradients, and gives them as `[token][width]`.
fn record_gradients(recording: &mut Recording, terms: Terms<'_>) -> Binding {
    let grid = terms.grid;
    let lines: Vec<_> = (0..grid.lines()[0]).map(|line| &terms.gradients[grid.line(line)]).collect();
    let sent = recording.input(&lines.concat());
    if !grid.channel_first {
        return sent;
    }
    let transposed = recording.scratch(Scratch::Values, 4 * grid.tokens * grid.width);
    let transposing = recording.parameters(Transposing { tokens: grid.tokens as u32, width: grid.width as u32 });
    let bindings = [(1, transposing), (2, sent), (3, transposed.clone())];
    recording.dispatch(transpose_program(), bindings, [grid.width.div_ceil(TILE), grid.tokens.div_ceil(TILE)]);
    transposed
}

/// Binding 4 of `shaders/train/sum_rows.wgsl`.
fn entry_list(Groups { ids, slots }: &Groups) -> Vec<u32> {
    let mut entries: Vec<_> = (0..slots.len() as u32).filter(|&entry| slots[entry as usize] != SKIPPED).collect();
    entries.sort_by_key(|&entry| slots[entry as usize]);
    let start = |slot| (ids.len() + 1 + entries.partition_point(|&entry| slots[entry as usize] < slot)) as u32;
    (0..=ids.len() as u32).map(start).chain(entries.iter().copied()).collect()
}

/// A step on some distinct rows of a piece.
pub(crate) struct Update<'a> {
    pub piece: &'a Piece,
    /// Adam's two, or none.
    pub moments: &'a [Buffer],
    pub step: Step,
    pub ids: &'a [u32],
    pub gradients: &'a [f32],
}

impl Update<'_> {
    pub fn recording(self, profile: Profile) -> Recording {
        let Update { piece, moments, step, ids, gradients } = self;
        let mut recording = Recording::new("update rows", profile);
        let width = gradients.len() / ids.len();
        let [mean_share, square_share, epsilon] = step.adam.unwrap_or_default();
        let updating = Updating { width: width as u32, size: step.size, mean_share, square_share, epsilon };
        let rows: Vec<_> = ids.iter().map(|id| id - piece.rows.start as u32).collect();
        let mut bindings = vec![
            (0, piece.binding.clone()),
            (1, recording.parameters(updating)),
            (2, recording.input(gradients)),
            (3, recording.input(&rows)),
        ];
        bindings.extend((4..).zip(moments.iter().map(Buffer::whole)));
        recording.dispatch(update_program(step.adam.is_some()), bindings, [width.div_ceil(THREADS), ids.len()]);
        recording
    }
}
