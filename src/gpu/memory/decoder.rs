//! What a shader must know to read a table.

use super::resident::WORD;
use crate::error::{Result, ensure};
use crate::format::Format;
use crate::gpu::runtime::{Profile, Program};
use crate::table::{Layout, Scales, Table};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Decoder {
    pub format: Format,
    pub width: usize,
    /// From one row to the next.
    pub row_bytes: usize,
    /// A power of two, at most 16, that divides the address of every row and block.
    pub alignment: usize,
    /// Whether to convert f16 with `unpack2x16float`.
    pub native_half: bool,
    pub scales: Option<ScaleLayout>,
}

/// How scales lie beside a table: for each row, an entry for each `columns` weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ScaleLayout {
    pub columns: usize,
    pub entry: ScaleEntry,
}

/// Numbered as in `shaders/lib/table.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ScaleEntry {
    FactorF32 = 1,
    PairF32 = 2,
    PairF16 = 3,
    PairBf16 = 4,
}

impl ScaleLayout {
    /// A factor and its offset lie together, for one load, and stay in 16 bits where they came so.
    pub(super) fn of(scales: &Scales) -> ScaleLayout {
        let entry = match (&scales.offsets, scales.pair_format()) {
            (None, _) => ScaleEntry::FactorF32,
            (_, None) => ScaleEntry::PairF32,
            (_, Some(Format::F16)) => ScaleEntry::PairF16,
            (_, Some(_)) => ScaleEntry::PairBf16,
        };
        ScaleLayout { columns: scales.block[1], entry }
    }
}

impl Decoder {
    /// For a table whose rows lie `row_bytes` apart, from `address` on.
    pub fn new(profile: Profile, table: &Table, address: usize, row_bytes: usize) -> Result<Self> {
        let Layout { format, width, .. } = table.layout();
        let step = if format.block_weights() < format.spec().span { WORD } else { format.block_bytes() };
        let decoder = Decoder {
            format,
            width,
            row_bytes,
            alignment: 1 << (address | row_bytes | step | WORD).trailing_zeros(),
            native_half: profile.abilities.native_half,
            scales: table.scales().map(ScaleLayout::of),
        };
        ensure!(
            decoder.quads() * 4 <= profile.window_values(),
            Unsupported,
            "a row of {} takes {} bytes as floats, too many for bindings of {} bytes",
            table.layout(),
            decoder.quads() * 16,
            profile.max_binding
        );
        Ok(decoder)
    }

    /// The spans in a row.
    pub fn spans(self) -> usize {
        self.width.div_ceil(self.format.spec().span)
    }

    /// The quads in a span.
    pub fn span_quads(self) -> usize {
        self.format.spec().span / 4
    }

    /// The quads in a row, padded to whole spans.
    pub fn quads(self) -> usize {
        self.spans() * self.span_quads()
    }

    /// The same with f16 converted by its bits, which alone is sure to keep infinities and NaN as they are.
    pub fn by_bits(self) -> Decoder {
        Decoder { native_half: false, ..self }
    }

    /// Gives a program what `shaders/lib/table.wgsl` needs.
    pub fn reading(self, program: Program) -> Program {
        program
            .detail(self.format.name())
            .choose("format", self.format.spec().shader)
            .choose("halves", if self.native_half { "lib/half_native" } else { "lib/half_bits" })
            .constant("WIDTH", self.width)
            .constant("ROW_BYTES", self.row_bytes)
            .constant("ALIGNMENT", self.alignment)
            .constant("SPAN", self.format.spec().span)
            .constant("SCALE_ENTRY", self.scales.map_or(0, |scales| scales.entry as usize))
            .constant("SCALE_COLUMNS", self.scales.map_or(self.width, |scales| scales.columns))
    }

    /// The most rows in a piece that starts up to `lead` bytes into its binding. Their bias and their scales must
    /// each fit a binding too.
    pub(super) fn piece_rows(self, profile: Profile, table: &Table, lead: usize) -> usize {
        (profile.max_binding as usize - lead) / self.row_bytes.max(table.scales().map_or(4, Scales::packed_row_bytes))
    }
}
