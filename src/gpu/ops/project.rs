//! A projection: from hidden states to logits.

use std::ops::Range;
use std::sync::Arc;

use super::kernel::{Kernel, Kernels};
use super::stage::{Hidden, Stage};
use crate::gpu::memory::{Decoder, Resident};
use crate::gpu::runtime::{Binding, Buffer, MAX_WORKGROUPS, Place, Profile, Program, Recording, parameters};
use kernels::ranges::cut;

/// The most bytes of states that are staged at once.
const STAGED_BYTES: usize = 8 << 20;
/// The most tokens that are staged at once. The table is read once for each tile of them anyway.
pub(crate) const SLAB_TOKENS: usize = 256;
/// The most host memory that one submission reads: a tenth of a second over a card's bus.
const SHARED_BYTES: usize = 1 << 30;

parameters! {
    struct Projection {
        first_byte: u32,
        first_row: u32,
        rows: u32,
        first_staged: u32,
        tokens: u32,
        first_logit: u32,
        logit_stride: u32,
        has_bias: u32,
        scale: f32,
        soft_cap: f32,
        piece_start: u32,
        first_segment: u32,
        spans: u32,
    }
}

/// A head whose rows a GPU can read.
#[derive(Clone)]
pub(crate) struct GpuHead {
    pub profile: Profile,
    pub table: Arc<Resident>,
    /// For each piece of the table, or empty.
    pub bias: Vec<Buffer>,
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub kernels: Kernels,
}

/// The rows that a projection takes.
#[derive(Clone)]
pub(crate) struct Taken<'a> {
    /// Rows of the table, or with a list, positions in that.
    pub positions: Range<usize>,
    pub list: Option<&'a RowList>,
}

/// The rows that a mask allows, as a list on the GPU.
pub(crate) struct RowList {
    /// Each word of the mask, and the number of bits set before it.
    pub(crate) words: Vec<[u32; 2]>,
    pub(crate) len: usize,
    pub(crate) binding: Binding,
}

impl RowList {
    /// The entries before a row.
    fn position(&self, row: usize) -> usize {
        let before = |&[word, earlier]: &[u32; 2]| (earlier + (word & !(u32::MAX << (row % 32))).count_ones()) as usize;
        self.words.get(row / 32).map_or(self.len, before)
    }
}

/// What one piece of the table has of the taken rows.
pub(crate) struct Share {
    pub piece: usize,
    pub positions: Range<usize>,
    /// The position that the shader's `first_row` counts from.
    pub origin: usize,
}

impl Taken<'_> {
    pub fn rows(rows: Range<usize>) -> Self {
        Taken { positions: rows, list: None }
    }

    pub(crate) fn shares(&self, table: &Resident) -> Vec<Share> {
        let position = |row: usize| self.list.map_or(row, |list| list.position(row));
        let shares = table.pieces.iter().enumerate().map(|(index, piece)| Share {
            piece: index,
            positions: self.positions.start.max(position(piece.rows.start))
                ..self.positions.end.min(position(piece.rows.end)),
            origin: if self.list.is_some() { 0 } else { piece.rows.start },
        });
        shares.filter(|share| !share.positions.is_empty()).collect()
    }

    /// That of `shaders/project/take_listed.wgsl`, if there is a list.
    pub(crate) fn binding(&self) -> Option<(u32, Binding)> {
        self.list.map(|list| (6, list.binding.clone()))
    }
}

/// A kernel's program, from the file that has its entry point.
pub(crate) fn taking(entry: &'static str, decoder: Decoder, kernel: Kernel, is_listed: bool) -> Program {
    let take = if is_listed { "project/take_listed" } else { "project/take_all" };
    let stays_in_bounds = decoder.has_whole_spans() && !matches!(kernel, Kernel::Matrices(_));
    kernel.sizing(decoder.reading(Program::new(entry)), decoder).choose("take", take).staying_in_bounds(stays_in_bounds)
}

pub(crate) fn program(decoder: Decoder, kernel: Kernel, is_listed: bool) -> Program {
    let entry = match kernel {
        Kernel::Stream { .. } => "project/stream",
        Kernel::Tiled { .. } => "project/tiled",
        Kernel::Matrices(_) => "project/matrices",
    };
    taking(entry, decoder, kernel, is_listed)
}

impl GpuHead {
    pub fn width(&self) -> usize {
        self.table.layout.width
    }

    /// An empty recording, named for an operation on this head.
    pub fn recording(&self, operation: &str) -> Recording {
        Recording::new(format!("{operation} {}", self.table.layout.format), self.profile)
    }

    /// The most tokens that are staged at once.
    pub fn slab_tokens(&self) -> usize {
        let values = self.profile.window_values().min(STAGED_BYTES / 4);
        1 << (values / (self.table.decoder.most_slots() * 4)).min(SLAB_TOKENS).ilog2()
    }

    /// The most rows that one submission should multiply by this many tokens.
    pub fn rows_in_time(&self, tokens: usize) -> usize {
        let rows = self.profile.products_per_submission() / (tokens * self.width()) as u64;
        let readable = if self.table.shared { SHARED_BYTES / self.table.decoder.row_bytes } else { usize::MAX };
        rows.min(self.table.layout.rows.min(readable) as u64) as usize
    }

    /// Writes logits as `[token][position]`.
    pub fn record_logits(
        &self,
        recording: &mut Recording,
        hidden: &Hidden,
        batch: usize,
        taken: &Taken<'_>,
        logits: &Place,
    ) {
        for slab in cut(0..batch, self.slab_tokens()) {
            let (decoder, kernel) = (self.table.decoder, self.kernels.at(slab.len()));
            let staged = Stage { hidden, states: slab.clone(), decoder, kernel, clears_board: false }.record(recording);
            self.record_slab(recording, &staged, slab, taken, logits);
        }
    }

    /// The same for tokens that have been staged.
    pub(crate) fn record_slab(
        &self,
        recording: &mut Recording,
        staged: &Binding,
        slab: Range<usize>,
        taken: &Taken<'_>,
        logits: &Place,
    ) {
        let kernel = self.kernels.at(slab.len());
        let program = program(self.table.decoder, kernel, taken.list.is_some());
        let (tile, stride) = (kernel.tile(), taken.positions.len());
        let most_rows = self.rows_in_time(slab.len()).min(MAX_WORKGROUPS * tile.rows);
        for share in taken.shares(&self.table) {
            for area in areas(share.positions.clone(), slab.clone(), stride, self.profile.window_values(), most_rows) {
                let values = area.logits(taken.positions.clone());
                let window = logits.window(values.start, values.end - values.start);
                let projection = Projection {
                    first_row: (area.rows.start - share.origin) as u32,
                    rows: area.rows.len() as u32,
                    first_staged: (area.tokens.start - slab.start) as u32,
                    tokens: area.tokens.len() as u32,
                    first_logit: window.first,
                    logit_stride: stride as u32,
                    ..Default::default()
                };
                let mut bindings = self.bindings(recording, share.piece, staged, projection);
                bindings.push((3, window.binding));
                bindings.extend(taken.binding());
                // Tokens vary fastest, so that the workgroups that share rows find them in the cache.
                let workgroups = [area.tokens.len().div_ceil(tile.tokens), area.rows.len().div_ceil(tile.rows)];
                recording.dispatch(program.clone(), bindings, workgroups);
            }
        }
    }

    /// The bindings of `shaders/lib/table.wgsl` and `project/finish.wgsl`. It fills in what `projection` says of the
    /// piece and the head.
    pub(crate) fn bindings(
        &self,
        recording: &mut Recording,
        piece: usize,
        staged: &Binding,
        projection: Projection,
    ) -> Vec<(u32, Binding)> {
        let (bias, piece) = (self.bias.get(piece), &self.table.pieces[piece]);
        let projection = Projection {
            first_byte: piece.first_byte as u32,
            piece_start: piece.rows.start as u32,
            spans: self.table.decoder.spans() as u32,
            has_bias: bias.is_some().into(),
            scale: self.scale,
            soft_cap: self.soft_cap.unwrap_or(0.0),
            ..projection
        };
        let mut bindings = piece.bindings().to_vec();
        bindings.push((1, recording.parameters(projection)));
        bindings.push((2, staged.clone()));
        // With no bias, the shader reads nothing here, but something must be bound.
        bindings.push((4, bias.map_or_else(|| piece.binding.clone(), Buffer::whole)));
        bindings
    }
}

/// The rows and tokens of one dispatch.
#[derive(Debug)]
struct Area {
    rows: Range<usize>,
    tokens: Range<usize>,
}

impl Area {
    /// From its first logit to its last, among those of `all` rows.
    fn logits(&self, all: Range<usize>) -> Range<u64> {
        let stride = all.len() as u64;
        let first = self.tokens.start as u64 * stride + (self.rows.start - all.start) as u64;
        first..first + (self.tokens.len() as u64 - 1) * stride + self.rows.len() as u64
    }
}

/// Covers rows by tokens with areas whose logits, `stride` apart from token to token, fit a `window` of values.
fn areas(
    rows: Range<usize>,
    tokens: Range<usize>,
    stride: usize,
    window: usize,
    most_rows: usize,
) -> impl Iterator<Item = Area> {
    cut(rows, most_rows.min(window)).flat_map(move |rows| {
        let fitting = 1 + (window - rows.len()) / stride;
        // A power of two is whole tiles.
        let most_tokens = if fitting < tokens.len() { 1 << fitting.ilog2() } else { fitting };
        cut(tokens.clone(), most_tokens).map(move |tokens| Area { rows: rows.clone(), tokens })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logits_past_32_bits_are_split_and_never_wrap() {
        let (rows, batch, window) = (151_936, 15_408, (128 << 20) / 4 - 64);
        let (mut covered, mut end) = (0, 0);
        for slab in cut(0..batch, SLAB_TOKENS) {
            for area in areas(0..rows, slab, rows, window, 65_535) {
                let values = area.logits(0..rows);
                assert!(values.end - values.start <= window as u64 && area.rows.len() <= 65_535, "{area:?}");
                covered += area.rows.len() as u64 * area.tokens.len() as u64;
                end = end.max(values.end);
            }
        }
        assert_eq!([covered, end], [2_341_029_888; 2]);
    }
}
