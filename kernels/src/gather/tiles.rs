//! Ids to rows: decoding, scaling, combining, transposing and converting, a tile at a time.

use std::ops::Range;

use super::shape::{Bags, Grid};
use super::transpose::turn;
use crate::format::Format;
use crate::ranges::cut;
use crate::rows::Rows;
use crate::simd::CACHE_LINE;
use crate::simd::{GROUP, Isa, LANES, Simd, to_bf16, vectorised, with_simd};

/// The columns of a tile: whole blocks in every format.
const TILE_COLUMNS: usize = 256;
/// The tokens of a tile: a cache line of each channel.
const TILE_TOKENS: usize = 16;
/// The tokens whose f32 rows are gone through side by side, a cache line at a time.
pub(crate) const SIDE_BY_SIDE: usize = 256;

/// Of each next row. The processor follows a longer one by itself.
const PREFETCHED_LINES: usize = 64;

/// Rows to gather from. An id that they do not hold gives zeros.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    rows: Rows<'a>,
    first_id: usize,
    scale: f32,
}

impl<'a> Source<'a> {
    /// The first of `rows` has `first_id`, and every weight is multiplied by `scale`.
    pub fn new(rows: Rows<'a>, first_id: usize, scale: f32) -> Self {
        Source { rows, first_id, scale }
    }

    pub fn floats(weights: &'a [f32], width: usize) -> Self {
        Source { rows: Rows::of_floats(weights, width), first_id: 0, scale: 1.0 }
    }

    /// A range of the lines of `grid` must start at a multiple of this, as channels can start only where a block does.
    pub fn line_step(&self, grid: Grid) -> usize {
        let has_long_blocks = self.rows.is_scaled() || self.rows.layout.format.block_weights() > GROUP;
        match (grid.channel_first, has_long_blocks) {
            (false, _) => 1,
            (true, false) => GROUP,
            (true, true) => TILE_COLUMNS,
        }
    }

    fn row(&self, id: u32) -> Option<usize> {
        Some((id as usize).wrapping_sub(self.first_id)).filter(|&row| row < self.rows.layout.rows)
    }

    fn read<S: Simd>(&self, s: S, id: u32, column: usize, out: &mut [f32]) {
        let Some(row) = self.row(id) else { return out.fill(0.0) };
        self.rows.read_from(s, row, column, out);
        // Multiplying by one would change a signalling NaN.
        if self.scale != 1.0 {
            vectorised!(s, out.iter_mut().for_each(|weight| *weight *= self.scale));
        }
    }

    /// Part of a token's vector. For a bag of several rows, `out` is no longer than a tile.
    fn fetch<S: Simd>(&self, s: S, bag: Bags<'_>, column: usize, out: &mut [f32]) {
        self.read(s, bag.ids[0], column, out);
        for &id in &bag.ids[1..] {
            let other = &mut [0.0; TILE_COLUMNS][..out.len()];
            self.read(s, id, column, other);
            let pairs = out.iter_mut().zip(other);
            vectorised!(
                s,
                match bag.multiplies {
                    true => pairs.for_each(|(value, other)| *value *= *other),
                    false => pairs.for_each(|(value, other)| *value += *other),
                }
            );
        }
    }
}

/// Fills some of the lines of `grid`. `out` is the array's bytes from the first of those on.
pub fn gather(isa: Isa, source: Source<'_>, bags: Bags<'_>, grid: Grid, lines: Range<usize>, out: &mut [u8]) {
    with_simd!(isa, s => match (grid.channel_first, grid.format) {
        (false, _) => tokens_first(s, source, bags.part(lines), grid, out),
        (true, Format::F16) => {
            channels_first(s, source, bags, (lines, grid.stride), out, #[inline(always)] |values| s.narrow(values))
        }
        (true, Format::BF16) => {
            channels_first(s, source, bags, (lines, grid.stride), out, #[inline(always)] |values| to_bf16s(s, values))
        }
        (true, _) => {
            channels_first(s, source, bags, (lines, grid.stride), out, #[inline(always)] |values| to_f32s(s, values))
        }
    })
}

#[inline(always)]
fn to_f32s<S: Simd>(s: S, values: S::Floats) -> [u8; 32] {
    bytemuck::must_cast(s.lanes(values))
}

#[inline(always)]
fn to_bf16s<S: Simd>(s: S, values: S::Floats) -> [u8; 16] {
    let (values, mut halves) = (s.lanes(values), [0; LANES]);
    for lane in 0..LANES {
        halves[lane] = to_bf16(values[lane]);
    }
    bytemuck::must_cast(halves)
}

fn tokens_first<S: Simd>(s: S, source: Source<'_>, bags: Bags<'_>, grid: Grid, out: &mut [u8]) {
    let (size, mut tile) = (grid.value_bytes(), [0.0; TILE_COLUMNS]);
    let step = if (size, bags.ways) == (4, 1) { grid.width } else { TILE_COLUMNS };
    for (token, out) in out.chunks_mut(grid.stride.saturating_mul(size)).enumerate() {
        // The processor cannot guess where the next rows are.
        for row in bags.ids[(token + 1) * bags.ways..].iter().take(bags.ways).filter_map(|&id| source.row(id)) {
            let lines = source.rows.part(row, 0..grid.width).chunks(CACHE_LINE).take(PREFETCHED_LINES);
            vectorised!(s, lines.for_each(|line| s.prefetch(line.as_ptr())));
        }
        for columns in cut(0..grid.width, step) {
            let (bag, out) = (bags.part(token..token + 1), &mut out[columns.start * size..columns.end * size]);
            if size == 4 {
                source.fetch(s, bag, columns.start, bytemuck::cast_slice_mut(out));
                continue;
            }
            source.fetch(s, bag, columns.start, &mut tile[..columns.len()]);
            vectorised!(s, {
                let convert = |values| {
                    if grid.format == Format::F16 { s.narrow(s.load(values)) } else { to_bf16s(s, s.load(values)) }
                };
                let (vectors, (whole, rest)) = (tile.as_chunks().0, out.as_chunks_mut());
                whole.iter_mut().zip(vectors).for_each(|(out, values)| *out = convert(values));
                if !rest.is_empty() {
                    rest.copy_from_slice(&convert(&vectors[whole.len()])[..rest.len()]);
                }
            });
        }
    }
}

/// `out` starts at the first of `columns`. `convert` gives the `BYTES` of eight values.
fn channels_first<S: Simd, const BYTES: usize>(
    s: S,
    source: Source<'_>,
    bags: Bags<'_>,
    (columns, stride): (Range<usize>, usize),
    out: &mut [u8],
    convert: impl Fn(S::Floats) -> [u8; BYTES],
) {
    let (size, Source { rows, scale, .. }) = (BYTES / LANES, source);
    let is_plain = rows.layout.format == Format::F32 && !rows.is_scaled() && scale == 1.0 && bags.ways == 1;
    let (mut done, mut tile) = (0, [[0.0; TILE_COLUMNS]; TILE_TOKENS]);
    if is_plain && columns.len().is_multiple_of(LANES) && bags.ids.iter().all(|&id| source.row(id).is_some()) {
        // These need no decoding, so they are transposed from where they lie.
        for tokens in cut(0..bags.tokens() / LANES * LANES, SIDE_BY_SIDE) {
            let mut stored: [&[_]; SIDE_BY_SIDE] = [&[]; SIDE_BY_SIDE];
            let bytes = &rows.bytes[4 * columns.start..];
            for (stored, &id) in stored.iter_mut().zip(&bags.ids[tokens.clone()]) {
                *stored = bytes[(id as usize - source.first_id) * rows.row_bytes..].as_chunks().0;
            }
            let out = (&mut out[tokens.start * size..], stride.saturating_mul(size));
            vectorised!(s, turn(s, &stored[..tokens.len()], [columns.len(), tokens.len()], out, &convert));
            done = tokens.end;
        }
    }
    for part in cut(columns.clone(), TILE_COLUMNS) {
        for tokens in cut(done..bags.tokens(), TILE_TOKENS) {
            for (token, decoded) in tokens.clone().zip(&mut tile) {
                source.fetch(s, bags.part(token..token + 1), part.start, &mut decoded[..part.len()]);
            }
            let decoded = tile.each_ref().map(|row| bytemuck::cast_slice(row));
            let out = (
                &mut out[((part.start - columns.start) * stride + tokens.start) * size..],
                stride.saturating_mul(size),
            );
            vectorised!(s, turn(s, &decoded, [part.len(), tokens.len()], out, &convert));
        }
    }
}
