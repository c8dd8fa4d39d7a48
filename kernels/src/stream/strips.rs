//! The order in which a streaming kernel reads the rows.
//!
//! A core reads memory faster from several distant places than from one, so a task's rows are cut into [`STREAMS`]
//! runs and a step takes one row from each. When the tokens do not fit the registers at once, or their states do not
//! fit the L1 cache, a strip of steps is passed over several times while the next strip is prefetched.

use std::array::from_fn;
use std::ops::Range;

use super::dot::{Ahead, Dot};
use crate::products::Products;
use crate::ranges::cut;
use crate::rows::Rows;
use crate::simd::{CACHE_LINE, Simd};

const STREAMS: usize = 4;
/// Steps in a strip.
const STRIP: usize = 3;
/// How far ahead of a single pass to prefetch, in bytes: enough to cover the latency of memory.
const PREFETCH_DISTANCE: usize = 1536;
/// The bytes of hidden states in one pass: half of the smallest common L1 cache.
const HIDDEN_BUDGET: usize = 16 << 10;
/// With more sums, a second chunk costs more to reduce. This holds eight of SmolLM2's states.
const ROOMY_BUDGET: usize = 20 << 10;

/// States, cut into the passes that `D` takes.
pub(crate) struct Streamed<S: Simd, D: Dot<S>> {
    s: S,
    /// The number of states in each pass, and those states.
    passes: Vec<(usize, D::Hidden)>,
}

impl<S: Simd, D: Dot<S>> Streamed<S, D> {
    pub fn new<T>(s: S, mut states: &[T], mut pack: impl FnMut(&[T]) -> D::Hidden) -> Self {
        let mut passes = Vec::new();
        let sizes = if S::CRAMPED { &[4, 1] } else { D::PASSES };
        while let Some(&count) = sizes.iter().find(|&&count| count <= states.len()) {
            passes.push((count, pack(&states[..count])));
            states = &states[count..];
        }
        Streamed { s, passes }
    }
}

impl<S: Simd, D: Dot<S>> Products for Streamed<S, D> {
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        stream::<S, D>(self.s, table, &self.passes, out);
    }
}

fn stream<S: Simd, D: Dot<S>>(s: S, table: &Rows<'_>, passes: &[(usize, D::Hidden)], out: &mut [&mut [f32]]) {
    let Some(&(most_tokens, _)) = passes.first() else { return };
    let (width, run) = (table.layout.width, table.layout.rows.div_ceil(STREAMS));
    let chunks = (width * most_tokens * D::VALUE_BYTES).div_ceil(if D::ROOMY { ROOMY_BUDGET } else { HIDDEN_BUDGET });
    let chunk = width.div_ceil(chunks).next_multiple_of(256);
    let distance = if passes.len() == 1 && chunk >= width { PREFETCH_DISTANCE } else { STRIP * table.row_bytes };
    let chunk_of = |columns: Range<usize>| {
        let [start, len] = [columns.start, columns.len()].map(|weights| table.layout.format.bytes_of(weights));
        Chunk { columns, start, advance: len / passes.len() }
    };
    let (chunks, share) = (Vec::from_iter(cut(0..width, chunk).map(chunk_of)), Ahead::share_of(passes.len()));
    for first in (0..run).step_by(STRIP) {
        let steps = first..run.min(first + STRIP);
        if table.is_listed() {
            // The kernels prefetch along the table, which is not where the next listed rows are.
            let next = (0..STREAMS).flat_map(|stream| (stream * run + first + STRIP..).take(STRIP));
            for row in next.filter(|&row| row < table.layout.rows && table.source(row) != table.source(row - 1) + 1) {
                let bytes = &table.bytes[table.source(row) * table.row_bytes..][..distance.min(table.row_bytes)];
                bytes.chunks(CACHE_LINE).for_each(|line| s.prefetch(line.as_ptr()));
            }
        }
        let cursor = first * table.row_bytes + distance;
        let mut strip = Strip { table, run, steps, chunks: &chunks, cursor, share };
        let mut out = &mut *out;
        for (tokens, hidden) in passes {
            let (ours, rest) = out.split_at_mut(*tokens);
            match tokens {
                1 if const { S::CRAMPED } => strip.pass::<S, D, 2, 1>(s, hidden, ours),
                _ if const { S::CRAMPED } => strip.pass::<S, D, 1, 4>(s, hidden, ours),
                1 => strip.pass::<S, D, 4, 1>(s, hidden, ours),
                2 if const { has(D::PASSES, 2) } => strip.pass::<S, D, 4, 2>(s, hidden, ours),
                3 if const { D::ROOMY && has(D::PASSES, 3) } => strip.pass::<S, D, 4, 3>(s, hidden, ours),
                4 if const { D::ROOMY && has(D::PASSES, 4) } => strip.pass::<S, D, 4, 4>(s, hidden, ours),
                5 if const { D::ROOMY && has(D::PASSES, 5) } => strip.pass::<S, D, 4, 5>(s, hidden, ours),
                6 if const { has(D::PASSES, 6) } => strip.pass::<S, D, 4, 6>(s, hidden, ours),
                8 if const { D::ROOMY && has(D::PASSES, 8) } => strip.pass::<S, D, 2, 8>(s, hidden, ours),
                3 if const { has(D::PASSES, 3) } => strip.pass::<S, D, 2, 3>(s, hidden, ours),
                4 if const { has(D::PASSES, 4) } => strip.pass::<S, D, 2, 4>(s, hidden, ours),
                8 if const { has(D::PASSES, 8) } => strip.pass::<S, D, 1, 8>(s, hidden, ours),
                _ => unreachable!("no kernel takes {tokens} tokens"),
            }
            out = rest;
        }
    }
}

const fn has(counts: &[usize], wanted: usize) -> bool {
    match counts {
        [] => false,
        [first, rest @ ..] => *first == wanted || has(rest, wanted),
    }
}

/// The columns of one call of the kernel.
struct Chunk {
    columns: Range<usize>,
    /// In bytes: where they start in a row, and how far a pass over them moves the prefetching on.
    start: usize,
    advance: usize,
}

struct Strip<'a> {
    table: &'a Rows<'a>,
    /// Rows in a stream.
    run: usize,
    steps: Range<usize>,
    chunks: &'a [Chunk],
    /// How far each stream has been prefetched, in bytes.
    cursor: usize,
    share: usize,
}

impl Strip<'_> {
    fn pass<S: Simd, D: Dot<S>, const R: usize, const B: usize>(
        &mut self,
        s: S,
        hidden: &D::Hidden,
        out: &mut [&mut [f32]],
    ) {
        let layout = self.table.layout;
        for &Chunk { ref columns, start, advance } in self.chunks {
            for step in self.steps.clone() {
                let position = step * self.table.row_bytes + start;
                let ahead = Ahead { offset: self.cursor.wrapping_sub(position), share: self.share };
                for stream in (0..STREAMS).step_by(R) {
                    let rows: [usize; R] = from_fn(|r| (stream + r) * self.run + step);
                    let within = rows.map(|row| row.min(layout.rows - 1));
                    let sums = D::dot::<R, B>(s, self.table, within, columns.clone(), hidden, ahead);
                    for (token, out) in out[..B].iter_mut().enumerate() {
                        for (&row, sums) in rows.iter().zip(&sums) {
                            if let Some(logit) = out.get_mut(row) {
                                *logit = if start == 0 { sums[token] } else { *logit + sums[token] };
                            }
                        }
                    }
                }
                self.cursor += advance;
            }
        }
    }
}
