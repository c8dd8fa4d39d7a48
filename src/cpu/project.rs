//! Hidden states to logits: picks the kernels, and shares the rows among the threads.

use super::dot::{DecodedDot, FloatDot, IntegerDot};
use super::finish::finish;
use super::hidden::{self, Rounded};
use super::stream::{self, Dot};
use super::terms::Terms;
use super::threads::{Grain, Threads, take};
use super::tile::{self, Tile};
use super::tile_bytes::ByteTile;
use super::tile_floats::FloatTile;
use crate::format::{Blocks, Elements, Tuned};
use crate::simd::{LANES, Lanes, Simd};
use crate::table::Head;

/// The most tokens for one reading of the table. It bounds the packed states, and reading costs little by then.
const SLAB: usize = 128;
/// From this many tokens on, a padded tile is faster than streaming them.
const FILLS_A_FLOAT_TILE: usize = 13;
const FILLS_A_BYTE_TILE: usize = 5;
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
        let (tiled, streamed) = split(self.states, LANES, FILLS_A_BYTE_TILE);
        let round = || {
            let streamed: Vec<_> = streamed.iter().map(|state| Rounded::new(s, state)).collect::<Option<_>>()?;
            Some((Terms::new::<S, F>(s, tiled)?, streamed))
        };
        let Some((terms, streamed)) = (!self.exact).then(round).flatten() else {
            return self.in_floats::<DecodedDot>();
        };
        let passes = stream::passes::<S, IntegerDot<F>, _>(&streamed, |states| hidden::levels_by_column(s, states));
        let step = |token: usize| token.checked_sub(tiled.len()).map_or(1.0, |token| streamed[token].step);
        self.run::<ByteTile<F>, IntegerDot<F>>(tiled.len(), &terms, &passes, step);
    }
}

/// The states that go through tiles of `size`, the last one padded if it has `enough`, and those that are streamed.
fn split<T>(states: &[T], size: usize, enough: usize) -> (&[T], &[T]) {
    let spare = states.len() % size;
    states.split_at(if spare >= enough { states.len() } else { states.len() - spare })
}

impl<S: Simd> Slab<'_, S> {
    fn in_floats<D: Dot<S, Hidden = Vec<Lanes>>>(self) {
        let (tiled, streamed) = split(self.states, 2 * LANES, FILLS_A_FLOAT_TILE);
        let tiles = tiled.chunks(2 * LANES).map(hidden::floats_by_token).collect();
        let passes = stream::passes::<S, D, _>(streamed, hidden::floats_by_column);
        self.run::<FloatTile, D>(tiled.len(), &tiles, &passes, |_| 1.0);
    }

    /// The first `tiled` tokens are in `tiles`, and the rest in `passes`. `step` gives the unit of a token's values.
    fn run<T: Tile<S>, D: Dot<S>>(
        self,
        tiled: usize,
        tiles: &T::Hidden,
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
            let (tiled, streamed) = out.split_at_mut(tiled);
            tile::tiled::<S, T>(s, &rows, tiles, tiled);
            stream::stream::<S, D>(s, &rows, passes, streamed);
            for (token, logits) in out.into_iter().enumerate() {
                finish(s, head, range.clone(), step(token), logits);
            }
        });
    }
}
