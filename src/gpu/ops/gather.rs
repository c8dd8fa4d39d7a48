//! A gather: from ids to rows.

use std::ops::Range;
use std::sync::Arc;

use crate::error::{Result, ensure};
use crate::gpu::memory::{Decoder, Fetched, Resident};
use crate::gpu::runtime::{MAX_WORKGROUPS, Place, Profile, Program, Recording, Scratch, THREADS, parameters};
use crate::lookup::{Bags, Grid, Groups, STAGED_VALUES};
use crate::table::Embedding;
use kernels::format::Format;
use kernels::ranges::cut;

/// The side of a tile of `shaders/gather/channels_first.wgsl`, and the columns that its dispatches start at a multiple of.
const TILE: usize = 32;
const LARGEST_BLOCK: usize = 256;

parameters! {
    struct Gathering {
        first_byte: u32,
        first_row: u32,
        rows: u32,
        first_served: u32,
        served: u32,
        last_id: u32,
        first_position: u32,
        tokens: u32,
        ways: u32,
        multiplies: u32,
        first_value: u32,
        stride: u32,
        first_column: u32,
        columns: u32,
        scale: f32,
        seal: u32,
    }
}

/// Where a gather writes.
#[derive(Clone)]
pub(crate) struct Destination {
    pub place: Place,
    pub grid: Grid,
}

/// What chooses a gather's pipelines, besides its table.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Form {
    pub format: Format,
    pub channel_first: bool,
    /// Whether it writes four values at a time.
    pub is_aligned: bool,
    /// Whether it goes [through distinct rows](through_distinct_rows).
    pub is_staged: bool,
}

impl Form {
    /// That of `embed`, which a load proves.
    pub fn plain(width: usize) -> Self {
        Form::of(Grid::plain(1, width), 0, false)
    }

    /// The grid counts from this byte of its buffer.
    pub fn of(grid: Grid, first_byte: u64, is_staged: bool) -> Self {
        let first_value = first_byte as usize / grid.value_bytes() + grid.offset;
        Form {
            format: grid.format,
            channel_first: grid.channel_first,
            is_aligned: is_aligned(grid, first_value),
            is_staged,
        }
    }
}

fn is_aligned(grid: Grid, first_value: usize) -> bool {
    (grid.lines()[1] | grid.stride | first_value).is_multiple_of(4)
}

/// A gather from tables of one format and width, whose rows are numbered on from each to the next.
#[derive(Clone)]
pub(crate) struct Gather {
    pub tables: Vec<Arc<Resident>>,
    /// The id of the first table's first row. An id that no table holds gives zeros.
    first_id: usize,
    /// An id past this one also sets a flag.
    last_id: u32,
    pub scale: f32,
}

/// `first_value` is where the rows start in their binding.
pub(crate) fn program(decoder: Decoder, grid: Grid, first_value: u32, ids_lie_with_rows: bool) -> Program {
    let store = match (grid.format, is_aligned(grid, first_value as usize)) {
        (Format::F32, true) => "gather/store_floats_aligned",
        (Format::F32, false) => "gather/store_floats",
        (_, true) => "gather/store_halves_aligned",
        (_, false) => "gather/store_halves",
    };
    let entry = if grid.channel_first { "gather/channels_first" } else { "gather/tokens_first" };
    // A gather has time for the conversion by bits.
    (decoder.by_bits().reading(Program::new(entry)))
        .choose("store", store)
        .choose("ids", if ids_lie_with_rows { "gather/ids_beside" } else { "gather/ids_apart" })
        .constant("THREADS", THREADS)
        .constant("BRAIN", (grid.format == Format::BF16).into())
}

/// The tokens whose rows fit one binding as f32, within a bound on memory. Zero if not even one's do.
pub(crate) fn staged_tokens(profile: Profile, bags: Bags<'_>, width: usize) -> usize {
    profile.window_values().min(STAGED_VALUES) / (bags.ways * width)
}

/// Fails unless [`through_distinct_rows`] can take a token.
pub(crate) fn check_stages(profile: Profile, bags: Bags<'_>, width: usize) -> Result<()> {
    let (ways, limit) = (bags.ways, profile.max_binding);
    ensure!(
        staged_tokens(profile, bags, width) > 0,
        Unsupported,
        "{ways} rows of {width} floats do not fit bindings of {limit} bytes"
    );
    Ok(())
}

/// Gathers each distinct row once, as f32, through `fetch`; and then arranges those as the tokens want them.
pub(crate) fn through_distinct_rows(
    recording: &mut Recording,
    bags: Bags<'_>,
    to: &Destination,
    mut fetch: impl FnMut(&mut Recording, Bags<'_>, &Destination),
) {
    let width = to.grid.width;
    for tokens in cut(0..bags.tokens(), staged_tokens(recording.profile, bags, width)) {
        let Groups { ids, slots } = Groups::new(bags.part(tokens.clone()).ids);
        let staged = recording.scratch(Scratch::Values, (ids.len() * width).next_multiple_of(4) * 4);
        fetch(
            recording,
            Bags::plain(&ids),
            &Destination { place: staged.start.clone(), grid: Grid::plain(ids.len(), width) },
        );
        let arrange = Gather::by_number(vec![Arc::new(Resident::of_floats(staged, ids.len(), width))], 1.0);
        let to = Destination { place: to.place.clone(), grid: to.grid.part(tokens) };
        arrange.record(recording, Bags { ids: &slots, ..bags }, &to);
    }
}

/// Gathers the rows that a row cache has fetched, and gives what pins them.
pub(crate) fn record_fetched(recording: &mut Recording, fetched: Fetched, scale: f32, to: &Destination) -> Arc<()> {
    Gather::by_number(fetched.tables, scale).record(recording, Bags::plain(&fetched.numbers), to);
    fetched.pin
}

impl Gather {
    pub fn of(embedding: &Embedding, table: Arc<Resident>) -> Self {
        let last_id = embedding.all_rows() as u32 - 1;
        Gather { tables: vec![table], first_id: embedding.ids().start, last_id, scale: embedding.scale() }
    }

    /// Its ids are the rows' numbers, and none is a mistake.
    pub fn by_number(tables: Vec<Arc<Resident>>, scale: f32) -> Self {
        Gather { tables, first_id: 0, last_id: u32::MAX, scale }
    }

    /// The ids that its tables hold.
    pub fn ids(&self) -> Range<usize> {
        self.first_id..self.first_id + self.tables.iter().map(|table| table.layout.rows).sum::<usize>()
    }

    /// Whether one dispatch sees all the rows of a bag.
    pub fn is_direct(&self, bags: Bags<'_>) -> bool {
        bags.ways == 1 || self.tables.iter().map(|table| table.pieces.len()).sum::<usize>() == 1
    }

    /// For ids that the host knows. Unless it [is direct](Gather::is_direct), [`check_stages`] must have passed.
    pub fn record(&self, recording: &mut Recording, bags: Bags<'_>, to: &Destination) {
        if !self.is_direct(bags) {
            through_distinct_rows(recording, bags, to, |recording, bags, to| self.record_sent(recording, bags, to));
        } else {
            self.record_sent(recording, bags, to);
        }
    }

    fn record_sent(&self, recording: &mut Recording, bags: Bags<'_>, to: &Destination) {
        if !bags.ids.is_empty() {
            let ids = recording.input(bags.ids);
            self.record_from(recording, &ids.start, bags, to);
        }
    }

    /// The ids are at `ids`, and `bags` only says how they combine.
    pub fn record_from(&self, recording: &mut Recording, ids: &Place, bags: Bags<'_>, to: &Destination) {
        let mut first_id = self.first_id;
        for table in &self.tables {
            for area in areas(recording.profile, to.grid, bags.ways, table.decoder.quads()) {
                let grid = to.grid.part(area.tokens.clone());
                let positions = ids.window((area.tokens.start * bags.ways) as u64, (grid.tokens * bags.ways) as u64);
                let lines = if grid.channel_first { area.columns.clone() } else { 0..grid.tokens };
                let values = grid.line(lines.start).start as u64..grid.line(lines.end - 1).end as u64;
                let rows = to.place.window_of(values, grid.format != Format::F32);
                let program = program(table.decoder, grid, rows.first, ids.shares_buffer_with(&to.place));
                for piece in &table.pieces {
                    let gathering = Gathering {
                        first_byte: piece.first_byte as u32,
                        first_row: (first_id + piece.rows.start) as u32,
                        rows: piece.rows.len() as u32,
                        first_served: self.first_id as u32,
                        served: self.ids().len() as u32,
                        last_id: self.last_id,
                        first_position: positions.first,
                        tokens: grid.tokens as u32,
                        ways: bags.ways as u32,
                        multiplies: bags.multiplies.into(),
                        first_value: rows.first,
                        stride: grid.stride as u32,
                        first_column: area.columns.start as u32,
                        columns: area.columns.len() as u32,
                        scale: self.scale,
                        seal: 0,
                    };
                    let mut bindings = piece.bindings().to_vec();
                    let parameters = recording.parameters(gathering);
                    bindings.push((1, parameters.clone()));
                    bindings.extend([(2, positions.binding.clone()), (3, rows.binding.clone()), recording.status()]);
                    recording.dispatch(program.clone(), bindings, area.workgroups(grid, table.decoder.quads()));
                    recording.offer_seal(&parameters, std::mem::offset_of!(Gathering, seal));
                }
            }
            first_id += table.layout.rows;
        }
    }
}

/// The tokens and columns of one dispatch.
struct Area {
    tokens: Range<usize>,
    columns: Range<usize>,
}

impl Area {
    fn workgroups(&self, grid: Grid, quads: usize) -> [usize; 2] {
        if !grid.channel_first {
            return [(self.tokens.len() * quads).div_ceil(THREADS), 1];
        }
        let start = self.columns.start / LARGEST_BLOCK * LARGEST_BLOCK;
        let end = self.columns.end.next_multiple_of(LARGEST_BLOCK).min(4 * quads);
        [(end - start).div_ceil(TILE), self.tokens.len().div_ceil(TILE)]
    }
}

/// Covers the tokens and the columns with areas whose ids and values each fit a binding and a dispatch.
fn areas(profile: Profile, grid: Grid, ways: usize, quads: usize) -> impl Iterator<Item = Area> {
    let room = profile.window_values();
    let lines_of = move |each: usize| 1 + (room - each) / grid.stride.max(1);
    let most = if grid.channel_first {
        MAX_WORKGROUPS * TILE
    } else {
        lines_of(grid.width).min(MAX_WORKGROUPS * THREADS / quads)
    };
    cut(0..grid.tokens, most.min(room / ways)).flat_map(move |tokens| {
        let most = if grid.channel_first { lines_of(tokens.len()) } else { grid.width };
        cut(0..grid.width, most).map(move |columns| Area { tokens: tokens.clone(), columns })
    })
}
