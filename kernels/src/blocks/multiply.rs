//! The inner loop: each group of a panel's codes is unpacked into registers, and multiplied there by every layer.

use std::marker::PhantomData;

use super::rounding::Rounded;
use super::source::{Read, Reader, Source};
use super::term::Term;
use crate::format::{Fields, Panels, QUADS, Sink};
use crate::simd::{Bytes, CACHE_LINE, Floats, Line, Multiplier, Registers, Simd, keep_order, unroll, vectorised};

/// All of the loop that is compiled for each format.
pub(super) trait Multiply: Sync {
    /// Adds each layer's products with a panel to the first lanes of its total.
    fn add(&self, panel: Source<'_>, totals: &mut [Line]);
}

pub(super) struct PackedLayers<M, F> {
    multiplier: M,
    /// `[unit][layer][group]`.
    terms: Vec<Term>,
    format: PhantomData<fn() -> F>,
}

impl<M: Multiplier, F: Panels> Multiply for PackedLayers<M, F> {
    fn add(&self, panel: Source<'_>, totals: &mut [Line]) {
        match (panel, totals) {
            (Source::Apart(rows), [total]) => self.add_to_one(rows, total),
            (Source::Apart(rows), totals) => self.add_to_many(rows, totals),
            _ if const { F::REPACKED.is_none() } => unreachable!("its tables are not repacked"),
            (Source::Together(panel), [total]) => self.add_to_one(panel, total),
            (Source::Together(panel), totals) => self.add_to_many(panel, totals),
        }
    }
}

impl<M: Multiplier, F: Panels> PackedLayers<M, F> {
    /// `rounded` is `[layer][group]`.
    pub fn new(multiplier: M, rounded: &[Rounded], layers: usize) -> Self {
        let terms = Term::pack(multiplier, F::CODING, rounded, layers, F::UNIT_GROUPS);
        PackedLayers { multiplier, terms, format: PhantomData }
    }

    fn add_to_one(&self, panel: impl Read, total: &mut Line) {
        let s = self.multiplier.simd();
        vectorised!(self.multiplier, {
            let InRegister(sum) = self.add_to(panel, InRegister::<M>(M::Registers::load(s, total, 0)));
            M::Registers::store(s, total, 0, sum);
        });
    }

    fn add_to_many(&self, panel: impl Read, totals: &mut [Line]) {
        vectorised!(self.multiplier, self.add_to(panel, totals));
    }

    #[inline(always)]
    fn add_to<T: Totals<M>>(&self, panel: impl Read, totals: T) -> T {
        let mut sums = Sums::<M, F, T> { m: self.multiplier, terms: &self.terms, totals, format: PhantomData };
        panel.read::<M::Simd, M::Registers, F>(self.multiplier.simd(), &mut sums);
        sums.totals
    }
}

/// One group of each of a panel's rows, as a [`Sink`] gets it.
struct Group<M: Multiplier, const RUNS: usize> {
    m: M,
    index: usize,
    codes: [Bytes<M>; QUADS],
    scales: [Floats<M>; RUNS],
    mins: Option<[Floats<M>; RUNS]>,
}

impl<M: Multiplier, const RUNS: usize> Group<M, RUNS> {
    /// Its products with `N` layers, in steps of each.
    #[inline(always)]
    fn products<F: Panels, const N: usize>(&self, terms: [&Term; N]) -> [Floats<M>; N] {
        let (m, s, signed) = (self.m, self.m.simd(), F::CODING.is_signed);
        let mut products = [self.scales[0]; N];
        unroll!(run in [0, 1] {
            if let Some(&scale) = self.scales.get(run) {
                let quads = run * QUADS / RUNS..(run + 1) * QUADS / RUNS;
                let (mut sums, mut levels) = ([M::Registers::splat_quad(s, [0; 4]); N], [&[][..]; N]);
                for layer in 0..N {
                    if signed || F::CODING.zero != 0 {
                        sums[layer] = M::Registers::splat_quad(s, terms[layer].starts[run]);
                    }
                    levels[layer] = &terms[layer].levels[quads.clone()];
                }
                m.accumulate(signed, &mut sums, &self.codes[quads], levels);
                for layer in 0..N {
                    let (sum, product) = (m.total(signed, sums[layer]), &mut products[layer]);
                    *product = match run {
                        0 => M::Registers::mul(s, sum, scale),
                        _ => M::Registers::mul_add(s, sum, scale, *product),
                    };
                    if let Some(mins) = self.mins {
                        let negated_sum = M::Registers::splat(s, terms[layer].negated_sums[run]);
                        *product = M::Registers::mul_add(s, mins[run], negated_sum, *product);
                    }
                }
            }
        });
        products
    }

    /// `terms` are those of the `N` layers for the whole unit.
    #[inline(always)]
    fn add_in_memory<F: Panels, const N: usize>(&self, terms: &[Term], totals: &mut [Line; N]) {
        let (s, mut own) = (self.m.simd(), [&terms[self.index]; N]);
        for layer in 1..N {
            own[layer] = &terms[layer * F::UNIT_GROUPS + self.index];
        }
        let products = self.products::<F, N>(own);
        for layer in 0..N {
            let (step, total) = (M::Registers::splat(s, own[layer].step), M::Registers::load(s, &totals[layer], 0));
            M::Registers::store(s, &mut totals[layer], 0, M::Registers::mul_add(s, products[layer], step, total));
        }
    }
}

/// Where the layers' totals are kept.
trait Totals<M: Multiplier> {
    fn layers(&self) -> usize;
    /// `terms` are the unit's, as `[layer][group]`.
    fn add<F: Panels, const RUNS: usize>(&mut self, group: &Group<M, RUNS>, terms: &[Term]);
}

/// The total of a lone layer. In memory, each group would wait for the store of the one before.
struct InRegister<M: Multiplier>(Floats<M>);

impl<M: Multiplier> Totals<M> for InRegister<M> {
    #[inline(always)]
    fn layers(&self) -> usize {
        1
    }

    #[inline(always)]
    fn add<F: Panels, const RUNS: usize>(&mut self, group: &Group<M, RUNS>, terms: &[Term]) {
        let (s, term) = (group.m.simd(), &terms[group.index]);
        let [products] = group.products::<F, 1>([term]);
        let total = M::Registers::mul_add(s, products, M::Registers::splat(s, term.step), self.0);
        // Otherwise the compiler would put off the additions to the total, and keep every group's terms on the stack.
        self.0 = M::Registers::pin_floats(s, total);
    }
}

impl<M: Multiplier> Totals<M> for &mut [Line] {
    #[inline(always)]
    fn layers(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn add<F: Panels, const RUNS: usize>(&mut self, group: &Group<M, RUNS>, terms: &[Term]) {
        if !M::PAIRS_LAYERS {
            for (terms, total) in terms.chunks_exact(F::UNIT_GROUPS).zip(self.as_chunks_mut().0) {
                group.add_in_memory::<F, 1>(terms, total);
            }
            return;
        }
        let (pairs, odd) = self.as_chunks_mut::<2>();
        let (of_pairs, of_odd) = terms.split_at(pairs.len() * 2 * F::UNIT_GROUPS);
        // It comes first, as i8mm then replaces the codes with those of pairs of rows.
        if let [odd] = odd {
            group.add_in_memory::<F, 1>(&of_odd[..F::UNIT_GROUPS], std::array::from_mut(odd));
        }
        for (terms, pair) in of_pairs.chunks_exact(2 * F::UNIT_GROUPS).zip(pairs) {
            group.add_in_memory::<F, 2>(terms, pair);
        }
    }
}

struct Sums<'a, M, F, T> {
    m: M,
    /// From the current unit on.
    terms: &'a [Term],
    totals: T,
    format: PhantomData<F>,
}

impl<M: Multiplier, F: Panels, T: Totals<M>> Reader<M::Simd, M::Registers> for Sums<'_, M, F, T> {
    #[inline(always)]
    fn take(&mut self, s: M::Simd, units: &impl Fields<M::Simd, M::Registers>, ahead: *const u8) {
        let rest;
        (self.terms, rest) = self.terms.split_at(self.totals.layers() * F::UNIT_GROUPS);
        F::unpack(s, units, &mut OfUnit { sums: self, ahead, groups_done: 0 });
        self.terms = rest;
    }
}

/// It spreads a unit's prefetches over its groups. Memory is fastest if the lines are asked for in order.
struct OfUnit<'a, 'b, M, F, T> {
    sums: &'a mut Sums<'b, M, F, T>,
    ahead: *const u8,
    groups_done: usize,
}

impl<M: Multiplier, F: Panels, T: Totals<M>> Sink<M::Simd, M::Registers> for OfUnit<'_, '_, M, F, T> {
    #[inline(always)]
    fn group<const RUNS: usize>(
        &mut self,
        index: usize,
        codes: [Bytes<M>; QUADS],
        mut scales: [Floats<M>; RUNS],
        mins: Option<[Floats<M>; RUNS]>,
    ) {
        let Sums { m, terms, totals, .. } = &mut *self.sums;
        let lines_for =
            |groups: usize| (F::UNIT_BYTES * M::Registers::LANES).div_ceil(CACHE_LINE) * groups / F::UNIT_GROUPS;
        for line in lines_for(self.groups_done)..lines_for(self.groups_done + 1) {
            m.simd().prefetch(self.ahead.wrapping_add(line * CACHE_LINE));
        }
        self.groups_done += 1;
        // Left to the compiler, a scale's long chain of steps would come last, and everything would wait for it.
        for scale in &mut scales {
            *scale = M::Registers::pin_floats(m.simd(), *scale);
        }
        totals.add::<F, RUNS>(&Group { m: *m, index, codes, scales, mins }, terms);
        keep_order();
    }
}
