//! Hidden states to logits, for the rows that one thread is given.

use std::marker::PhantomData;

use crate::blocks::panel;
use crate::blocks::shorts::{self, SmallDot};
use crate::choose::{Call, Kernel, choose};
use crate::finish::Finish;
use crate::floats;
use crate::format::{Elements, Panels, SmallBlocks, Tuned};
use crate::products::Prepared;
use crate::rows::Rows;
use crate::simd::{Isa, Simd, vectorised, with_registers, with_simd};

/// The loops are fastest on a multiple of this many rows.
pub const ROW_STEP: usize = floats::STEP;

/// Some states, packed for the loop that suits a table.
pub struct Projection {
    isa: Isa,
    prepared: Prepared,
}

impl Projection {
    /// The states are finite. Unless `exact`, a block format may round them.
    pub fn new(isa: Isa, table: &Rows<'_>, states: &[&[f32]], exact: bool) -> Self {
        let call = Call {
            isa,
            format: table.layout.format,
            width: table.layout.width,
            batch: states.len(),
            exact,
            is_repacked: table.is_repacked(),
            has_scales_along_rows: table.scales_along_rows().is_some(),
        };
        Projection::with_kernel(choose(call), isa, table, states)
    }

    /// The same with a given kernel, to measure one against another. If that does not serve the table's format,
    /// [`Kernel::Decoded`] does.
    pub fn with_kernel(kernel: Kernel, isa: Isa, table: &Rows<'_>, states: &[&[f32]]) -> Self {
        let prepared = with_registers!(isa, s, W => {
            let tuned = table.layout.format.tuned(Prepare { kernel, isa, s, registers: PhantomData::<W>, table, states });
            tuned.unwrap_or_else(|| floats::decoded::<_, W>(s, states))
        });
        Projection { isa, prepared }
    }

    /// For each state, a bound on the norm of what rounding changed in it.
    pub fn errors(&self) -> &[f32] {
        &self.prepared.errors
    }

    /// Writes the logit of each of `rows` for each state to `out[state][row]`. The rows are some of the table's.
    pub fn run(&self, rows: &Rows<'_>, finish: Finish<'_>, out: &mut [&mut [f32]]) {
        self.prepared.products.multiply(rows, out);
        let factors = rows.row_factors();
        for (logits, &unit) in out.iter_mut().zip(&self.prepared.units) {
            logits.iter_mut().zip(&factors).for_each(|(logit, factor)| *logit *= factor);
            with_simd!(self.isa, s => vectorised!(s, finish.apply(unit, logits)));
        }
    }
}

/// Packs states for a kernel, once the format is known as a type. It gives `None` where the kernel cannot take them.
struct Prepare<'a, S, W> {
    kernel: Kernel,
    isa: Isa,
    s: S,
    registers: PhantomData<W>,
    #[cfg_attr(not(all(target_arch = "wasm32", target_feature = "simd128")), expect(dead_code))]
    table: &'a Rows<'a>,
    states: &'a [&'a [f32]],
}

/// In wasm, the branches under `const` leave out the loops that its own replace.
const IS_WASM: bool = cfg!(all(target_arch = "wasm32", target_feature = "simd128"));

impl<S: Simd, W: SmallDot<S>> Tuned for Prepare<'_, S, W> {
    type Output = Option<Prepared>;

    fn generic(self) -> Option<Prepared> {
        None
    }

    fn elements<F: Elements>(self) -> Option<Prepared> {
        match self.kernel {
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            Kernel::WasmFloats => crate::wasm::floats::prepare(self.table, self.states),
            _ if const { IS_WASM && F::SPEC.block_bytes > 1 } => None,
            Kernel::ScaledHalves if const { F::IS_F16 && !S::CONVERTS_F16 } => {
                floats::scaled_halves::<S, W>(self.s, self.states)
            }
            Kernel::Floats => Some(floats::converted::<S, W, F>(self.s, self.states)),
            _ => None,
        }
    }

    fn panels<F: Panels>(self) -> Option<Prepared> {
        match self.kernel {
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            Kernel::WasmShorts => crate::wasm::integers::prepare(self.table, self.states),
            #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
            Kernel::WasmKBlocks => {
                let terms = panel::rounded::<S, F>(self.s, self.states)?;
                Some(crate::wasm::k_blocks::prepare(self.table.layout.format, terms, self.states.len()))
            }
            Kernel::Panels if const { !IS_WASM } => panel::prepare::<F>(self.isa, self.states),
            _ => None,
        }
    }

    fn small_blocks<F: SmallBlocks>(self) -> Option<Prepared> {
        match self.kernel {
            Kernel::Shorts if const { !IS_WASM } => shorts::prepare::<S, W::Of<F>>(self.s, self.states),
            _ => self.panels::<F>(),
        }
    }
}
