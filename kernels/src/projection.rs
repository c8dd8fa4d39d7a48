//! Hidden states to logits, for the rows that one thread is given.

use std::marker::PhantomData;

use crate::blocks;
use crate::choose::{Call, Kernel, choose};
use crate::finish::Finish;
use crate::floats;
use crate::format::{Elements, Format, Panels, Tuned};
use crate::products::Prepared;
use crate::rows::Rows;
use crate::simd::{Isa, Registers, Simd, vectorised, with_registers, with_simd};

/// The loops are fastest on a multiple of this many rows.
pub const ROW_STEP: usize = floats::STEP;

/// Some states, packed for the loop that suits a table.
pub struct Projection {
    isa: Isa,
    /// All the states, with zeros in the place of those that are too extreme for the loop. So they change no other's logits.
    prepared: Prepared,
    /// Each of those, with its place.
    extremes: Vec<(usize, Prepared)>,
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
            has_scales_along_rows: table.scales_along_rows().is_some(),
        };
        Projection::with_kernel(choose(call), isa, table, states)
    }

    /// The same with a given kernel, to measure one against another. If that does not serve the table's format,
    /// [`Kernel::Decoded`] does.
    pub fn with_kernel(kernel: Kernel, isa: Isa, table: &Rows<'_>, states: &[&[f32]]) -> Self {
        let (zeros, mut states, mut extremes) = (vec![0.0; table.layout.width], states.to_vec(), Vec::new());
        for (at, state) in states.iter_mut().enumerate() {
            if !takes(kernel, table.layout.format, state) {
                extremes.push((at, prepare(Kernel::Decoded, isa, table, &[*state])));
                *state = &zeros;
            }
        }
        Projection { isa, prepared: prepare(kernel, isa, table, &states), extremes }
    }

    /// For each state, a bound on the norm of what rounding changed in it.
    pub fn errors(&self) -> &[f32] {
        &self.prepared.errors
    }

    /// Writes the logit of each of `rows` for each state to `out[state][row]`. The rows are some of the table's.
    pub fn run(&self, rows: &Rows<'_>, finish: Finish<'_>, out: &mut [&mut [f32]]) {
        self.prepared.products.multiply(rows, out);
        let mut units = self.prepared.units.clone();
        for (at, alone) in &self.extremes {
            alone.products.multiply(rows, &mut out[*at..=*at]);
            units[*at] = alone.units[0];
        }
        let factors = rows.row_factors();
        for (logits, unit) in out.iter_mut().zip(units) {
            logits.iter_mut().zip(&factors).for_each(|(logit, factor)| *logit *= factor);
            with_simd!(self.isa, s => vectorised!(s, finish.apply(unit, logits)));
        }
    }
}

/// Whether a state is within what a kernel's arithmetic can hold.
fn takes(kernel: Kernel, format: Format, state: &[f32]) -> bool {
    match kernel {
        Kernel::Panels | Kernel::ExactPanels | Kernel::WasmKBlocks => blocks::rounding::is_safe(state),
        Kernel::ScaledHalves | Kernel::WasmFloats if format == Format::F16 => floats::halves::suits(state),
        #[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
        Kernel::WasmShorts => crate::wasm::integers::suits(state),
        _ => true,
    }
}

fn prepare(kernel: Kernel, isa: Isa, table: &Rows<'_>, states: &[&[f32]]) -> Prepared {
    with_registers!(isa, s, W => {
        let tuned = table.layout.format.tuned(Prepare { kernel, isa, s, registers: PhantomData::<W>, table, states });
        tuned.unwrap_or_else(|| floats::decoded::<_, W>(s, states))
    })
}

/// Packs states for a kernel, once the format is known as a type. It gives `None` where the kernel cannot take the table.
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

impl<S: Simd, W: Registers<S>> Tuned for Prepare<'_, S, W> {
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
                Some(floats::scaled_halves::<S, W>(self.s, self.states))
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
            Kernel::WasmKBlocks => Some(crate::wasm::k_blocks::prepare(self.table.layout.format, self.states)),
            Kernel::Panels | Kernel::ExactPanels if const { !IS_WASM } => {
                blocks::prepare::<F>(self.isa, self.states, self.kernel == Kernel::ExactPanels)
            }
            _ => None,
        }
    }
}
