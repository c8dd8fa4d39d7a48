//! Reading blocks with the rows along the lanes.
//!
//! A file's rows are turned while their codes are still packed, which takes two or three instructions for each 32
//! weights. A repacked table has had that done.

use super::beside::{Beside, Groups};
use crate::format::{Fields, Panels};
use crate::simd::{LINE, Line, Registers, Simd};

/// How far ahead to prefetch, in bytes: enough to cover the latency of memory.
pub(super) const PANEL_AHEAD: usize = 8192;

/// The bytes of a panel, and those to prefetch meanwhile.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Apart(RowsApart<'a>),
    Together(Repacked<'a>),
}

/// Each lane's row, as a file has it.
#[derive(Clone, Copy)]
pub(super) struct RowsApart<'a> {
    pub rows: &'a [&'a [u8]; LINE],
    /// Where a later panel starts, if its rows lie together.
    pub next: Option<&'a [u8]>,
    /// For a format with scales apart, theirs.
    pub beside: Option<&'a Beside>,
}

/// As `rows/repacked.rs` says.
#[derive(Clone, Copy)]
pub(super) struct Repacked<'a> {
    pub panel: &'a [u8],
    pub next: &'a [u8],
}

/// Takes a panel's units in turn.
pub(super) trait Reader<S: Simd, W: Registers<S>> {
    /// It should prefetch as many bytes as it takes, from `ahead` on.
    fn take(&mut self, s: S, units: &impl Fields<S, W>, ahead: *const u8);
}

pub(super) trait Read {
    fn read<S: Simd, W: Registers<S>, F: Panels>(self, s: S, reader: &mut impl Reader<S, W>);
}

impl Read for RowsApart<'_> {
    #[inline(always)]
    fn read<S: Simd, W: Registers<S>, F: Panels>(self, s: S, reader: &mut impl Reader<S, W>) {
        let (size, row_bytes) = (F::UNIT_BYTES, self.rows[0].len());
        let mut rows = *self.rows;
        for row in &mut rows[..W::LANES] {
            *row = &row[..row_bytes];
        }
        let mut beside = self.beside.filter(|_| F::SCALES_APART).map(Beside::groups);
        let (mut start, mut ahead) = (0, self.next.unwrap_or(rows[0]).as_ptr());
        let stride = if self.next.is_some() { size * W::LANES } else { 0 };
        while row_bytes - start >= size {
            let mut bytes = rows;
            for unit in &mut bytes[..W::LANES] {
                *unit = &unit[start..][..size];
            }
            reader.take(s, &Apart { bytes, beside: beside.as_mut().map(Groups::take) }, ahead);
            (start, ahead) = (start + size, ahead.wrapping_add(stride));
        }
    }
}

impl Read for Repacked<'_> {
    #[inline(always)]
    fn read<S: Simd, W: Registers<S>, F: Panels>(self, s: S, reader: &mut impl Reader<S, W>) {
        let (size, end) = (F::UNIT_BYTES * W::LANES, self.panel.as_ptr_range().end);
        let distance = PANEL_AHEAD.next_multiple_of(size);
        let mut ahead = if distance < self.panel.len() { &self.panel[distance..] } else { self.next }.as_ptr();
        for bytes in self.panel.chunks_exact(size) {
            reader.take(s, &Together(bytes), ahead);
            ahead = ahead.wrapping_add(size);
            if ahead == end {
                ahead = self.next.as_ptr();
            }
        }
    }
}

struct Apart<'a> {
    bytes: [&'a [u8]; LINE],
    beside: Option<&'a [Line; 2]>,
}

impl Apart<'_> {
    #[inline(always)]
    fn each<const N: usize>(&self, lanes: usize, offset: usize) -> [[u8; N]; LINE] {
        let mut fields = [[0; N]; LINE];
        for lane in 0..lanes {
            fields[lane].copy_from_slice(&self.bytes[lane][offset..offset + N]);
        }
        fields
    }
}

impl<S: Simd, W: Registers<S>> Fields<S, W> for Apart<'_> {
    #[inline(always)]
    fn is_repacked(&self) -> bool {
        false
    }

    #[inline(always)]
    fn word(&self, s: S, offset: usize) -> W::Bytes {
        W::of_bytes(s, self.each::<4>(W::LANES, offset).as_flattened())
    }

    #[inline(always)]
    fn words(&self, s: S, offset: usize) -> [W::Bytes; 4] {
        W::interleave(s, self.each(W::LANES, offset))
    }

    #[inline(always)]
    fn f16(&self, s: S, offset: usize) -> W::Floats {
        let half = usize::from(offset > 0);
        W::f16_of_each(s, Fields::<S, W>::word(self, s, offset - 2 * half), half)
    }

    #[inline(always)]
    fn beside(&self, s: S) -> [W::Floats; 2] {
        let [factors, offsets] = self.beside.expect("its format has scales apart");
        [W::load(s, factors, 0), W::load(s, offsets, 0)]
    }
}

struct Together<'a>(&'a [u8]);

impl<S: Simd, W: Registers<S>> Fields<S, W> for Together<'_> {
    #[inline(always)]
    fn is_repacked(&self) -> bool {
        true
    }

    #[inline(always)]
    fn word(&self, s: S, offset: usize) -> W::Bytes {
        W::of_bytes(s, &self.0[offset * W::LANES..])
    }

    #[inline(always)]
    fn words(&self, s: S, offset: usize) -> [W::Bytes; 4] {
        let mut words = [W::splat_quad(s, [0; 4]); 4];
        for (index, word) in words.iter_mut().enumerate() {
            *word = Fields::<S, W>::word(self, s, offset + 4 * index);
        }
        words
    }

    #[inline(always)]
    fn f16(&self, s: S, offset: usize) -> W::Floats {
        W::of_f16(s, &self.0[offset * W::LANES..], 0)
    }

    fn beside(&self, _: S) -> [W::Floats; 2] {
        unreachable!("no format with scales apart is repacked")
    }
}
