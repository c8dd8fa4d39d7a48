//! Hidden states to logits: picks the kernels, and shares the rows among the threads.

use super::dot::{DecodedDot, FloatDot, IntegerDot};
use super::finish::finish;
use super::hidden::{self, Rounded};
use super::stream::{self, Dot};
use super::threads::{Grain, Threads, take};
use super::tile::{self, FloatTile, IntegerTile, Tile};
use crate::format::{Blocks, Elements, Tuned};
use crate::simd::{Lanes, Simd};
use crate::table::Head;

/// The most tokens for one reading of the table. It bounds the packed states, and reading costs little by then.
const SLAB: usize = 128;
/// From this many tokens on, a padded tile is faster than streaming them.
const FILLS_A_TILE: usize = 13;
/// Products in the smallest task, about 30 microseconds at batch 1, and in the largest.
const TASK_PRODUCTS: [usize; 2] = [1 << 18, 1 << 23];

pub(super) fn project<S: Simd>(s: S, threads: &Threads, head: &Head, hidden: &[f32], logits: &mut [f32], exact: bool) {
    let table = head.table();
    let states: Vec<_> = hidden.chunks_exact(table.width()).collect();
    for (states, logits) in states.chunks(SLAB).zip(logits.chunks_mut(table.rows().saturating_mul(SLAB))) {
        table.format().tuned(Slab { s, threads, head, states, logits, exact });
    }
}

struct Slab<'a, S> {
    s: S,
    threads: &'a Threads,
    head: &'a Head,
    states: &'a [&'a [f32]],
    logits: &'a mut [f32],
    exact: bool,
}

impl<S: Simd> Tuned for Slab<'_, S> {
    type Output = ();

    fn elements<F: Elements>(self) {
        self.in_floats::<FloatDot<F>>();
    }

    fn blocks<F: Blocks>(self) {
        let s = self.s;
        let round = |state: &&[f32]| if self.exact { None } else { Rounded::new(s, state) };
        let Some(states) = self.states.iter().map(round).collect::<Option<Vec<_>>>() else {
            return self.in_floats::<DecodedDot>();
        };
        let (tiled, streamed) = split(&states);
        let tiles: Vec<_> = tiled.chunks(tile::TOKENS).map(|states| hidden::levels_by_token(s, states)).collect();
        let passes = stream::passes::<S, IntegerDot<F>, _>(streamed, |states| hidden::levels_by_column(s, states));
        self.run::<IntegerTile<F>, IntegerDot<F>>(&tiles, &passes, |token| states[token].step);
    }
}

/// The states that go through tiles, and those that are streamed.
fn split<T>(states: &[T]) -> (&[T], &[T]) {
    let spare = states.len() % tile::TOKENS;
    states.split_at(if spare >= FILLS_A_TILE { states.len() } else { states.len() - spare })
}

impl<S: Simd> Slab<'_, S> {
    fn in_floats<D: Dot<S, Hidden = Vec<Lanes>>>(self) {
        let (tiled, streamed) = split(self.states);
        let tiles: Vec<_> = tiled.chunks(tile::TOKENS).map(hidden::floats_by_token).collect();
        let passes = stream::passes::<S, D, _>(streamed, hidden::floats_by_column);
        self.run::<FloatTile, D>(&tiles, &passes, |_| 1.0);
    }

    fn run<T: Tile<S>, D: Dot<S>>(
        self,
        tiles: &[T::Hidden],
        passes: &[(usize, D::Hidden)],
        step: impl Fn(usize) -> f32 + Sync,
    ) {
        let Slab { s, threads, head, states, logits, .. } = self;
        let table = head.table();
        let [least, most] = TASK_PRODUCTS.map(|products| products.div_ceil(table.width()));
        let grain = Grain { least: least.div_ceil(states.len()).next_multiple_of(tile::PANEL), most };
        let mut rest: Vec<_> = logits.chunks_exact_mut(table.rows()).collect();
        let claim = |len| rest.iter_mut().map(|rest| take(rest, len)).collect::<Vec<_>>();
        threads.share(table.rows(), grain, claim, |range, mut out| {
            let rows = table.view(range.clone());
            let (tiled, streamed) = out.split_at_mut(split(states).0.len());
            tile::tiled::<S, T>(s, &rows, tiles, tiled);
            stream::stream::<S, D>(s, &rows, passes, streamed);
            for (token, logits) in out.into_iter().enumerate() {
                finish(s, head, range.clone(), step(token), logits);
            }
        });
    }
}
