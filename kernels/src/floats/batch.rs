//! Packing a batch of states: whole tiles for the tiled loop, and the rest for a streaming one.

use std::marker::PhantomData;

use super::halves::{self, HalfDot};
use super::streamed::{self, DecodedDot, FloatDot};
use super::tile;
use super::tiled::tiled;
use crate::format::Elements;
use crate::products::{Prepared, Products};
use crate::rows::Rows;
use crate::simd::{LINE, Line, Registers, Simd, Vectors};
use crate::stream::{Dot, Streamed};

/// From this many states on, a padded tile is faster than streaming them, on AVX-512 and wasm. Elsewhere none is.
const FILLS_A_LINE: usize = 15;
/// Bytes decode to vectors, and it takes this many states to pay for joining those into wider registers.
const JOINS_VECTORS: usize = 3;

/// For any format: each piece of a row is decoded first.
pub(crate) fn decoded<S: Simd, W: Registers<S>>(s: S, states: &[&[f32]]) -> Prepared {
    Batch::<S, W, DecodedDot<W>>::prepare(s, states, 1.0, |states| streamed::pack(states, 1.0, |column| column))
}

/// For a format whose weights convert in registers.
pub(crate) fn converted<S: Simd, W: Registers<S>, F: Elements>(s: S, states: &[&[f32]]) -> Prepared {
    let pack = |states: &[&[f32]]| streamed::pack(states, 1.0, F::column::<S>);
    if const { W::PARTS == 1 && F::SPEC.block_bytes == 1 } && states.len() < JOINS_VECTORS {
        Batch::<S, W, FloatDot<F, Vectors>>::prepare(s, states, F::UNIT, pack)
    } else {
        Batch::<S, W, FloatDot<F, W>>::prepare(s, states, F::UNIT, pack)
    }
}

/// For f16 where no instruction converts it. The states must [suit](halves::suits) it.
pub(crate) fn scaled_halves<S: Simd, W: Registers<S>>(s: S, states: &[&[f32]]) -> Prepared {
    let pack = |states: &[&[f32]]| streamed::pack(states, halves::STATE_SCALE, halves::column);
    Batch::<S, W, HalfDot<W>>::prepare(s, states, halves::UNIT, pack)
}

struct Batch<S: Simd, W, D: Dot<S>> {
    s: S,
    /// The number of states in `tiles`. They come first.
    tiled_states: usize,
    tiles: Vec<Vec<Line>>,
    rest: Streamed<S, D>,
    registers: PhantomData<fn() -> W>,
}

impl<S: Simd, W: Registers<S>, D: Dot<S>> Batch<S, W, D> {
    /// `D` takes states as `pack` gives them, and leaves out a factor of `unit`.
    fn prepare(s: S, states: &[&[f32]], unit: f32, pack: impl Fn(&[&[f32]]) -> D::Hidden) -> Prepared {
        let enough_to_pad = if W::PARTS == 1 || S::CRAMPED { FILLS_A_LINE } else { LINE };
        let spare = states.len() % LINE;
        let tiled_states = if spare >= enough_to_pad { states.len() } else { states.len() - spare };
        let (tiled, rest) = states.split_at(tiled_states);
        let tiles = tile::pack::<S, W>(tiled);
        let batch = Self { s, tiled_states, tiles, rest: Streamed::new(s, rest, pack), registers: PhantomData };
        let mut prepared = Prepared::new(batch, vec![0.0; states.len()]);
        prepared.units[tiled_states..].fill(unit);
        prepared
    }
}

impl<S: Simd, W: Registers<S>, D: Dot<S>> Products for Batch<S, W, D> {
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        let (of_tiles, of_rest) = out.split_at_mut(self.tiled_states);
        if of_tiles.is_empty() {
            return self.rest.multiply(table, of_rest);
        }
        // The other states are streamed over the rows of each step while those are in the cache.
        tiled::<S, W>(self.s, table, &self.tiles, of_tiles, &mut |done| {
            let mut out = Vec::from_iter(of_rest.iter_mut().map(|logits| &mut logits[done.clone()]));
            self.rest.multiply(&table.slice(done), &mut out);
        });
    }
}
