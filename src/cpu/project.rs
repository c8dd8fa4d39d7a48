//! Hidden states to logits: picks the kernels, and shares the rows among the threads.

use std::marker::PhantomData;

use super::Cpu;
use super::dot::Dot;
use super::dot_floats::{self, DecodedDot, FloatDot};
use super::dot_groups::GroupDot;
use super::dot_halves::{self, HalfDot};
use super::dot_integers::{ByteDot, Rounds, SmallDot};
use super::finish::finish;
use super::rounding::safe_peak;
use super::stream;
use super::terms::{Terms, is_signed};
use super::tile::{self, Tile};
use super::tile_bytes::ByteTile;
use super::tile_floats::{self, FloatTile};
use crate::format::{Blocks, Elements, Groups, LargeBlocks, SmallBlocks, Tuned};
use crate::memory;
use crate::simd::{GROUP, LANES, LINE, Line, Simd, Vectors, vectorised, with_registers};
use crate::table::{Head, Rows};
use crate::threads::{Grain, Threads, take};

/// The most tokens for one reading of the table. It bounds the packed states, and reading costs little by then.
pub(super) const SLAB: usize = 128;
/// From this many tokens on, a padded tile is faster than streaming them. A line's second vector shares the first's work.
const FILLS_A_LINE: usize = 15;
const FILLS_A_VECTOR: usize = 5;
const FILLS_A_SECOND_VECTOR: usize = 2;
/// Bytes decode to vectors, and it takes this many tokens to pay for joining those into wider registers.
const JOINS_VECTORS: usize = 3;
/// Products in the smallest task, about 30 microseconds at batch 1, and in the largest.
const TASK_PRODUCTS: [usize; 2] = [1 << 18, 1 << 23];

impl Cpu {
    /// Fills each of `logits`: from the head's first row on, or for the ids in the list. Gives for each state a bound on
    /// the norm of what rounding changed in it.
    pub(super) fn project_rows(
        &self,
        (head, list): (&Head, Option<&[u32]>),
        hidden: &[f32],
        logits: &mut [&mut [f32]],
        exact: bool,
    ) -> Vec<f32> {
        let (table, threads, mut errors) = (head.table(), &self.threads, Vec::new());
        let states = memory::collected(hidden.chunks_exact(table.width()));
        memory::reserve(&mut errors, states.len());
        for (states, logits) in states.chunks(SLAB).zip(logits.chunks_mut(SLAB)) {
            let logits = logits.iter_mut().map(|logits| &mut **logits).collect();
            errors.extend(with_registers!(self.isa, s, W => {
                table.format().tuned(Slab { s, registers: PhantomData::<W>, threads, head, list, states, logits, exact })
            }));
        }
        errors
    }
}

struct Slab<'a, S, W> {
    registers: PhantomData<W>,
    s: S,
    threads: &'a Threads,
    head: &'a Head,
    list: Option<&'a [u32]>,
    states: &'a [&'a [f32]],
    logits: Vec<&'a mut [f32]>,
    exact: bool,
}

impl<S: Simd, W: SmallDot<S>> Tuned for Slab<'_, S, W> {
    /// The bound on each state's rounding.
    type Output = Vec<f32>;

    fn generic(self) -> Vec<f32> {
        self.in_floats::<DecodedDot<W>>([1.0; 2], |position| position)
    }

    fn elements<F: Elements>(self) -> Vec<f32> {
        if self.head.table().scales_along_rows() {
            self.generic()
        } else if const { F::IS_F16 && !S::CONVERTS_F16 } {
            if self.states.iter().all(|state| dot_halves::suits(state)) {
                self.in_floats::<HalfDot<W>>([dot_halves::STATE_SCALE, dot_halves::UNIT], dot_halves::column)
            } else {
                self.generic()
            }
        } else if const { W::PARTS == 1 && F::SPEC.block_bytes == 1 } && self.states.len() < JOINS_VECTORS {
            self.in_floats::<FloatDot<F, Vectors>>([1.0, F::UNIT], F::column::<S>)
        } else {
            self.in_floats::<FloatDot<F, W>>([1.0, F::UNIT], F::column::<S>)
        }
    }

    fn small_blocks<F: SmallBlocks>(self) -> Vec<f32> {
        self.in_integers::<F, W::Of<F>>()
    }

    fn large_blocks<F: LargeBlocks>(self) -> Vec<f32> {
        self.in_integers::<F, ByteDot<F, W>>()
    }

    fn groups<F: Groups>(self) -> Vec<f32> {
        if const { F::IS_COMMON || !cfg!(target_family = "wasm") } { self.in_groups::<F>() } else { self.generic() }
    }
}

/// The states that go through tiles of `size`, the last one padded if it has `enough`, and those that are streamed.
fn split<T>(states: &[T], size: usize, enough: usize) -> (&[T], &[T]) {
    let spare = states.len() % size;
    states.split_at(if spare >= enough { states.len() } else { states.len() - spare })
}

impl<S: Simd, W: SmallDot<S>> Slab<'_, S, W> {
    /// `D` takes states times `scale`, in the order of `column` within a group, and leaves out a factor of `unit`.
    fn in_floats<D: Dot<S, Hidden = Vec<Line>>>(
        self,
        [scale, unit]: [f32; 2],
        column: impl Fn(usize) -> usize,
    ) -> Vec<f32> {
        let (tiled, streamed) = split(self.states, LINE, FILLS_A_LINE);
        let tiles = tile_floats::pack::<S, W>(tiled);
        let passes = stream::passes::<S, D, _>(streamed, |states| dot_floats::pack(states, scale, &column));
        self.run::<FloatTile<W>, D>(tiled.len(), &tiles, &passes, &|token| {
            if token < tiled.len() { 1.0 } else { unit }
        });
        vec![0.0; tiled.len() + streamed.len()]
    }

    fn in_groups<F: Groups>(self) -> Vec<f32> {
        let (tiled, streamed) = split(self.states, LINE, FILLS_A_LINE);
        let is_whole = self.head.table().width().is_multiple_of(GROUP);
        let Some(streamed) = self.with_units::<GroupDot<F>>(streamed).filter(|_| is_whole) else {
            return self.generic();
        };
        let mut errors = vec![0.0; tiled.len()];
        let passes =
            stream::passes::<S, GroupDot<F>, _>(&streamed, |states| GroupDot::<F>::pack(self.s, states, &mut errors));
        let unit = |token: usize| token.checked_sub(tiled.len()).map_or(1.0, |token| streamed[token].1);
        self.run::<FloatTile<W>, GroupDot<F>>(tiled.len(), &tile_floats::pack::<S, W>(tiled), &passes, &unit);
        errors
    }

    /// Each state with the unit of its levels, unless one may not or cannot be rounded.
    fn with_units<'a, D: Rounds<S>>(&self, states: &[&'a [f32]]) -> Option<Vec<(&'a [f32], f32)>> {
        let units = states.iter().map(|&state| Some((state, D::unit(safe_peak(self.s, state)?))));
        (!self.exact).then(|| units.collect()).flatten()
    }

    fn in_integers<F: Blocks, D: Rounds<S>>(self) -> Vec<f32> {
        let s = self.s;
        let (size, enough) = match (is_signed::<F>() && !S::SIGNED_BYTE_DOT, W::PARTS) {
            // Where signed bytes are slow to multiply, a tile only pays with two registers.
            (true, 1) => (2 * LINE, 2 * LINE - 2),
            (true, _) => (LINE, FILLS_A_LINE),
            (false, 1) => (LINE, LANES - 1),
            (false, _) if self.states.len() % LINE > LANES => (LANES, FILLS_A_SECOND_VECTOR),
            (false, _) => (LANES, FILLS_A_VECTOR),
        };
        let (tiled, streamed) = split(self.states, size, enough);
        let Some(streamed) = self.with_units::<D>(streamed) else { return self.generic() };
        let mut errors = vec![0.0; tiled.len()];
        let passes = stream::passes::<S, D, _>(&streamed, |states| D::pack(s, states, &mut errors));
        let unit = |token: usize| token.checked_sub(tiled.len()).map_or(1.0, |token| streamed[token].1);
        if const { is_signed::<F>() && W::PARTS == 1 } {
            self.run::<FloatTile<W>, D>(tiled.len(), &tile_floats::pack::<S, W>(tiled), &passes, &unit);
        } else {
            let Some(terms) = Terms::new::<S, F, W>(s, tiled, &mut errors) else { return self.generic() };
            self.run::<ByteTile<F, W>, D>(tiled.len(), &terms, &passes, &unit);
        }
        errors
    }

    /// The first `tiled` tokens are in `tiles`, and the rest in `passes`. `step` gives the unit of a token's values.
    fn run<T: Tile<S>, D: Dot<S>>(
        self,
        tiled: usize,
        tiles: &T::Hidden,
        passes: &[(usize, D::Hidden)],
        step: &(dyn Fn(usize) -> f32 + Sync),
    ) {
        let s = self.s;
        self.share(step, &|rows, out| {
            let (tiled, streamed) = out.split_at_mut(tiled);
            tile::tiled::<S, T>(s, rows, tiles, tiled);
            stream::stream::<S, D>(s, rows, passes, streamed);
        });
    }

    /// `multiply` writes the products of some rows with every token.
    fn share(self, step: &(dyn Fn(usize) -> f32 + Sync), multiply: &(dyn Fn(&Rows<'_>, &mut [&mut [f32]]) + Sync)) {
        let Slab { s, threads, head, list, states, logits: mut rest, .. } = self;
        let (table, count) = (head.table(), rest[0].len());
        let [least, most] = TASK_PRODUCTS.map(|products| products.div_ceil(table.width()));
        let grain = Grain { least: least.div_ceil(states.len()).next_multiple_of(tile::PANEL), most };

        let claim = |len| rest.iter_mut().map(|rest| take(rest, len)).collect::<Vec<_>>();
        threads.share(count, grain, claim, |range, mut out| {
            let rows = match list {
                Some(list) => table.view(0..table.rows()).listed(&list[range.clone()], head.ids().start),
                None => table.view(range.clone()),
            };
            let listed_bias = head.bias().filter(|_| list.is_some()).map(|bias| rows.pick(bias));
            let bias = listed_bias.as_deref().or_else(|| head.bias().map(|bias| &bias[range]));
            multiply(&rows, &mut out);
            let factors = rows.row_factors();
            for (token, logits) in out.into_iter().enumerate() {
                logits.iter_mut().zip(&factors).for_each(|(logit, factor)| *logit *= factor);
                vectorised!(s, finish(head, bias, step(token), logits));
            }
        });
    }
}
