//! Going through a task's rows a panel at a time, and writing their logits.

use std::ops::Range;

use bytemuck::Zeroable;

use super::beside::Beside;
use super::multiply::Multiply;
use super::source::{PANEL_AHEAD, Repacked, RowsApart, Source};
use crate::products::Products;
use crate::ranges::cut;
use crate::rows::Rows;
use crate::simd::{CACHE_LINE, Isa, LINE, Line, Simd, vectorised, with_simd};

pub(super) struct Walk {
    pub isa: Isa,
    pub has_scales_apart: bool,
    /// How many each state has.
    pub layers: Vec<usize>,
    pub multiply: Box<dyn Multiply>,
}

impl Products for Walk {
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        if table.is_repacked() { self.through_repacked(table, out) } else { self.through_rows(table, out) }
    }
}

impl Walk {
    fn totals(&self) -> Vec<Line> {
        vec![Line::zeroed(); self.layers.iter().sum()]
    }

    fn through_rows(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        let (count, lanes) = (table.layout.rows, self.isa.lanes());
        let (mut totals, mut beside) = (self.totals(), self.has_scales_apart.then(|| Beside::new(table)));
        let skipped = rows_before_prefetch(table, lanes);
        let (mut numbers, mut rows) = ([0; LINE], [&[][..]; LINE]);
        self.look_ahead(table, 0..count.min(lanes));
        for panel in cut(0..count, lanes) {
            for lane in 0..lanes {
                // Past the last row, a panel repeats it.
                numbers[lane] = (panel.start + lane).min(count - 1);
                rows[lane] = table.whole(numbers[lane]);
            }
            let next = self.look_ahead(table, panel.end + skipped..count.min(panel.end + skipped + lanes));
            if let Some(beside) = &mut beside {
                with_simd!(self.isa, s => beside.load(s, table, &numbers[..lanes]));
            }
            self.multiply.add(Source::Apart(RowsApart { rows: &rows, next, beside: beside.as_ref() }), &mut totals);
            self.take_logits(&mut totals, out, |out, logits| write_first(&mut out[panel.clone()], logits));
        }
    }

    /// Gives the first of the next rows if they lie together, for the inner loop to prefetch as it goes. Otherwise it asks
    /// for them all at once.
    fn look_ahead<'a>(&self, table: &Rows<'a>, next: Range<usize>) -> Option<&'a [u8]> {
        let last = next.clone().last()?;
        // One or two may be missing from a list, and be fetched for nothing.
        if table.source(last).wrapping_sub(table.source(next.start)) <= next.len() + 1 {
            return Some(table.whole(next.start));
        }
        let lines = next.flat_map(|row| table.whole(row).chunks(CACHE_LINE));
        with_simd!(self.isa, s => vectorised!(s, lines.for_each(|line| s.prefetch(line.as_ptr()))));
        None
    }

    fn through_repacked(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        let (count, lanes, mut totals) = (table.layout.rows, self.isa.lanes(), self.totals());
        let (mut rows, skipped) = (0..0, rows_before_prefetch(table, lanes));
        while rows.end < count {
            let (first, (panel, lane)) = (rows.end, table.repacked(rows.end));
            let in_panel = match table.is_listed() {
                true => (first..count).take_while(|&row| std::ptr::eq(table.repacked(row).0, panel)).count(),
                false => (count - first).min(lanes - lane),
            };
            rows = first..first + in_panel;
            let (next, _) = table.repacked((rows.end + skipped).min(count - 1));
            self.multiply.add(Source::Together(Repacked { panel, next }), &mut totals);
            self.take_logits(&mut totals, out, |out, logits| {
                if in_panel == lanes {
                    write_first(&mut out[rows.clone()], logits);
                } else {
                    rows.clone().for_each(|row| out[row] = logits[table.repacked(row).1]);
                }
            });
        }
    }

    /// Gives `write` each state's output and the sum of its layers' totals, which it clears.
    #[inline(always)]
    fn take_logits(&self, totals: &mut [Line], out: &mut [&mut [f32]], write: impl Fn(&mut [f32], &[f32; LINE])) {
        let mut totals = totals.iter_mut();
        for (out, &layers) in out.iter_mut().zip(&self.layers) {
            let mut logits = [0.0; LINE];
            for total in totals.by_ref().take(layers) {
                logits.iter_mut().zip(total.0).for_each(|(logit, more)| *logit += more);
                *total = Line::zeroed();
            }
            write(out, &logits);
        }
    }
}

/// The rows between a panel and the one that it prefetches. Short rows need some, to keep that far enough ahead.
fn rows_before_prefetch(table: &Rows<'_>, lanes: usize) -> usize {
    if table.is_listed() { 0 } else { PANEL_AHEAD / (lanes * table.row_bytes) * lanes }
}

/// Fills `out` from the first lanes. A whole panel has a known length, which needs no call.
#[inline(always)]
fn write_first(out: &mut [f32], logits: &[f32; LINE]) {
    const HALF: usize = LINE / 2;
    match out.len() {
        LINE => out.copy_from_slice(logits),
        HALF => out.copy_from_slice(&logits[..HALF]),
        len => out.copy_from_slice(&logits[..len]),
    }
}
