//! The loop for block formats, which multiplies their codes by states in bytes.
//!
//! A *panel* is the 8 or 16 rows that lie along the lanes of a register, and a state's bytes are broadcast. So no sum crosses
//! lanes, and a scale is applied once for a register of rows. A group of codes is unpacked once, and stays in registers for
//! every state. A state's sums are made in one order, whatever the batch and the layout.
//!
//! | File | Its job |
//! |---|---|
//! | `rounding` | states to layers of bytes: one or two if they may be rounded, and three or more if not |
//! | `term` | those bytes as the loop reads them |
//! | `walk` | going through the rows a panel at a time, and writing the logits |
//! | `source`, `beside` | reading a panel's blocks, and the scales that lie apart from them |
//! | `multiply` | the inner loop |

mod beside;
mod multiply;
pub(crate) mod rounding;
mod source;
mod term;
mod walk;

use multiply::PackedLayers;
use rounding::{Fineness, Layers};
use walk::Walk;

use crate::format::Panels;
use crate::products::Prepared;
use crate::simd::{Isa, Multiplier, Simd, with_multiplier};

/// The states are all [`rounding::is_safe`]. `None` where the instruction set has no such loop.
pub(crate) fn prepare<F: Panels>(isa: Isa, states: &[&[f32]], exact: bool) -> Option<Prepared> {
    with_multiplier!(isa, m => prepare_with::<_, F>(isa, m, states, exact))
}

fn prepare_with<M: Multiplier, F: Panels>(isa: Isa, m: M, states: &[&[f32]], exact: bool) -> Option<Prepared> {
    // It is never chosen there, and saying so keeps it from being compiled.
    if const { M::Simd::IS_LEAN } {
        return None;
    }
    let fineness = match (exact, F::SCALES_APART) {
        (true, _) => Fineness::Exact,
        // Their offsets can be far larger than their steps, and would multiply the rounding of a whole group.
        (false, true) => Fineness::TwoLayers,
        (false, false) => Fineness::Bytes,
    };
    let Layers { rounded, counts, changes } = Layers::new(m.simd(), states, fineness);
    let packed = PackedLayers::<M, F>::new(m, &rounded, counts.iter().sum());
    let walk = Walk { isa, has_scales_apart: F::SCALES_APART, layers: counts, multiply: Box::new(packed) };
    Some(Prepared::new(walk, changes))
}
