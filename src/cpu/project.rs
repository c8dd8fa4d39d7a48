//! Hidden states to logits: picks the kernels, and shares the rows among the threads.

use std::marker::PhantomData;
use std::ops::Range;

use super::Cpu;
use super::dot::Dot;
use super::dot_floats::{self, DecodedDot, FloatDot};
use super::dot_halves::{self, HalfDot};
use super::dot_integers::{Rounds, SmallDot};
use super::finish::finish;
use super::panel::{self, Kernel};
use super::rounding::{safe_peak, short_step};
use super::stream;
use super::{tile, tile_floats};
use crate::format::{Elements, Panels, SmallBlocks, Tuned};
use crate::memory;
use crate::simd::{GROUP, Isa, LINE, Line, Simd, Vectors, vectorised, with_registers};
use crate::table::{Head, Rows};
use crate::threads::{Grain, Threads, take};

/// The most tokens for one reading of the table. It bounds the packed states, and reading costs little by then.
pub(super) const SLAB: usize = 128;
/// From this many tokens on, a padded tile is faster than streaming them, on AVX-512 and wasm. Elsewhere none is.
const FILLS_A_LINE: usize = 15;
/// Bytes decode to vectors, and it takes this many tokens to pay for joining those into wider registers.
const JOINS_VECTORS: usize = 3;
/// Products in the smallest task, about 30 microseconds at batch 1, and in the largest.
const TASK_PRODUCTS: [usize; 2] = [1 << 18, 1 << 23];
/// A table of more bytes is read from memory.
const PAST_CACHES: u64 = 16 << 20;
/// Where signed bytes are slow to multiply, it takes more tokens than this for them to beat 16-bit levels.
const STREAMED_SIGNED: usize = 14;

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
                let slab = Slab { s, isa: self.isa, registers: PhantomData::<W>, threads, head, list, states, logits, exact };
                #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
                let slab = super::narrow::Choice(slab);
                table.format().tuned(slab)
            }));
        }
        errors
    }
}

pub(super) struct Slab<'a, S, W> {
    registers: PhantomData<W>,
    s: S,
    isa: Isa,
    threads: &'a Threads,
    pub head: &'a Head,
    list: Option<&'a [u32]>,
    pub states: &'a [&'a [f32]],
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

    fn panels<F: Panels>(self) -> Vec<f32> {
        let kernel = if self.may_round() { Kernel::new::<F>(self.isa, self.states) } else { None };
        self.by_kernel(kernel)
    }

    fn small_blocks<F: SmallBlocks>(self) -> Vec<f32> {
        // With 16-bit levels, turning the rows does not pay for one token.
        let most = match S::IS_LEAN {
            true => panel::FEW,
            false if F::CODING.is_signed && !self.isa.has_fast_signed_bytes() => STREAMED_SIGNED,
            false => 1,
        };
        if self.states.len() <= most && !self.head.table().is_repacked() {
            self.in_shorts::<W::Of<F>>()
        } else {
            self.panels::<F>()
        }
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
        let (tiled, streamed) = split(self.states, LINE, if W::PARTS == 1 || S::CRAMPED { FILLS_A_LINE } else { LINE });
        let (s, count, tiles) = (self.s, tiled.len(), tile_floats::pack::<S, W>(tiled));
        let passes = stream::passes::<S, D, _>(streamed, |states| dot_floats::pack(states, scale, &column));
        self.share(&|token| if token < count { 1.0 } else { unit }, &|rows, out| {
            let (tiled, streamed) = out.split_at_mut(count);
            if tiled.is_empty() {
                return stream::stream::<S, D>(s, rows, &passes, streamed);
            }
            // The other tokens are streamed over the rows of each step while they are in the cache.
            tile::tiled::<S, W>(s, rows, &tiles, tiled, &mut |done| {
                let mut out = Vec::from_iter(streamed.iter_mut().map(|logits| &mut logits[done.clone()]));
                stream::stream::<S, D>(s, &rows.slice(done), &passes, &mut out);
            });
        });
        vec![0.0; tiled.len() + streamed.len()]
    }

    /// Streams all the states as 16-bit levels, unless one may not or cannot be rounded.
    fn in_shorts<D: Rounds<S>>(self) -> Vec<f32> {
        let (s, mut errors) = (self.s, Vec::new());
        let with_steps = self.states.iter().map(|&state| Some((state, short_step(safe_peak(s, state)?))));
        let Some(states): Option<Vec<_>> = (!self.exact).then(|| with_steps.collect()).flatten() else {
            return self.generic();
        };
        let passes = stream::passes::<S, D, _>(&states, |states| D::pack(s, states, &mut errors));
        self.share(&|token| states[token].1, &|rows, out| stream::stream::<S, D>(s, rows, &passes, out));
        errors
    }

    pub fn may_round(&self) -> bool {
        !self.exact && self.head.table().width().is_multiple_of(GROUP)
    }

    /// With no kernel, it multiplies exactly.
    pub fn by_kernel(self, kernel: Option<Kernel>) -> Vec<f32> {
        let Some(kernel) = kernel else { return self.generic() };
        self.share(&|_| 1.0, &|rows, out| kernel.products.multiply(rows, out));
        kernel.changes
    }

    /// `multiply` writes the products of some rows with every token.
    fn share(self, step: &(dyn Fn(usize) -> f32 + Sync), multiply: &(dyn Fn(&Rows<'_>, &mut [&mut [f32]]) + Sync)) {
        let Slab { s, threads, head, list, states, logits: mut rest, .. } = self;
        let (table, count) = (head.table(), rest[0].len());
        let [least, most] = TASK_PRODUCTS.map(|products| products.div_ceil(table.width()));
        let grain = Grain { least: least.div_ceil(states.len()).next_multiple_of(tile::STEP), most };

        let claim = |len| rest.iter_mut().map(|rest| take(rest, len)).collect::<Vec<_>>();
        let work = |range: Range<usize>, mut out: Vec<&mut [f32]>| {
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
        };
        if states.len() == 1 && list.is_none() && table.size() > PAST_CACHES {
            threads.fed(table.size(), |most| threads.share_among(most, count, grain, claim, work));
        } else {
            threads.share(count, grain, claim, work);
        }
    }
}
