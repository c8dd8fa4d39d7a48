//! What a shader must know to read a table.

use crate::error::{Result, ensure};
use crate::gpu::runtime::{Profile, Program};
use crate::table::{Layout, Scales, Table};
use kernels::format::{CodeSpan, Format};

/// Shaders read a table in words of this many bytes.
pub(super) const WORD: usize = 16;
/// Of the scale that `planes.rs` takes out of a block.
pub(super) const SCALE_BYTES: usize = 2;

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
    /// The f16 scale that was taken out of a block: see `planes.rs`.
    BlockF16 = 5,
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
            decoder.most_slots() * 4 <= profile.window_values(),
            Unsupported,
            "a row of {} takes {} bytes as floats, too many for bindings of {} bytes",
            table.layout(),
            decoder.most_slots() * 16,
            profile.max_binding
        );
        Ok(decoder)
    }

    /// The same for its table in planes, if the format gains by that.
    pub fn in_planes(self) -> Option<Decoder> {
        self.format.code_span()?.scale_at?;
        let columns = self.format.block_weights();
        Some(Decoder {
            row_bytes: self.width / columns * (self.format.block_bytes() - SCALE_BYTES),
            alignment: WORD,
            scales: Some(ScaleLayout { columns, entry: ScaleEntry::BlockF16 }),
            ..self
        })
    }

    pub fn has_planes(self) -> bool {
        self.scales.is_some_and(|scales| scales.entry == ScaleEntry::BlockF16)
    }

    /// Whether a row is whole spans. The last span of any other reaches into the next row, or past the table.
    pub fn has_whole_spans(self) -> bool {
        self.width.is_multiple_of(self.format.spec().span)
    }

    /// The most slots of 16 bytes that a staged state takes.
    pub fn most_slots(self) -> usize {
        self.quads() + if self.format.code_span().is_some() { self.spans() } else { 0 }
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
        let codes = self.format.code_span().unwrap_or(CodeSpan::WITH_MINS);
        program
            .detail(self.format.name())
            .choose("format", self.format.spec().shader)
            .choose("halves", if self.native_half { "lib/half_native" } else { "lib/half_bits" })
            .choose("words", if self.alignment == WORD { "lib/words_aligned" } else { "lib/words_loose" })
            .constant("ZERO", codes.zero.into())
            .constant("RUNS_ALTERNATE", codes.runs_alternate.into())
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
