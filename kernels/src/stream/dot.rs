//! What the inner loops of [`Streamed`](super::Streamed) implement, and the parts that they share.

use std::ops::Range;

use crate::rows::Rows;
use crate::simd::{CACHE_LINE, Registers, Simd, unroll};

/// Where a kernel prefetches, in step with its reading.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    /// Bytes from the start of what the kernel reads in each row, wrapping.
    pub offset: usize,
    /// This pass's share of the prefetching, in 65536ths. It keeps a division out of the kernels.
    pub share: usize,
}

impl Ahead {
    pub fn share_of(passes: usize) -> usize {
        (1usize << 16).div_ceil(passes)
    }
}

/// A kernel that multiplies a few rows by a few tokens, with the columns along the lanes.
pub(crate) trait Dot<S: Simd>: 'static {
    /// The packed states of one pass.
    type Hidden: Sync;
    /// The bytes of one value in `Hidden`.
    const VALUE_BYTES: usize;
    /// The numbers of tokens that a pass may have, largest first, down to one.
    const PASSES: &[usize];
    /// Whether there are registers for 24 sums, and not just 8.
    const ROOMY: bool = false;

    /// The products over `columns`, which start at a multiple of 256. Each is summed in the same order for any `R`.
    fn dot<const R: usize, const B: usize>(
        s: S,
        table: &Rows<'_>,
        rows: [usize; R],
        columns: Range<usize>,
        hidden: &Self::Hidden,
        ahead: Ahead,
    ) -> [[f32; B]; R];
}

/// Prefetches in step with a loop that reads `bytes` of each row a turn.
pub(crate) struct Prefetch {
    offset: usize,
    advance: usize,
    bytes: usize,
}

impl Prefetch {
    #[inline(always)]
    pub fn new(ahead: Ahead, bytes: usize) -> Self {
        Prefetch { offset: ahead.offset, advance: (bytes * ahead.share) >> 16, bytes }
    }

    #[inline(always)]
    pub fn turn<S: Simd, const R: usize>(&mut self, s: S, rows: &[&[u8]; R]) {
        for row in rows {
            for line in 0..self.bytes.div_ceil(CACHE_LINE) {
                s.prefetch(row.as_ptr().wrapping_add(self.offset).wrapping_add(line * CACHE_LINE));
            }
        }
        self.offset = self.offset.wrapping_add(self.advance);
    }
}

/// `len` bytes of each row, from byte `start`.
#[inline(always)]
pub(crate) fn parts<'a, const R: usize>(table: &Rows<'a>, rows: [usize; R], start: usize, len: usize) -> [&'a [u8]; R] {
    let mut parts = [&[][..]; R];
    for r in 0..R {
        parts[r] = &table.bytes[table.source(rows[r]) * table.row_bytes + start..][..len];
    }
    parts
}

#[inline(always)]
pub(crate) fn reduce<S: Simd, W: Registers<S>, const R: usize, const B: usize>(
    s: S,
    sums: [[W::Floats; B]; R],
) -> [[f32; B]; R] {
    let (mut totals, sums) = ([[0.0; B]; R], sums.as_flattened());
    unroll!(four in [0, 1, 2, 3, 4, 5] {
        if 4 * four < R * B {
            let mut vectors = [s.splat(0.0); 4];
            for (vector, &sum) in vectors.iter_mut().zip(&sums[4 * four..]) {
                *vector = W::fold(s, sum);
            }
            let len = 4.min(R * B - 4 * four);
            totals.as_flattened_mut()[4 * four..][..len].copy_from_slice(&s.sums(vectors)[..len]);
        }
    });
    totals
}
