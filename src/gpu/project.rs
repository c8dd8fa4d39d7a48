//! The dispatches of a projection.

use std::ops::Range;
use std::sync::Arc;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Binding, Dispatch, Place, whole};
use super::resident::Resident;
use super::shader::{Decoder, Shader, THREADS};
use super::tuning::{Kernel, products_per_submission};
use super::winners;
use super::workspace::{Scratch, Workspace};
use crate::error::Result;
use crate::lookup::cut;
use crate::table::Head;

/// The most bytes of states that are staged at once.
const STAGED_BYTES: usize = 8 << 20;
/// The most tokens that are staged at once. The table is read once for each tile of them anyway.
const SLAB_TOKENS: usize = 256;
/// The most host memory that one submission reads: a tenth of a second over a card's bus.
const SHARED_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub(crate) struct GpuHead {
    pub table: Arc<Resident>,
    /// For each piece of the table, or empty.
    bias: Vec<wgpu::Buffer>,
    scale: f32,
    soft_cap: Option<f32>,
    /// Whether states must stay f32.
    exact: bool,
    /// A kernel to use at every batch size, to time or test it.
    pub forced: Option<Kernel>,
}

/// Where hidden states start, as `[token][width]`.
#[derive(Clone, Copy)]
pub(crate) struct Hidden<'a> {
    pub place: Place<'a>,
    pub are_halves: bool,
    /// The values there to skip.
    pub skipped: u64,
}

impl<'a> From<Place<'a>> for Hidden<'a> {
    fn from(place: Place<'a>) -> Self {
        Hidden { place, are_halves: false, skipped: 0 }
    }
}

impl Hidden<'_> {
    /// A binding that holds some of the states, and the index of their first value in it.
    pub(super) fn window(self, states: Range<usize>, width: usize) -> (Binding, u32) {
        let [start, end] = [states.start, states.end].map(|state| self.skipped + state as u64 * width as u64);
        self.place.window_of(start..end, self.are_halves)
    }
}

/// The rows that a mask allows, as a list on the GPU.
pub(crate) struct Listed {
    /// Each word of the mask, and the number of bits set before it.
    pub(super) words: Vec<[u32; 2]>,
    pub(super) list: Binding,
}

impl Listed {
    /// The entries before a row.
    fn position(&self, row: usize) -> usize {
        let before = |&[word, earlier]: &[u32; 2]| (earlier + (word & !(u32::MAX << (row % 32))).count_ones()) as usize;
        self.words.get(row / 32).map_or(self.list.size as usize / 4, before)
    }
}

impl GpuHead {
    pub async fn new(gpu: &Gpu, head: &Head, table: Arc<Resident>, exact: bool) -> Result<Self> {
        let upload = |values: &[f32]| gpu.filled("bias", bytemuck::cast_slice(values));
        let parts = table.pieces.iter().filter_map(|piece| Some(&head.bias()?[piece.rows.clone()]));
        let bias = gpu.checked(|| parts.map(upload).collect()).await?;
        Ok(GpuHead { table, bias, scale: head.scale(), soft_cap: head.soft_cap(), exact, forced: None })
    }

    /// What a projection of one token runs.
    pub fn shaders(&self, gpu: &Gpu) -> [Shader; 2] {
        let kernel = self.kernel(gpu, 1);
        [Shader::Project { decoder: self.table.decoder, kernel, listed: false }, self.stager(kernel)]
    }

    fn stager(&self, kernel: Kernel) -> Shader {
        // Only the conversion by bits is sure to keep infinities and NaN.
        Shader::Stage { decoder: Decoder { native_half: false, ..self.table.decoder }, bytes: kernel.rounds() }
    }

    pub fn kernel(&self, gpu: &Gpu, batch: usize) -> Kernel {
        let mut winners = winners::find(&gpu.winners, self.table.decoder, batch).iter().copied();
        let winner = || winners.find(|kernel| kernel.runs_with(gpu.abilities) && !(self.exact && kernel.rounds()));
        self.forced.or_else(winner).unwrap_or_else(|| self.default_kernel(gpu, batch))
    }

    pub fn default_kernel(&self, gpu: &Gpu, batch: usize) -> Kernel {
        Kernel::choose(gpu.info.kind, gpu.abilities, self.table.decoder, batch)
    }

    /// The most tokens that are staged at once.
    pub(super) fn slab_tokens(&self, gpu: &Gpu) -> usize {
        let most = (gpu.window_values().min(STAGED_BYTES / 4) / (self.table.decoder.quads() * 4)).min(SLAB_TOKENS);
        1 << most.ilog2()
    }

    /// The most rows that one submission should multiply by this many tokens.
    pub(super) fn rows_in_time(&self, gpu: &Gpu, tokens: usize) -> usize {
        let rows = products_per_submission(gpu.info.kind) / (tokens * self.table.layout.width) as u64;
        let readable = if self.table.shared { SHARED_BYTES / self.table.decoder.row_bytes } else { usize::MAX };
        rows.min(self.table.layout.rows.min(readable) as u64) as usize
    }

    /// Writes the logits of `rows` as `[token][row]`. With a list, `rows` are positions in it.
    pub fn dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        hidden: Hidden<'_>,
        batch: usize,
        (rows, listed): (Range<usize>, Option<&Listed>),
        logits: Place<'_>,
    ) -> Vec<Dispatch> {
        let Resident { decoder, pieces, .. } = &*self.table;
        let mut dispatches = Vec::new();
        for slab in cut(0..batch, self.slab_tokens(gpu)) {
            let kernel = self.kernel(gpu, slab.len());
            let (tile_rows, tile_tokens) = kernel.tile();
            let staged = workspace.scratch(gpu, Scratch::Staged, slab.len() * decoder.quads() * 16);
            let shader = Shader::Project { decoder: *decoder, kernel, listed: listed.is_some() };
            dispatches.push(self.stage(gpu, workspace, hidden, slab.clone(), kernel));

            let most_rows = self.rows_in_time(gpu, slab.len()).min(MAX_WORKGROUPS * tile_rows);
            for (index, piece) in pieces.iter().enumerate() {
                let [start, end] =
                    [piece.rows.start, piece.rows.end].map(|row| listed.map_or(row, |listed| listed.position(row)));
                let ours = rows.start.max(start)..rows.end.min(end);
                for block in blocks(ours, slab.clone(), rows.len(), gpu.window_values(), most_rows) {
                    let (first, len) = block.logits(rows.clone());
                    let (logits, first_logit) = logits.window(first, len);
                    let skipped = block.rows.start - if listed.is_some() { 0 } else { start };
                    let counts = [skipped, block.rows.len(), block.tokens.start - slab.start, block.tokens.len()];
                    let mut bindings = self.bindings(
                        gpu,
                        workspace,
                        (index, staged.clone()),
                        counts,
                        [first_logit, rows.len() as u32],
                    );
                    bindings.push((3, logits));
                    bindings.extend(listed.map(|listed| (6, listed.list.clone())));
                    // Tokens vary fastest, so that the workgroups that share rows find them in the cache.
                    let workgroups = [block.tokens.len().div_ceil(tile_tokens), block.rows.len().div_ceil(tile_rows)];
                    dispatches.push(gpu.dispatch(shader, bindings, workgroups));
                }
            }
        }
        workspace.write(gpu);
        dispatches
    }

    /// The bindings of `table.wgsl` and `finish.wgsl` for a piece. `counts` are the first row and the rows, then the
    /// first staged token and the tokens. `logits` are the first and the stride.
    fn bindings(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        (index, staged): (usize, Binding),
        counts: [usize; 4],
        logits: [u32; 2],
    ) -> Vec<(u32, Binding)> {
        let (piece, bias) = (&self.table.pieces[index], self.bias.get(index));
        let finishing = [bias.is_some().into(), self.scale.to_bits(), self.soft_cap.unwrap_or(0.0).to_bits()];
        let counts = counts.map(|count| count as u32);
        let params =
            [&[piece.first_byte as u32][..], &counts, &logits, &finishing, &[piece.rows.start as u32]].concat();
        vec![
            (0, piece.binding.clone()),
            (1, workspace.slot(gpu, &params)),
            (2, staged),
            // With no bias, the shader reads nothing here, but something must be bound.
            (4, bias.map_or_else(|| piece.binding.clone(), whole)),
            (5, piece.side_binding()),
        ]
    }

    /// The same table, with no scale, bias or soft-cap.
    pub(super) fn plain(&self) -> GpuHead {
        GpuHead { table: self.table.clone(), bias: Vec::new(), scale: 1.0, soft_cap: None, exact: true, forced: None }
    }

    /// The pieces that hold the first `rows` rows, and their share of those.
    pub(super) fn pieces_within(&self, rows: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        let shares = self.table.pieces.iter().map(move |piece| piece.rows.start..piece.rows.end.min(rows));
        shares.enumerate().filter(|(_, rows)| !rows.is_empty())
    }

    /// The shader that rescores rows for one state, and the dispatch that stages the state for it.
    pub(super) fn rescorer(&self, gpu: &Gpu, workspace: &mut Workspace, hidden: Hidden<'_>) -> (Shader, Dispatch) {
        let (decoder, kernel) = (self.table.decoder, self.default_kernel(gpu, 1));
        (Shader::Rescore { decoder, kernel }, self.stage(gpu, workspace, hidden, 0..1, kernel))
    }

    /// What that shader reads of a piece.
    pub(super) fn piece_bindings(&self, gpu: &Gpu, workspace: &mut Workspace, index: usize) -> Vec<(u32, Binding)> {
        let staged = workspace.scratch(gpu, Scratch::Staged, self.table.decoder.quads() * 16);
        self.bindings(gpu, workspace, (index, staged), [0, 0, 0, 1], [0, 0])
    }

    fn stage(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        hidden: Hidden<'_>,
        slab: Range<usize>,
        kernel: Kernel,
    ) -> Dispatch {
        let decoder = self.table.decoder;
        let (values, first_value) = hidden.window(slab.clone(), decoder.width);
        let (span_stride, quad_stride) = match kernel {
            Kernel::Stream { .. } => (1, decoder.spans()),
            Kernel::Tiled { .. } | Kernel::Matrices(_) => (decoder.span_quads(), 1),
        };
        let params =
            workspace.slot(gpu, &[first_value, span_stride as u32, quad_stride as u32, hidden.are_halves.into()]);
        let staged = workspace.scratch(gpu, Scratch::Staged, slab.len() * decoder.quads() * 16);
        let workgroups =
            [if kernel.rounds() { decoder.spans() } else { decoder.quads() }.div_ceil(THREADS), slab.len()];
        gpu.dispatch(self.stager(kernel), [(1, params), (2, values), (3, staged)], workgroups)
    }
}

/// The rows and tokens of one dispatch.
#[derive(Debug)]
struct Block {
    rows: Range<usize>,
    tokens: Range<usize>,
}

impl Block {
    /// Where its logits start among those of `all` rows, and how many values they reach over.
    fn logits(&self, all: Range<usize>) -> (u64, u64) {
        let stride = all.len() as u64;
        let first = self.tokens.start as u64 * stride + (self.rows.start - all.start) as u64;
        (first, (self.tokens.len() as u64 - 1) * stride + self.rows.len() as u64)
    }
}

/// Covers rows by tokens with blocks whose logits, `stride` apart from token to token, fit a `window` of values.
fn blocks(
    rows: Range<usize>,
    tokens: Range<usize>,
    stride: usize,
    window: usize,
    most_rows: usize,
) -> impl Iterator<Item = Block> {
    cut(rows, most_rows.min(window)).flat_map(move |rows| {
        let fitting = 1 + (window - rows.len()) / stride;
        // A power of two is whole tiles.
        let most_tokens = if fitting < tokens.len() { 1 << fitting.ilog2() } else { fitting };
        cut(tokens.clone(), most_tokens).map(move |tokens| Block { rows: rows.clone(), tokens })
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
            for block in blocks(0..rows, slab, rows, window, 65_535) {
                let (first, len) = block.logits(0..rows);
                assert!(len <= window as u64 && block.rows.len() <= 65_535, "{block:?}");
                covered += block.rows.len() as u64 * block.tokens.len() as u64;
                end = end.max(first + len);
            }
        }
        assert_eq!([covered, end], [2_341_029_888; 2]);
    }
}
