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
pub(crate) use terms::Terms;
use unpack::Unpacker;

use crate::format::Panels;
use crate::products::Prepared;
use crate::simd::{GROUP, Isa, Multiplier, Simd, with_multiplier};

/// Up to this many states count as few: reading the table takes about as long as multiplying it.
const FEW: usize = 4;

/// `None` if a state is too extreme to round.
pub(crate) fn prepare<F: Panels>(isa: Isa, states: &[&[f32]]) -> Option<Prepared> {
    with_multiplier!(isa, m => prepare_with::<_, F>(m, states))
}

fn prepare_with<M: Multiplier, F: Panels>(m: M, states: &[&[f32]]) -> Option<Prepared> {
    // It is never chosen there, and saying so keeps it from being compiled.
    if const { M::Simd::IS_LEAN } {
        return None;
    }
    let terms = rounded::<_, F>(m.simd(), states)?;
    Some(if states.len() > 1 {
        let unpacker = Unpacker::new::<M::Registers, F>(states[0].len() / GROUP);
        Prepared::new(Passes::new(m, F::CODING, unpacker, &terms), terms.changes)
    } else if const { !F::TAKES_BYTES } {
        Prepared::new(Single::<M, F, 2>::new(m, &terms), terms.changes)
    } else {
        Prepared::new(Single::<M, F, 1>::new(m, &terms), terms.changes)
    })
}

/// The states as a format takes them. `None` if one is too extreme to round.
pub(crate) fn rounded<S: Simd, F: Panels>(s: S, states: &[&[f32]]) -> Option<Terms> {
    Terms::new(s, states, fineness::<F>(states.len()))
}

/// The coarsest rounding that is no less accurate than ggml's, or a finer one where that costs nothing.
const fn fineness<F: Panels>(states: usize) -> Fineness {
    match states {
        // Their offsets can be far larger than their steps, and would multiply the rounding of a whole group.
        _ if F::SCALES_APART => Fineness::Shorts,
        ..=FEW if F::TAKES_BYTES => Fineness::Bytes,
        1 => Fineness::Shorts,
        ..=FEW if F::CODING.is_signed && F::LEAD.is_some() => Fineness::Shorts,
        _ => Fineness::Refined,
    }
}
