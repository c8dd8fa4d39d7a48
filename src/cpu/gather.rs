//! Ids to rows.

use super::threads::{Grain, Threads, take};
use crate::simd::{Simd, vectorised};
use crate::table::Embedding;

/// Weights in the smallest task, about 30 microseconds. It is more than half of the widest row, so a single token
/// wakes no thread.
const TASK_WEIGHTS: usize = 1 << 17;

pub(super) fn gather<S: Simd>(s: S, threads: &Threads, embedding: &Embedding, ids: &[u32], mut out: &mut [f32]) {
    let (table, scale) = (embedding.table(), embedding.scale());
    let (rows, width) = (table.view(0..table.rows()), table.width());
    let least = TASK_WEIGHTS / width;
    let claim = |len| take(&mut out, len * width);
    threads.share(ids.len(), Grain { least, most: 16 * least }, claim, |range, out| {
        for (&id, out) in ids[range].iter().zip(out.chunks_exact_mut(width)) {
            let row = (id as usize).wrapping_sub(embedding.ids().start);
            if row >= table.rows() {
                out.fill(0.0);
                continue;
            }
            rows.read(s, row, out);
            // Multiplying by one would change a signalling NaN.
            if scale != 1.0 {
                vectorised!(s, out.iter_mut().for_each(|weight| *weight *= scale));
            }
        }
    });
}
