//! Going through a task's rows a panel at a time, from two distant places: a core reads memory faster that way.

use std::ops::Range;

use super::source::PANEL_AHEAD;
use crate::format::PANEL;
use crate::rows::Rows;
use crate::simd::CACHE_LINE;
use crate::simd::{Line, Simd, vectorised};

/// Gives the rows of a panel from each half of a table. Either may be empty.
pub(super) struct Walk<'a> {
    table: &'a Rows<'a>,
    /// What is left of each half.
    halves: [Range<usize>; 2],
}

impl Iterator for Walk<'_> {
    type Item = [Range<usize>; 2];

    fn next(&mut self) -> Option<Self::Item> {
        let panels = [0, 1].map(|half| self.take_panel(half));
        panels.iter().any(|rows| !rows.is_empty()).then_some(panels)
    }
}

impl<'a> Walk<'a> {
    pub fn new(table: &'a Rows<'a>) -> Self {
        let count = table.layout.rows;
        let middle = (count / 2).next_multiple_of(PANEL).min(count);
        Walk { table, halves: [0..middle, middle..count] }
    }

    fn take_panel(&mut self, half: usize) -> Range<usize> {
        let (table, left) = (self.table, &mut self.halves[half]);
        let mut len = left.len().min(PANEL);
        if let Some((first, lane)) = left.clone().next().and_then(|row| table.repacked(row)) {
            let is_with_first = |&row: &usize| table.repacked(row).is_some_and(|(bytes, _)| std::ptr::eq(bytes, first));
            len =
                if table.is_listed() { left.clone().take_while(is_with_first).count() } else { len.min(PANEL - lane) };
        }
        left.start += len;
        left.start - len..left.start
    }

    /// A cursor for the next two panels of a file's rows. Listed rows beyond its reach are asked for at once.
    pub fn look_ahead<S: Simd>(&self, s: S, stride: usize) -> Cursor {
        let (table, mut far_rows) = (self.table, 0);
        for left in self.halves.iter().filter(|_| table.is_listed() && !table.is_repacked()) {
            let is_far = |&row: &usize| table.source(row).wrapping_sub(table.source(left.start)) >= PANEL;
            for row in left.clone().take(PANEL).filter(is_far) {
                vectorised!(s, table.whole(row).chunks(CACHE_LINE).for_each(|line| s.prefetch(line.as_ptr())));
                far_rows += 1;
            }
        }
        let [address, other] =
            [0, 1].map(|half| table.whole(self.halves[half].start.min(table.layout.rows - 1)).as_ptr());
        Cursor {
            address,
            gap: other.addr().wrapping_sub(address.addr()),
            stride: stride - stride * far_rows / (2 * PANEL),
        }
    }
}

/// Prefetches two cache lines at a time, evenly through the work on a panel.
#[derive(Clone, Copy)]
pub(super) struct Cursor {
    address: *const u8,
    /// From there to the second line, wrapping.
    gap: usize,
    stride: usize,
}

impl Cursor {
    /// One that stays a little ahead of the reading of a repacked panel.
    pub fn within(panel: &[u8], stride: usize) -> Self {
        Cursor { address: panel.as_ptr().wrapping_add(2 * PANEL_AHEAD), gap: stride, stride: 2 * stride }
    }

    #[inline(always)]
    pub fn prefetch<S: Simd>(&mut self, s: S) {
        s.prefetch(self.address);
        s.prefetch(self.address.wrapping_add(self.gap));
        self.address = self.address.wrapping_add(self.stride);
    }
}

/// Writes the logits of a panel's rows. A state's are the sum of its own `totals`.
#[inline(always)]
pub(super) fn write<S: Simd>(s: S, table: &Rows<'_>, rows: Range<usize>, totals: &[Line], out: &mut [&mut [f32]]) {
    let is_in_order = rows.len() == PANEL && !(table.is_listed() && table.is_repacked());
    for (own, out) in totals.chunks_exact(totals.len() / out.len()).zip(out) {
        let mut logits = own[0].0;
        for more in &own[1..] {
            logits.iter_mut().zip(more.0).for_each(|(logit, more)| *logit += more);
        }
        s.prefetch(out.as_ptr().wrapping_add(rows.end + PANEL).cast());
        if is_in_order {
            out[rows.start..][..PANEL].copy_from_slice(&logits);
        } else {
            for row in rows.clone() {
                out[row] = logits[table.repacked(row).map_or(row - rows.start, |(_, lane)| lane)];
            }
        }
    }
}
