//! Reading blocks with the rows along the lanes.
//!
//! A file's rows are turned while their codes are still packed, which takes two or three instructions for each 32
//! weights. A repacked table has had that done.

use std::marker::PhantomData;
use std::ops::Range;

use super::beside::{Beside, Groups};
use crate::format::{Fields, PANEL, Panels};
use crate::simd::CACHE_LINE;
use crate::simd::{LANES, LINE, Line, Registers, Simd};

/// How far ahead of a row to prefetch, in bytes: enough to cover the latency of memory.
pub(super) const ROW_AHEAD: usize = 7 * CACHE_LINE;
/// The same for a repacked panel.
pub(super) const PANEL_AHEAD: usize = 4096;

/// The bytes of a panel.
#[derive(Clone, Copy)]
pub(super) enum Source<'a> {
    Apart(RowsApart<'a>),
    /// As `rows/repacked.rs` says.
    Together(&'a [u8]),
}

#[derive(Clone, Copy)]
pub(super) struct RowsApart<'a> {
    /// Each row's bytes, as a file has them.
    pub rows: &'a [&'a [u8]; PANEL],
    /// For a format with scales apart, theirs.
    pub beside: Option<&'a Beside>,
}

/// One unit of each of a register's rows.
pub(super) trait Units<S: Simd, W: Registers<S>>: Fields<S, W> {
    /// Does one of some steps of asking for as many bytes further on. Memory is fastest if the lines are asked for in order.
    fn prefetch(&self, s: S, step: usize, steps: usize);
}

/// Takes a register's units in turn.
pub(super) trait Reader<S: Simd, W: Registers<S>> {
    fn take(&mut self, s: S, units: &impl Units<S, W>);
}

/// Hands over some units of the rows that are in one `part` of a line.
#[inline(always)]
pub(super) fn read_apart<S: Simd, W: Registers<S>, F: Panels>(
    s: S,
    (RowsApart { rows, beside }, part): (RowsApart<'_>, usize),
    units: Range<usize>,
    reader: &mut impl Reader<S, W>,
) {
    let (size, lanes, part) = (F::UNIT_BYTES, LINE / W::PARTS, part % W::PARTS);
    let (len, mut parts) = (units.len() * size, [&[][..]; PANEL]);
    for (own, row) in parts.iter_mut().zip(&rows[part * LANES..][..lanes]) {
        *own = &row[units.start * size..][..len];
    }
    let (mut start, mut beside) = (0, beside.filter(|_| F::SCALES_APART).map(|beside| beside.groups_from(units.start)));
    while len - start >= size {
        let mut bytes = parts;
        for unit in &mut bytes[..lanes] {
            *unit = &unit[start..][..size];
        }
        reader.take(
            s,
            &Apart { bytes, beside: beside.as_mut().map(Groups::take), part, starts_line: start % CACHE_LINE < size },
        );
        start += size;
    }
}

/// The same from a repacked panel. Between them, the parts prefetch as many bytes as they read.
#[inline(always)]
pub(super) fn read_together<S: Simd, W: Registers<S>, F: Panels>(
    s: S,
    (panel, part): (&[u8], usize),
    units: Range<usize>,
    reader: &mut impl Reader<S, W>,
) {
    let (size, part) = (F::UNIT_BYTES * PANEL, part % W::PARTS);
    let bytes = &panel[units.start * size..units.end * size];
    let mut ahead = bytes.as_ptr().wrapping_add(PANEL_AHEAD + part * bytes.len() / W::PARTS);
    for bytes in bytes.chunks_exact(size) {
        reader.take(s, &Together { bytes, part, ahead, format: PhantomData::<F> });
        ahead = ahead.wrapping_add(size / W::PARTS);
    }
}

/// One step's share of some items.
#[inline(always)]
fn share(items: usize, step: usize, steps: usize) -> Range<usize> {
    items * step / steps..items * (step + 1) / steps
}

struct Apart<'a> {
    bytes: [&'a [u8]; PANEL],
    beside: Option<&'a [Line; 2]>,
    part: usize,
    /// Small units prefetch once for a cache line's worth.
    starts_line: bool,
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
    fn word(&self, s: S, offset: usize) -> W::Bytes {
        W::of_bytes(s, self.each::<4>(LINE / W::PARTS, offset).as_flattened())
    }

    #[inline(always)]
    fn words(&self, s: S, offset: usize) -> [W::Bytes; 4] {
        W::interleave(s, self.each(LINE / W::PARTS, offset))
    }

    #[inline(always)]
    fn f16(&self, s: S, offset: usize) -> W::Floats {
        let half = usize::from(offset > 0);
        W::f16_of_each(s, Fields::<S, W>::word(self, s, offset - 2 * half), half)
    }

    #[inline(always)]
    fn beside(&self, s: S) -> [W::Floats; 2] {
        let [factors, offsets] = self.beside.expect("its format has scales apart");
        [W::load(s, factors, self.part), W::load(s, offsets, self.part)]
    }
}

impl<S: Simd, W: Registers<S>> Units<S, W> for Apart<'_> {
    #[inline(always)]
    fn prefetch(&self, s: S, step: usize, steps: usize) {
        let lanes = LINE / W::PARTS;
        if self.starts_line {
            for item in share(self.bytes[0].len().div_ceil(CACHE_LINE) * lanes, step, steps) {
                s.prefetch(self.bytes[item % lanes].as_ptr().wrapping_add(ROW_AHEAD + item / lanes * CACHE_LINE));
            }
        }
    }
}

struct Together<'a, F> {
    bytes: &'a [u8],
    part: usize,
    ahead: *const u8,
    format: PhantomData<F>,
}

impl<S: Simd, W: Registers<S>, F: Panels> Fields<S, W> for Together<'_, F> {
    #[inline(always)]
    fn word(&self, s: S, offset: usize) -> W::Bytes {
        W::of_bytes(s, &self.bytes[offset * PANEL + 4 * LANES * self.part..])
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
        W::of_f16(s, &self.bytes[offset * PANEL + 2 * LANES * self.part..], 0)
    }

    fn beside(&self, _: S) -> [W::Floats; 2] {
        unreachable!("no format with scales apart is repacked")
    }
}

impl<S: Simd, W: Registers<S>, F: Panels> Units<S, W> for Together<'_, F> {
    #[inline(always)]
    fn prefetch(&self, s: S, step: usize, steps: usize) {
        for line in share((F::UNIT_BYTES * PANEL / W::PARTS).div_ceil(CACHE_LINE), step, steps) {
            s.prefetch(self.ahead.wrapping_add(line * CACHE_LINE));
        }
    }
}
