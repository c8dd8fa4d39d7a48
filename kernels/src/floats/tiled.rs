//! Large batches in floats: a step of rows is decoded once into the cache, and multiplied in [register
//! tiles](super::tile).
//!
//! Tokens lie along the lanes and weights are broadcast, so a tile needs no horizontal sums.

use std::ops::Range;

use bytemuck::Zeroable;

use super::tile::{self, CHUNK, Cursor, Row, STEP, StepSums, band_of, decoded_at_once, prefetches_for_a_band};
use crate::ranges::cut;
use crate::rows::Rows;
use crate::simd::CACHE_LINE;
use crate::simd::{LANES, LINE, Line, Registers, Simd, vectorised};

/// The rows ahead of its decoding that a chunk is asked for.
const DECODED_AHEAD: usize = 3;

/// Writes the product of every row of `table` with every token to `out[token][row]`, and tells `after` of each step's rows.
pub(crate) fn tiled<S: Simd, W: Registers<S>>(
    s: S,
    table: &Rows<'_>,
    hidden: &[Vec<Line>],
    out: &mut [&mut [f32]],
    after: &mut dyn FnMut(Range<usize>),
) {
    let (band, at_once, prefetches) = (band_of::<S, W>(), decoded_at_once::<S, W>(), prefetches_for_a_band::<S, W>());
    let (rows, width, tokens) = (table.layout.rows, table.layout.width, out.len());
    let mut decoded: Vec<Row> = bytemuck::zeroed_vec(at_once);
    let mut sums = vec![StepSums::zeroed(); tokens.div_ceil(LINE)];
    let stride = (at_once * table.row_bytes).div_ceil(width.div_ceil(CHUNK) * tokens.div_ceil(band) * prefetches);
    for first in (0..rows).step_by(STEP) {
        // Past `count`, the step holds earlier rows, whose sums are dropped.
        let count = STEP.min(rows - first);
        let mut address =
            table.bytes.as_ptr().wrapping_add(table.source((first + STEP).min(rows - 1)) * table.row_bytes);
        sums.as_flattened_mut().fill(Line::zeroed());
        for columns in cut(0..width, CHUNK) {
            let bytes = table.layout.format.bytes_of(columns.start)..table.layout.format.bytes_of(columns.end);
            for part in cut(0..count, at_once) {
                vectorised!(
                    s,
                    for (row, out) in part.clone().zip(&mut decoded) {
                        // With wide registers, the cursor brought the rows only as far as the L2 cache.
                        if band > LINE {
                            let start = table.source((first + row + DECODED_AHEAD).min(rows - 1)) * table.row_bytes;
                            let ahead = table.bytes.as_ptr().wrapping_add(start);
                            bytes.clone().step_by(CACHE_LINE).for_each(|at| s.prefetch(ahead.wrapping_add(at)));
                        }
                        tile::decode(s, table, first + row, columns.clone(), out);
                    }
                );
                for (hidden, sums) in hidden.iter().zip(sums.chunks_mut(band / LINE)) {
                    tile::multiply::<S, W>(
                        s,
                        (&decoded, part.start),
                        columns.clone(),
                        hidden,
                        sums,
                        Cursor { address, stride },
                    );
                    address = address.wrapping_add(stride * prefetches);
                }
            }
        }
        for (out, sums) in out.chunks_mut(band).zip(sums.chunks(band / LINE)) {
            vectorised!(s, write(s, sums, first..first + count, out));
        }
        after(first..first + count);
    }
}

/// Turns a band's sums, eight rows by eight lanes at a time.
#[inline(always)]
fn write<S: Simd>(s: S, sums: &[StepSums], rows: Range<usize>, out: &mut [&mut [f32]]) {
    for (vector, out) in out.chunks_mut(LANES).enumerate() {
        for (first, sums) in rows.clone().step_by(LANES).zip(sums[vector / 2].as_chunks::<LANES>().0) {
            let mut vectors = [s.splat(0.0); LANES];
            for row in 0..LANES {
                vectors[row] = s.load(&sums[row].halves()[vector % 2]);
            }
            let vectors = s.transpose(vectors);
            for (out, logits) in out.iter_mut().zip(vectors) {
                s.prefetch(out.as_ptr().wrapping_add(first + STEP).cast());
                match out[first..rows.end].first_chunk_mut() {
                    Some(out) => *out = s.lanes(logits),
                    None => out[first..rows.end].copy_from_slice(&s.lanes(logits)[..rows.end - first]),
                }
            }
        }
    }
}
