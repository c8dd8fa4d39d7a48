//! The list of shader variants. Each is a prelude of constants, followed by whole files from `shaders/`.

use super::tuning::Kernel;
use crate::format::Format;

/// The workgroup size of the shaders that have no tiles to tune.
pub(super) const THREADS: usize = 128;
/// 16-byte loads for each thread of [`Shader::Read`].
pub(super) const READ_LOADS: usize = 16;

/// What a shader must know to read a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ScaleLayout {
    pub columns: usize,
    pub entry: ScaleEntry,
}

/// Numbered as in `shaders/table.wgsl`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ScaleEntry {
    FactorF32 = 1,
    PairF32 = 2,
    PairF16 = 3,
    PairBf16 = 4,
}

impl Decoder {
    /// The spans in a row.
    pub fn spans(self) -> usize {
        self.width.div_ceil(self.format.spec().shader.1)
    }

    /// The quads in a span.
    pub fn span_quads(self) -> usize {
        self.format.spec().shader.1 / 4
    }

    /// The quads in a row, padded to whole spans.
    pub fn quads(self) -> usize {
        self.spans() * self.span_quads()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shader {
    Gather { decoder: Decoder, aligned: bool },
    Stage(Decoder),
    Project { decoder: Decoder, kernel: Kernel, listed: bool },
    ListRows,
    Adjust,
    Summarise,
    Pick,
    ProbeHalf,
    ProbeSubgroup,
    Read,
}

macro_rules! wgsl {
    ($name:literal) => {
        include_str!(concat!("../../shaders/", $name, ".wgsl"))
    };
}

impl Shader {
    pub fn source(self) -> String {
        let threads = ("THREADS", THREADS);
        let take = |listed| if listed { wgsl!("take_listed") } else { wgsl!("take_all") };
        let ranking = |file| vec![wgsl!("requests"), wgsl!("noise"), wgsl!("ranks"), file];
        let (decoder, mut constants, mut files) = match self {
            Shader::Gather { decoder, aligned } => {
                let rows = if aligned { wgsl!("rows_aligned") } else { wgsl!("rows_unaligned") };
                (Some(decoder), vec![threads], vec![rows, wgsl!("gather")])
            }
            Shader::Stage(decoder) => (Some(decoder), vec![threads], vec![wgsl!("stage")]),
            Shader::Project { decoder, kernel: Kernel::Stream { lanes, teams, rows, tokens, subgroups }, listed } => (
                Some(decoder),
                vec![("LANES", lanes), ("TEAMS", teams), ("ROWS", rows), ("TOKENS", tokens)],
                vec![
                    wgsl!("finish"),
                    take(listed),
                    if subgroups { wgsl!("fold_subgroup") } else { wgsl!("fold_none") },
                    wgsl!("stream"),
                ],
            ),
            Shader::Project { decoder, kernel: Kernel::Tiled { row_threads, token_threads, rows, tokens }, listed } => {
                (
                    Some(decoder),
                    vec![
                        ("ROW_THREADS", row_threads),
                        ("TOKEN_THREADS", token_threads),
                        ("ROWS", rows),
                        ("TOKENS", tokens),
                    ],
                    vec![wgsl!("finish"), take(listed), wgsl!("tiled")],
                )
            }
            Shader::ListRows => (None, vec![threads], vec![wgsl!("list_rows")]),
            Shader::Adjust => (None, vec![threads], vec![wgsl!("requests"), wgsl!("adjust")]),
            Shader::Summarise => (None, vec![threads], ranking(wgsl!("summarise"))),
            Shader::Pick => (None, Vec::new(), ranking(wgsl!("pick"))),
            Shader::ProbeHalf => (None, vec![threads], vec![wgsl!("probe_half")]),
            Shader::ProbeSubgroup => (None, vec![threads], vec![wgsl!("probe_subgroup")]),
            Shader::Read => (None, vec![threads, ("LOADS", READ_LOADS)], vec![wgsl!("read")]),
        };
        if let Some(Decoder { format, width, row_bytes, alignment, native_half, scales }) = decoder {
            let (entry, columns) = scales.map_or((0, width), |scales| (scales.entry as usize, scales.columns));
            constants.extend([("SCALE_ENTRY", entry), ("SCALE_COLUMNS", columns)]);
            let (decode, span) = format.spec().shader;
            constants.extend([("WIDTH", width), ("ROW_BYTES", row_bytes), ("ALIGNMENT", alignment), ("SPAN", span)]);
            let half = if native_half { wgsl!("half_native") } else { wgsl!("half_bits") };
            files.splice(0..0, [half, wgsl!("table"), wgsl!("codes"), decode]);
        }
        // Browsers need this line, and naga 31 rejects it.
        let enable = if cfg!(target_family = "wasm") && self.uses_subgroups() { "enable subgroups;\n" } else { "" };
        let prelude: String = constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect();
        [enable, &prelude, &files.join("\n")].concat()
    }

    pub fn uses_subgroups(self) -> bool {
        matches!(self, Shader::ProbeSubgroup | Shader::Project { kernel: Kernel::Stream { subgroups: true, .. }, .. })
    }
}
