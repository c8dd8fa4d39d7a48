//! The CPU path: kernels written once for every instruction set, and shared among threads.
#![allow(clippy::needless_range_loop, reason = "a register tile is several arrays under one index")]

mod backward;
mod dot;
#[cfg(target_arch = "x86_64")]
mod dot_bundles;
mod dot_floats;
mod dot_halves;
mod dot_integers;
mod finish;
mod gather;
pub(crate) mod lesson;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
mod narrow;
mod panel;
mod project;
mod rounded;
mod rounding;
mod sample;
mod scan;
mod scratch;
mod sift;
pub(crate) mod sketch;
mod stream;
mod tile;
mod tile_floats;
mod turn;
mod update;

pub(crate) use gather::Source;
pub(crate) use sample::states_at_once;
pub(crate) use sift::{Sift, Sifted};

use crate::error::Result;
use crate::format::InPanels;
use crate::lookup::{Bags, Grid};
use crate::progress::Reporter;
use crate::simd::{Isa, with_simd};
use crate::table::{Head, Table};
use crate::threads::{Lock, Threads};

/// An instruction set and the threads to run it on.
pub(crate) struct Cpu {
    pub isa: Isa,
    pub threads: Threads,
    /// The memory of finished calls, for the next ones.
    idle: Lock<Vec<scratch::Scratch>>,
}

impl Cpu {
    pub fn new(isa: Isa, threads: Threads) -> Self {
        Cpu { isa, threads, idle: Lock::new(Vec::new()) }
    }

    /// The same instruction set on the caller's thread, for work inside a task.
    pub fn alone(&self) -> Cpu {
        Cpu::new(self.isa, Threads::Caller)
    }

    /// The same table with its rows in the panel kernel's order, if that kernel serves every batch of it.
    pub fn repack(&self, table: &Table, reporter: &Reporter) -> Result<Option<Table>> {
        let Some(InPanels { is_signed, words: Some(words), .. }) = table.format().panels() else { return Ok(None) };
        let is_served = !matches!(self.isa, Isa::Baseline) && (!is_signed || self.isa.has_fast_signed_bytes());
        is_served.then(|| table.repacked(words, &self.threads, reporter)).transpose()
    }

    /// Writes each token's vector to its place in `out`, which is the bytes of the array that `grid` describes.
    pub fn gather(&self, source: Source<'_>, bags: Bags<'_>, grid: Grid, out: &mut [u8]) {
        with_simd!(self.isa, s => gather::gather(s, &self.threads, source, bags, grid, out));
    }

    /// Writes `logits[token][row]` for each finite state in `hidden`. Unless `exact`, block formats may round the states.
    pub fn project(&self, head: &Head, hidden: &[f32], logits: &mut [&mut [f32]], exact: bool) {
        self.project_rows((head, None), hidden, logits, exact);
    }
}
