//! Any number of states: a chunk of the panel is unpacked, and passed over for a few layers at a time.

use std::ops::Range;

use bytemuck::Zeroable;

use super::beside::Beside;
use super::source::{RowsApart, Source};
use super::term::Term;
use super::terms::Terms;
use super::unpack::{Unpacked, Unpacker};
use super::walk::{Cursor, Walk, write};
use crate::format::{Coding, PANEL, QUADS};
use crate::products::Products;
use crate::ranges::cut;
use crate::ranges::take;
use crate::rows::Rows;
use crate::simd::{GROUP, Line, Multiplier, Registers, Simd, unroll, vectorised};

/// Groups in a chunk.
const CHUNK: usize = 512 / GROUP;
/// The times that a pass prefetches at each term.
const PREFETCHES: usize = 2;

/// The layers, cut into passes whose sums fit the registers.
pub(super) struct Passes<M: Multiplier> {
    multiplier: M,
    coding: Coding,
    unpacker: Unpacker<M::Simd>,
    /// The group of each term.
    groups: Vec<usize>,
    /// The first term of each group, and then their count.
    first_terms: Vec<usize>,
    /// The layers in each pass, and its `[term][layer]`.
    passes: Vec<(usize, Vec<Term>)>,
}

impl<M: Multiplier> Passes<M> {
    /// Eight sums hide the latency of a product, and leave room for its operands.
    const SIZES: &[usize] = if M::Registers::PARTS == 1 { &[8, 4, 3, 2, 1] } else { &[4, 3, 2, 1] };

    pub fn new(multiplier: M, coding: Coding, unpacker: Unpacker<M::Simd>, terms: &Terms) -> Self {
        let (groups, mut rest, mut passes) = (terms.groups.clone(), &terms.rounded[..], Vec::new());
        while let Some(&size) = Self::SIZES.iter().find(|&&size| size * groups.len() <= rest.len()) {
            passes.push((size, Term::pack(multiplier, coding, &rest[..size * groups.len()], size)));
            rest = &rest[size * groups.len()..];
        }
        let first_term = |group: usize| groups.partition_point(|&other| other < group);
        let first_terms = (0..groups[groups.len() - 1] + 2).map(first_term).collect();
        Passes { multiplier, coding, unpacker, groups, first_terms, passes }
    }

    fn add<const SIGNED: bool, const SPLIT: bool, const MINS: bool>(
        &self,
        (unpacked, groups): (&[Unpacked], Range<usize>),
        mut totals: &mut [Line],
        next: &mut Cursor,
    ) {
        let (m, terms) = (self.multiplier, self.first_terms[groups.start]..self.first_terms[groups.end]);
        for &(size, ref own) in &self.passes {
            let pass = Pass::<SIGNED, SPLIT, MINS> {
                unpacked,
                first_group: groups.start,
                groups: &self.groups[terms.clone()],
                terms: &own[size * terms.start..size * terms.end],
            };
            let totals = take(&mut totals, size);
            match size {
                1 if const { M::Registers::PARTS == 1 } => pass.add::<M, 1, 1>(m, totals, next),
                2 if const { M::Registers::PARTS == 1 } => pass.add::<M, 2, 1>(m, totals, next),
                3 if const { M::Registers::PARTS == 1 } => pass.add::<M, 3, 1>(m, totals, next),
                4 if const { M::Registers::PARTS == 1 } => pass.add::<M, 4, 1>(m, totals, next),
                _ if const { M::Registers::PARTS == 1 } => pass.add::<M, 8, 1>(m, totals, next),
                1 => pass.add::<M, 1, 2>(m, totals, next),
                2 => pass.add::<M, 2, 2>(m, totals, next),
                3 => pass.add::<M, 3, 2>(m, totals, next),
                _ => pass.add::<M, 4, 2>(m, totals, next),
            }
        }
    }
}

impl<M: Multiplier> Products for Passes<M> {
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        let (s, layers) = (self.multiplier.simd(), self.passes.iter().map(|&(size, _)| size).sum());
        let (mut unpacked, mut totals) = ([Unpacked::zeroed(); CHUNK], vec![Line::zeroed(); layers]);
        let steps = self.unpacker.prefetches + self.passes.len() * self.groups.len() * PREFETCHES;
        let (mut walk, stride) = (Walk::new(table), (PANEL * table.row_bytes).div_ceil(2 * steps));
        let mut beside = self.unpacker.has_scales_apart.then(|| Beside::new(table));
        while let Some(panels) = walk.next() {
            let mut next = walk.look_ahead(s, stride);
            for rows in panels.into_iter().filter(|rows| !rows.is_empty()) {
                let mut apart = [&[][..]; PANEL];
                let source = if let Some((panel, _)) = table.repacked(rows.start) {
                    next = Cursor::within(panel, stride);
                    Source::Together(panel)
                } else {
                    // Past the last row, the panel repeats it.
                    let lanes: [usize; PANEL] = std::array::from_fn(|lane| (rows.start + lane).min(rows.end - 1));
                    for (bytes, row) in apart.iter_mut().zip(lanes) {
                        *bytes = table.whole(row);
                    }
                    beside.iter_mut().for_each(|beside| beside.load(s, table, &lanes));
                    Source::Apart(RowsApart { rows: &apart, beside: beside.as_ref() })
                };
                self.multiply_panel(source, &mut unpacked, &mut totals, &mut next);
                vectorised!(s, write(s, table, rows, &totals, out));
            }
        }
    }
}

impl<M: Multiplier> Passes<M> {
    fn multiply_panel(&self, source: Source<'_>, unpacked: &mut [Unpacked], totals: &mut [Line], next: &mut Cursor) {
        totals.fill(Line::zeroed());
        for groups in cut(0..self.first_terms.len() - 1, unpacked.len()) {
            (self.unpacker.unpack)(self.multiplier.simd(), source, groups.clone(), unpacked, next);
            let chunk = (&*unpacked, groups);
            match (self.coding.is_signed, self.coding.is_split, self.coding.has_mins) {
                (true, _, true) => self.add::<true, false, true>(chunk, totals, next),
                (true, ..) => self.add::<true, false, false>(chunk, totals, next),
                (_, false, false) => self.add::<false, false, false>(chunk, totals, next),
                (_, false, true) => self.add::<false, false, true>(chunk, totals, next),
                (_, true, true) => self.add::<false, true, true>(chunk, totals, next),
                (_, true, false) => self.add::<false, true, false>(chunk, totals, next),
            }
        }
    }
}

/// One pass over one chunk of a panel. The constants are its [`Coding`].
struct Pass<'a, const SIGNED: bool, const SPLIT: bool, const MINS: bool> {
    unpacked: &'a [Unpacked],
    first_group: usize,
    groups: &'a [usize],
    terms: &'a [Term],
}

impl<const SIGNED: bool, const SPLIT: bool, const MINS: bool> Pass<'_, SIGNED, SPLIT, MINS> {
    /// Multiplies `T` layers by `V` registers of rows at a time.
    fn add<M: Multiplier, const T: usize, const V: usize>(&self, m: M, out: &mut [Line], cursor: &mut Cursor) {
        let (&Pass { unpacked, first_group, groups, terms }, s) = (self, m.simd());
        vectorised!(m, {
            let (mut next, mut totals): (_, [Line; T]) = (*cursor, out.try_into().expect("a total for each layer"));
            for first in (0..M::Registers::PARTS).step_by(V) {
                for (group, terms) in groups.iter().zip(terms.as_chunks::<T>().0) {
                    for _ in 0..PREFETCHES {
                        next.prefetch(s);
                    }
                    unroll!(run in [0, 1] {
                        if run == 0 || SPLIT {
                            Self::add_run::<M, T, V>(m, (&unpacked[group - first_group], run, first), terms, &mut totals);
                        }
                    });
                }
            }
            out.copy_from_slice(&totals);
            *cursor = next;
        });
    }

    #[inline(always)]
    fn add_run<M: Multiplier, const T: usize, const V: usize>(
        m: M,
        (group, run, first): (&Unpacked, usize, usize),
        terms: &[Term; T],
        totals: &mut [Line; T],
    ) {
        let (s, quads) = (m.simd(), if SPLIT { run * QUADS / 2..(run + 1) * QUADS / 2 } else { 0..QUADS });
        let (mut sums, mut levels) = ([[M::Registers::splat_quad(s, [0; 4]); V]; T], [&[][..]; T]);
        unroll!(layer in [0, 1, 2, 3, 4, 5, 6, 7] {
            if let (Some(term), Some(sums), Some(levels)) = (terms.get(layer), sums.get_mut(layer), levels.get_mut(layer)) {
                (*sums, *levels) = ([M::Registers::splat_quad(s, term.starts[run]); V], &term.levels[quads.clone()]);
            }
        });
        m.accumulate(SIGNED, &mut sums, (&group.codes[quads], first), levels);
        unroll!(layer in [0, 1, 2, 3, 4, 5, 6, 7] {
            if let (Some(term), Some(sums), Some(line)) = (terms.get(layer), sums.get(layer), totals.get_mut(layer)) {
                unroll!(own in [0, 1] {
                    if let Some(&sum) = sums.get(own) {
                        let part = (first + own) % M::Registers::PARTS;
                        let scale = M::Registers::load(s, &group.scales[run], part);
                        let scale = M::Registers::mul(s, scale, M::Registers::splat(s, term.step));
                        let mut total = M::Registers::load(s, line, part);
                        total = M::Registers::mul_add(s, m.total(SIGNED, sum), scale, total);
                        if MINS {
                            let (min, sum) = (M::Registers::load(s, &group.mins[run], part), term.negated_sums[run]);
                            total = M::Registers::mul_add(s, min, M::Registers::splat(s, sum), total);
                        }
                        M::Registers::store(s, line, part, total);
                    }
                });
            }
        });
    }
}
