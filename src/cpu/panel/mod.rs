//! Block formats, 16 rows at a time: a *panel*.
//!
//! Rows lie along the lanes and a state's levels are broadcast. So no sum crosses lanes, a scale is applied once for a
//! register of rows, and each further token costs the same. [`single`] multiplies one state as it unpacks, and [`passes`]
//! multiplies any number by a chunk that was unpacked into the L1 cache.

mod beside;
mod passes;
mod single;
mod source;
mod term;
mod terms;
mod unpack;
mod walk;

use passes::Passes;
use single::Single;
use terms::Fineness;
pub(super) use terms::Terms;
use unpack::Unpacker;

use crate::format::Panels;
use crate::simd::{GROUP, Isa, Multiplier, Simd, with_multiplier};
use crate::table::Rows;

/// Up to this many states count as few: reading the table takes about as long as multiplying it.
pub(super) const FEW: usize = 4;

/// Some states, ready to multiply.
pub(super) trait Products: Sync {
    /// Writes the product of every row of `table` with every state to `out[state][row]`.
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]);
}

/// Rounded states, with the kernel for them.
pub(super) struct Kernel {
    pub products: Box<dyn Products>,
    /// A bound on the norm of what rounding changed in each state.
    pub changes: Vec<f32>,
}

impl Kernel {
    /// `None` if a state is too extreme to round, or the instruction set has no kernel for the format.
    pub fn new<F: Panels>(isa: Isa, states: &[&[f32]]) -> Option<Self> {
        with_multiplier!(isa, m => Kernel::with::<_, F>(m, states))
    }

    fn with<M: Multiplier, F: Panels>(m: M, states: &[&[f32]]) -> Option<Self> {
        if const { M::Simd::IS_LEAN && !F::IS_COMMON } {
            return None;
        }
        let terms = rounded::<_, F>(m.simd(), states)?;
        let products: Box<dyn Products> = if const { M::Simd::IS_LEAN } || states.len() > 1 {
            Box::new(Passes::new(m, F::CODING, Unpacker::new::<M::Registers, F>(states[0].len() / GROUP), &terms))
        } else if const { !F::TAKES_BYTES } {
            Box::new(Single::<M, F, 2>::new(m, &terms))
        } else {
            Box::new(Single::<M, F, 1>::new(m, &terms))
        };
        Some(Kernel { products, changes: terms.changes })
    }
}

/// The states as a format takes them. `None` if one is too extreme to round.
pub(super) fn rounded<S: Simd, F: Panels>(s: S, states: &[&[f32]]) -> Option<Terms> {
    Terms::new(s, states, fineness::<F>(states.len()))
}

/// The tokens that a seed gives depend on this.
const fn fineness<F: Panels>(states: usize) -> Fineness {
    match states {
        // Their offsets can be far larger than their steps, and would multiply the rounding of a whole group.
        _ if F::SCALES_APART => Fineness::Shorts,
        ..=FEW if F::TAKES_BYTES => Fineness::Bytes,
        1 => Fineness::Shorts,
        ..=FEW if F::CODING.is_signed && F::IS_COMMON => Fineness::Shorts,
        _ => Fineness::Refined,
    }
}
