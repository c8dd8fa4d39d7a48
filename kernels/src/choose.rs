//! Which inner loop multiplies a table by a batch of states. It is decided here, and nowhere else.

use crate::format::{Family, Format, Words};
use crate::simd::{GROUP, Isa};

/// Where signed bytes are slow to multiply, it takes more states than this for them to beat 16-bit levels.
const STREAMED_SIGNED: usize = 14;

/// An inner loop of the projection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    /// Decodes any format to f32 first. It also serves where the chosen loop refuses a state as too extreme.
    Decoded,
    /// Converts floats in registers.
    Floats,
    /// The same for f16, where no instruction converts it.
    ScaledHalves,
    /// Multiplies blocks of 32 by 16-bit levels, along the row.
    Shorts,
    /// Multiplies any block format by bytes, 16 rows at a time.
    Panels,
    /// wasm's loop for F32, F16 and BF16.
    WasmFloats,
    /// wasm's loop for Q8_0, Q4_0, MLX8 and MLX4.
    WasmShorts,
    /// wasm's loop for Q6_K, Q5_K and Q4_K.
    WasmKBlocks,
}

/// What the choice depends on.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub isa: Isa,
    pub format: Format,
    pub width: usize,
    pub batch: usize,
    /// Whether the states must stay f32.
    pub exact: bool,
    pub is_repacked: bool,
    /// Whether the table has scales apart that are more than a factor on each row.
    pub has_scales_along_rows: bool,
}

pub fn choose(call: Call) -> Kernel {
    let Call { isa, format, batch, .. } = call;
    let is_wasm = cfg!(all(target_arch = "wasm32", target_feature = "simd128"));
    let may_round = !call.exact && call.width.is_multiple_of(GROUP);
    match format.family() {
        Family::Untuned => Kernel::Decoded,

        Family::Floats if call.has_scales_along_rows => Kernel::Decoded,
        Family::Floats if is_wasm && format.block_bytes() > 1 => Kernel::WasmFloats,
        Family::Floats if is_baseline(isa) && format == Format::F16 => Kernel::ScaledHalves,
        Family::Floats => Kernel::Floats,

        Family::Blocks { .. } if !may_round => Kernel::Decoded,
        Family::Blocks { .. } if is_wasm => match format {
            Format::Q8_0 | Format::Q4_0 | Format::MLX8 | Format::MLX4 => Kernel::WasmShorts,
            Format::Q6_K | Format::Q5_K | Format::Q4_K => Kernel::WasmKBlocks,
            _ => Kernel::Decoded,
        },
        Family::Blocks { is_small: true, is_signed, .. }
            if !call.is_repacked && batch <= most_streamed(isa, is_signed) =>
        {
            Kernel::Shorts
        }
        Family::Blocks { .. } if is_baseline(isa) => Kernel::Decoded,
        Family::Blocks { .. } => Kernel::Panels,
    }
}

fn is_baseline(isa: Isa) -> bool {
    matches!(isa, Isa::Baseline)
}

/// The largest batch for which 16-bit levels along the row beat the panel kernel, which first has to turn the rows.
fn most_streamed(isa: Isa, is_signed: bool) -> usize {
    if is_signed && !is_baseline(isa) && !isa.has_fast_signed_bytes() { STREAMED_SIGNED } else { 1 }
}

/// How to repack a format, if the panel kernel is fast enough here to serve every batch of it.
pub fn repacking(isa: Isa, format: Format) -> Option<Words> {
    let Family::Blocks { is_signed, words, .. } = format.family() else { return None };
    words.filter(|_| !is_baseline(isa) && most_streamed(isa, is_signed) == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(isa: Isa, format: Format, batch: usize) -> Call {
        Call { isa, format, width: 256, batch, exact: false, is_repacked: false, has_scales_along_rows: false }
    }

    #[test]
    fn an_exact_call_never_gets_a_kernel_that_rounds() {
        for (isa, &format) in Isa::available().flat_map(|isa| Format::ALL.iter().map(move |format| (isa, format))) {
            let kernel = choose(Call { exact: true, ..call(isa, format, 1) });
            assert!(!matches!(kernel, Kernel::Shorts | Kernel::Panels), "{format} on {}", isa.name());
        }
    }

    #[test]
    fn only_the_panel_kernel_rounds_for_a_repacked_table() {
        for isa in Isa::available().filter(|&isa| !is_baseline(isa)) {
            assert_eq!([1, 16].map(|batch| choose(call(isa, Format::Q4_0, batch))), [Kernel::Shorts, Kernel::Panels]);
            assert_eq!(choose(Call { is_repacked: true, ..call(isa, Format::Q4_0, 1) }), Kernel::Panels);
        }
    }
}
