//! The dispatches of a gather.

use std::ops::Range;
use std::sync::Arc;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Binding, Dispatch, Place, whole};
use super::resident::Resident;
use super::shader::{Decoder, Shader, THREADS};
use super::workspace::{Scratch, Workspace};
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::lookup::{Bags, Grid, Groups, STAGED_VALUES, cut};
use crate::table::Embedding;

/// The side of a tile of `shaders/channels_first.wgsl`, and the columns that its dispatches start at a multiple of.
const TILE: usize = 32;
const LARGEST_BLOCK: usize = 256;

pub(crate) struct GpuEmbedding {
    pub table: Arc<Resident>,
    pub(super) ids: Range<usize>,
    last_id: u32,
    scale: f32,
}

/// Where a gather writes.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub place: Place<'a>,
    pub grid: Grid,
}

impl GpuEmbedding {
    pub fn new(embedding: &Embedding, table: Arc<Resident>) -> Self {
        GpuEmbedding { table, ids: embedding.ids(), last_id: embedding.all_rows() as u32 - 1, scale: embedding.scale() }
    }

    /// What a plain call on host memory runs.
    pub fn shader(&self) -> Shader {
        plain_shader(self.table.decoder)
    }

    /// Whether one dispatch sees all the rows of a bag.
    pub fn can_gather(&self, bags: Bags<'_>) -> bool {
        bags.ways == 1 || self.table.pieces.len() == 1
    }

    pub fn dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        ids: Place<'_>,
        to: Destination<'_>,
    ) -> Vec<Dispatch> {
        self.gather_from(&[&self.table]).dispatches(gpu, workspace, (ids, Bags::plain(&[])), to)
    }

    /// Unless it [can gather](GpuEmbedding::can_gather) the bags, [`Gpu::check_stages`] must have passed.
    pub fn of_host_ids(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        bags: Bags<'_>,
        to: Destination<'_>,
    ) -> Vec<Dispatch> {
        if self.can_gather(bags) {
            return self.gather_from(&[&self.table]).of_host_ids(gpu, workspace, bags, to);
        }
        through_distinct_rows(gpu, workspace, (bags, to), |workspace, ids, to| {
            self.of_host_ids(gpu, workspace, Bags::plain(ids), to)
        })
    }

    fn gather_from<'a>(&self, tables: &'a [&'a Resident]) -> Gather<'a> {
        Gather { tables, first_id: self.ids.start, last_id: self.last_id, scale: self.scale }
    }
}

/// The shader that writes `[token][width]` in f32, from the start of a buffer.
pub(super) fn plain_shader(decoder: Decoder) -> Shader {
    shader(decoder, Grid::plain(1, decoder.width), 0)
}

fn shader(decoder: Decoder, grid: Grid, first_value: u32) -> Shader {
    // Only the conversion by bits is sure to keep infinities and NaN as they are, and a gather has time for it.
    let decoder = Decoder { native_half: false, ..decoder };
    let aligned = (grid.lines()[1] | grid.stride | first_value as usize).is_multiple_of(4);
    Shader::Gather { decoder, channel_first: grid.channel_first, output: grid.format, aligned }
}

/// Gathers each distinct row once, as f32, through `fetch`; and then arranges those as the tokens want them.
pub(crate) fn through_distinct_rows(
    gpu: &Gpu,
    workspace: &mut Workspace,
    (bags, to): (Bags<'_>, Destination<'_>),
    mut fetch: impl FnMut(&mut Workspace, &[u32], Destination<'_>) -> Vec<Dispatch>,
) -> Vec<Dispatch> {
    let (width, mut dispatches) = (to.grid.width, Vec::new());
    for tokens in cut(0..bags.tokens(), gpu.staged_tokens(bags, width)) {
        let Groups { ids, slots } = Groups::new(bags.part(tokens.clone()).ids);
        let staged = workspace.scratch(gpu, Scratch::Scores, (ids.len() * width).next_multiple_of(4) * 4);
        let place = Place::start(&staged.buffer);
        dispatches.extend(fetch(workspace, &ids, Destination { place, grid: Grid::plain(ids.len(), width) }));
        let table = Resident::of_floats(staged.clone(), ids.len(), width);
        let arrange = Gather { tables: &[&table], first_id: 0, last_id: u32::MAX, scale: 1.0 };
        let to = Destination { grid: to.grid.part(tokens), ..to };
        dispatches.extend(arrange.of_host_ids(gpu, workspace, Bags { ids: &slots, ..bags }, to));
    }
    dispatches
}

impl Gpu {
    /// Fails unless [`through_distinct_rows`] can take a token.
    pub fn check_stages(&self, bags: Bags<'_>, width: usize) -> Result<()> {
        let (ways, limit) = (bags.ways, self.max_binding);
        ensure!(
            self.staged_tokens(bags, width) > 0,
            Unsupported,
            "{ways} rows of {width} floats do not fit bindings of {limit} bytes"
        );
        Ok(())
    }

    /// The tokens whose rows fit one binding as f32, within a bound on memory. Zero if not even one's do.
    pub fn staged_tokens(&self, bags: Bags<'_>, width: usize) -> usize {
        self.window_values().min(STAGED_VALUES) / (bags.ways * width)
    }
}

/// A gather from tables of one format and width, whose rows are numbered on from each to the next.
pub(super) struct Gather<'a> {
    pub tables: &'a [&'a Resident],
    /// The id of the first table's first row. An id that no table holds gives zeros.
    pub first_id: usize,
    /// An id past this one also sets a flag.
    pub last_id: u32,
    pub scale: f32,
}

impl Gather<'_> {
    pub fn of_host_ids(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        bags: Bags<'_>,
        to: Destination<'_>,
    ) -> Vec<Dispatch> {
        if bags.ids.is_empty() {
            return Vec::new();
        }
        let input = workspace.input(gpu, bags.ids);
        self.dispatches(gpu, workspace, (Place { buffer: &input.buffer, offset: input.offset }, bags), to)
    }

    /// The ids are at `ids`, and `bags` only says how they combine.
    fn dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        (ids, bags): (Place<'_>, Bags<'_>),
        to: Destination<'_>,
    ) -> Vec<Dispatch> {
        let held: usize = self.tables.iter().map(|table| table.layout.rows).sum();
        let (mut dispatches, mut first_id) = (Vec::new(), self.first_id);
        for Resident { layout, decoder, pieces, .. } in self.tables {
            for (tokens, columns) in blocks(gpu, to.grid, bags.ways, decoder.quads()) {
                let (ids, first_position) =
                    ids.window((tokens.start * bags.ways) as u64, (tokens.len() * bags.ways) as u64);
                let grid = to.grid.part(tokens.clone());
                let (rows, first_value) =
                    window(to.place, grid, if grid.channel_first { columns.clone() } else { 0..grid.tokens });
                let workgroups = if grid.channel_first {
                    let blocks =
                        columns.start / LARGEST_BLOCK * LARGEST_BLOCK..columns.end.next_multiple_of(LARGEST_BLOCK);
                    [
                        (blocks.start..blocks.end.min(4 * decoder.quads())).len().div_ceil(TILE),
                        tokens.len().div_ceil(TILE),
                    ]
                } else {
                    [(tokens.len() * decoder.quads()).div_ceil(THREADS), 1]
                };
                for piece in pieces {
                    let params = [
                        piece.first_byte as u32,
                        (first_id + piece.rows.start) as u32,
                        piece.rows.len() as u32,
                        self.first_id as u32,
                        held as u32,
                        self.last_id,
                        first_position,
                        tokens.len() as u32,
                        bags.ways as u32,
                        bags.multiplies.into(),
                        first_value,
                        grid.stride as u32,
                        columns.start as u32,
                        columns.len() as u32,
                        self.scale.to_bits(),
                    ];
                    let bindings = [
                        (0, piece.binding.clone()),
                        (1, workspace.slot(gpu, &params)),
                        (2, ids.clone()),
                        (3, rows.clone()),
                        (4, whole(&workspace.status)),
                        (5, piece.side_binding()),
                    ];
                    dispatches.push(gpu.dispatch(shader(*decoder, grid, first_value), bindings, workgroups));
                }
            }
            first_id += layout.rows;
        }
        workspace.write(gpu);
        dispatches
    }
}

/// Covers the tokens and the columns with blocks whose ids and values each fit a binding and a dispatch.
fn blocks(gpu: &Gpu, grid: Grid, ways: usize, quads: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
    let room = gpu.window_values();
    let lines_of = move |each: usize| 1 + (room - each) / grid.stride.max(1);
    let most = if grid.channel_first {
        MAX_WORKGROUPS * TILE
    } else {
        lines_of(grid.width).min(MAX_WORKGROUPS * THREADS / quads)
    };
    cut(0..grid.tokens, most.min(room / ways)).flat_map(move |tokens| {
        let most = if grid.channel_first { lines_of(tokens.len()) } else { grid.width };
        cut(0..grid.width, most).map(move |columns| (tokens.clone(), columns))
    })
}

/// A binding that holds some lines of a grid, and the index of their first value in it.
fn window(place: Place<'_>, grid: Grid, lines: Range<usize>) -> (Binding, u32) {
    let (start, end) = (grid.line(lines.start).start as u64, grid.line(lines.end - 1).end as u64);
    place.window_of(start..end, grid.format != Format::F32)
}
