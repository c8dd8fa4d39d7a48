//! The CPU path: Rayon scheduling over kernels written once for every instruction set.
#![allow(clippy::needless_range_loop, reason = "a register tile is several arrays under one index")]

mod dot;
mod dot_floats;
mod dot_integers;
mod finish;
mod gather;
mod project;
mod rounding;
mod sample;
mod scan;
mod sift;
pub(crate) mod sketch;
mod stream;
mod terms;
pub(crate) mod threads;
mod tile;
mod tile_bytes;
mod tile_floats;

pub(crate) use sample::states_at_once;
pub(crate) use sift::{Sift, Sifted};
pub(crate) use threads::Threads;

use crate::simd::{Isa, with_simd};
use crate::table::{Embedding, Head};

/// An instruction set and the threads to run it on.
pub(crate) struct Cpu {
    pub isa: Isa,
    pub threads: Threads,
    /// The memory of finished sampling calls, for the next ones.
    idle: std::sync::Mutex<Vec<sample::Scratch>>,
}

impl Cpu {
    pub fn new(isa: Isa, threads: Threads) -> Self {
        Cpu { isa, threads, idle: Default::default() }
    }

    /// Writes the rows of `ids` to `rows`, and zeros for an id that the embedding does not hold.
    pub fn gather(&self, embedding: &Embedding, ids: &[u32], rows: &mut [f32]) {
        with_simd!(self.isa, s => gather::gather(s, &self.threads, embedding, ids, rows));
    }

    /// Writes `logits[token][row]` for each finite state in `hidden`. Unless `exact`, block formats may round the states.
    pub fn project(&self, head: &Head, hidden: &[f32], logits: &mut [&mut [f32]], exact: bool) {
        with_simd!(self.isa, s => project::project(s, &self.threads, (head, None), hidden, logits, exact));
    }
}
