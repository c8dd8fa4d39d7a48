//! Going through the rows in tiles of four, and the parts that wasm's kernels share.

use std::arch::wasm32::{f32x4_add, i32x4_shuffle, v128};

use crate::products::Products;
use crate::ranges::cut;
use crate::rows::Rows;

/// The rows of a tile, which come from as many distant places: wasm cannot prefetch, and a core does that for each.
pub(super) const ROWS: usize = 4;
/// The states of a full pass. The rest go one at a time.
const STATES: usize = 4;
/// The tiles that a pass goes through while its states are in the L1 cache, and their rows in the L2.
const STRIP: usize = 4;

/// The products of a tile, as `[state][row]`.
pub(super) type Sums<const B: usize> = [[f32; ROWS]; B];

/// Packed states, and the kernel for them.
pub(super) trait Tiles: Sync {
    /// For `B` states from `first` on. `B` is [`STATES`] for as long as there are enough, and then one.
    fn tile<const B: usize>(&self, table: &Rows<'_>, rows: &[usize; ROWS], first: usize) -> Sums<B>;
}

pub(super) struct Narrow<T>(pub T);

impl<T: Tiles> Products for Narrow<T> {
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]) {
        for steps in cut(0..table.layout.rows.div_ceil(ROWS), STRIP) {
            let (full, single) = out.as_chunks_mut::<STATES>();
            let first_single = full.len() * STATES;
            for (pass, out) in full.iter_mut().enumerate() {
                self.pass(table, steps.clone(), pass * STATES, out);
            }
            for (state, out) in single.iter_mut().enumerate() {
                self.pass(table, steps.clone(), first_single + state, std::array::from_mut(out));
            }
        }
    }
}

impl<T: Tiles> Narrow<T> {
    #[inline(always)]
    fn pass<const B: usize>(
        &self,
        table: &Rows<'_>,
        steps: std::ops::Range<usize>,
        first: usize,
        out: &mut [&mut [f32]; B],
    ) {
        for step in steps {
            let rows = rows_of_tile(table, step);
            let sums = self.0.tile::<B>(table, &rows, first);
            for (logits, sums) in out.iter_mut().zip(&sums) {
                for (&row, &sum) in rows.iter().zip(sums) {
                    logits[row] = sum;
                }
            }
        }
    }
}

/// Past the last row, a tile repeats it.
#[inline(always)]
fn rows_of_tile(table: &Rows<'_>, step: usize) -> [usize; ROWS] {
    let (run, last) = (table.layout.rows.div_ceil(ROWS), table.layout.rows - 1);
    [step, (run + step).min(last), (2 * run + step).min(last), (3 * run + step).min(last)]
}

/// A row's `steps` steps of `N` bytes.
#[inline(always)]
pub(super) fn row_of<'a, const N: usize>(table: &Rows<'a>, row: usize, steps: usize) -> &'a [[u8; N]] {
    &table.bytes.as_chunks().0[table.source(row) * steps..][..steps]
}

/// Where a state's step goes among the packed ones. A pass is `[step][state]`, and starts at its first state's share.
pub(super) fn place(state: usize, step: usize, [states, steps]: [usize; 2]) -> usize {
    let in_a_pass = if state < states - states % STATES { STATES } else { 1 };
    (state - state % in_a_pass) * steps + step * in_a_pass + state % in_a_pass
}

/// The sum of the lanes of each.
#[inline(always)]
pub(super) fn totals([a, b, c, d]: [v128; ROWS]) -> [f32; ROWS] {
    let halved = |a, b| f32x4_add(i32x4_shuffle::<0, 2, 4, 6>(a, b), i32x4_shuffle::<1, 3, 5, 7>(a, b));
    bytemuck::must_cast(halved(halved(a, b), halved(c, d)))
}
