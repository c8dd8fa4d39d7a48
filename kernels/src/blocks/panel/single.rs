//! One state: codes are multiplied in the registers that they are unpacked in.

use std::marker::PhantomData;

use bytemuck::Zeroable;

use super::beside::Beside;
use super::source::{ROW_AHEAD, Reader, RowsApart, Units, read_apart, read_together};
use super::term::Term;
use super::terms::{BASE, Terms};
use super::walk::{Walk, write};
use crate::format::{PANEL, Panels, QUADS, Sink};
use crate::products::Products;
use crate::ranges::cut;
use crate::rows::Rows;
use crate::simd::CACHE_LINE;
use crate::simd::{Bytes, Floats, GROUP, LINE, Line, Multiplier, Registers, Simd, keep_order, unroll, vectorised};

/// The columns of one repacked panel that are read before it is the other's turn.
const TURN: usize = 256;

/// A state of `L` layers.
pub(super) struct Single<M, F, const L: usize> {
    multiplier: M,
    /// `[group][layer]`.
    terms: Vec<Term>,
    format: PhantomData<fn() -> F>,
}

impl<M: Multiplier, F: Panels, const L: usize> Single<M, F, L> {
    pub fn new(multiplier: M, terms: &Terms) -> Self {
        Single { multiplier, terms: Term::pack(multiplier, F::CODING, &terms.rounded, L), format: PhantomData }
    }

    #[inline(always)]
    fn sums(&self, first_unit: usize, total: Floats<M>) -> Sums<'_, M, F, L> {
        let terms = &self.terms.as_chunks().0[first_unit * F::UNIT_GROUPS..];
        Sums { m: self.multiplier, terms, total, format: PhantomData }
    }

    /// Each lane goes through its own run of rows, so that each can be prefetched straight into the L1 cache.
    fn multiply_apart(&self, table: &Rows<'_>, out: &mut [f32]) {
        let (s, count, lanes) = (self.multiplier.simd(), out.len(), LINE / M::Registers::PARTS);
        // An odd length keeps the runs out of each other's sets of the cache.
        let (run, units) = (count.div_ceil(lanes) | 1, table.row_bytes / F::UNIT_BYTES);
        let mut beside = F::SCALES_APART.then(|| Beside::new(table));
        vectorised!(
            self.multiplier,
            for step in 0..run.min(count) {
                let (mut rows, mut numbers) = ([&[][..]; PANEL], [0; PANEL]);
                for lane in 0..lanes {
                    let row = (lane * run + step).min(count - 1);
                    (rows[lane], numbers[lane]) = (table.whole(row), row);
                    if table.is_listed() && row + 1 < count {
                        let start = table.whole(row + 1).chunks(CACHE_LINE).take(ROW_AHEAD / CACHE_LINE + 1);
                        start.for_each(|line| s.prefetch(line.as_ptr()));
                    }
                }
                beside.iter_mut().for_each(|beside| beside.load(s, table, &numbers[..lanes]));
                let rows = RowsApart { rows: &rows, beside: beside.as_ref() };
                let (mut sums, mut logits) = (self.sums(0, M::Registers::splat(s, 0.0)), Line::zeroed());
                read_apart::<_, _, F>(s, (rows, 0), 0..units, &mut sums);
                M::Registers::store(s, &mut logits, 0, sums.total);
                for lane in 0..lanes {
                    if let Some(out) = out.get_mut(lane * run + step) {
                        *out = logits.0[lane];
                    }
                }
            }
        );
    }

    fn multiply_together(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        let (s, units) = (self.multiplier.simd(), table.row_bytes / F::UNIT_BYTES);
        vectorised!(
            self.multiplier,
            for rows in Walk::new(table) {
                let panels = rows.each_ref().map(|rows| Some(table.repacked(rows.clone().next()?)?.0));
                let mut totals = [Line::zeroed(); 2];
                for units in cut(0..units, TURN / GROUP / F::UNIT_GROUPS) {
                    for (panel, total) in panels.iter().zip(&mut totals) {
                        let Some(panel) = panel else { continue };
                        for part in 0..M::Registers::PARTS {
                            let mut sums = self.sums(units.start, M::Registers::load(s, total, part));
                            read_together::<_, _, F>(s, (panel, part), units.clone(), &mut sums);
                            M::Registers::store(s, total, part, sums.total);
                        }
                    }
                }
                for (rows, total) in rows.into_iter().zip(totals) {
                    write(s, table, rows, &[total], out);
                }
            }
        );
    }
}

impl<M: Multiplier, F: Panels, const L: usize> Products for Single<M, F, L> {
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        if const { F::LEAD.is_some() } && table.is_repacked() {
            self.multiply_together(table, out)
        } else {
            self.multiply_apart(table, out[0])
        }
    }
}

struct Sums<'a, M: Multiplier, F, const L: usize> {
    m: M,
    /// From the current unit on.
    terms: &'a [[Term; L]],
    total: Floats<M>,
    format: PhantomData<F>,
}

impl<M: Multiplier, F: Panels, const L: usize> Reader<M::Simd, M::Registers> for Sums<'_, M, F, L> {
    #[inline(always)]
    fn take(&mut self, s: M::Simd, units: &impl Units<M::Simd, M::Registers>) {
        let rest = &self.terms[F::UNIT_GROUPS..];
        F::unpack(s, units, &mut OfUnit { sums: self, units, runs_done: 0 });
        self.terms = rest;
    }
}

/// It spreads a unit's prefetches over its runs.
struct OfUnit<'a, 'b, M: Multiplier, F, U, const L: usize> {
    sums: &'a mut Sums<'b, M, F, L>,
    units: &'a U,
    runs_done: usize,
}

impl<M: Multiplier, F: Panels, U: Units<M::Simd, M::Registers>, const L: usize> Sink<M::Simd, M::Registers>
    for OfUnit<'_, '_, M, F, U, L>
{
    #[inline(always)]
    fn run<const Q: usize>(&mut self, index: usize, codes: [Bytes<M>; Q], scale: Floats<M>, min: Option<Floats<M>>) {
        let (Sums { m, terms, total, .. }, signed, runs) = (&mut *self.sums, F::CODING.is_signed, QUADS / Q);
        let (s, terms, run) = (m.simd(), &terms[index / runs], index % runs);
        self.units.prefetch(s, self.runs_done, F::UNIT_GROUPS * runs);
        self.runs_done += 1;
        // Left to the compiler, the scale's long chain of steps would come last, and everything would wait for it.
        let scale = M::Registers::pin_floats(s, M::Registers::mul(s, scale, M::Registers::splat(s, terms[L - 1].step)));
        let mut products = M::Registers::splat(s, 0.0);
        for (layer, term) in terms.iter().enumerate() {
            let mut sum = M::Registers::splat_quad(s, term.starts[run]);
            unroll!(quad in [0, 1, 2, 3, 4, 5, 6, 7] {
                if let Some(&codes) = codes.get(quad) {
                    let levels = (&term.levels.as_chunks().0[(run * Q + quad) / 4], quad % 4);
                    sum = M::Registers::pin(s, m.dot(signed, sum, codes, levels));
                }
            });
            let base = M::Registers::splat(s, f32::from(BASE));
            products = if layer == 0 {
                m.total(signed, sum)
            } else {
                M::Registers::mul_add(s, products, base, m.total(signed, sum))
            };
        }
        *total = M::Registers::mul_add(s, products, scale, *total);
        if let Some(min) = min {
            for term in terms {
                *total = M::Registers::mul_add(s, min, M::Registers::splat(s, term.negated_sums[run]), *total);
            }
        }
        // Otherwise the compiler would put off the additions to the total, and keep every run's terms on the stack.
        *total = M::Registers::pin_floats(s, *total);
        keep_order();
    }
}
