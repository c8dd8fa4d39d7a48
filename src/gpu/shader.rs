//! The list of shader variants. Each is a prelude of constants, followed by whole files from `shaders/`.

use super::matrices::Matrices;
use super::tuning::Kernel;
use crate::format::Format;
use crate::screen::{ROUNDS, Shape};

/// The workgroup size of the shaders that have no tiles to tune.
pub(super) const THREADS: usize = 128;
/// 16-byte loads for each thread of [`Shader::Read`].
pub(super) const READ_LOADS: usize = 16;
/// Turns of 128 flops for each thread of [`Shader::Arithmetic`].
pub(super) const ARITHMETIC_TURNS: usize = 512;

/// The most rows that a workgroup of [`Shader::Rescore`] looks at.
pub(super) const RESCORE_REACH: usize = 256;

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
    Gather {
        decoder: Decoder,
        channel_first: bool,
        output: Format,
        aligned: bool,
    },
    Transpose,
    SumRows,
    Update {
        adam: bool,
    },
    Stage {
        decoder: Decoder,
        bytes: bool,
    },
    Project {
        decoder: Decoder,
        kernel: Kernel,
        listed: bool,
    },
    ListRows,
    Adjust {
        marks: bool,
    },
    Summarise,
    Pick,
    Probe(Shape),
    Scan(Shape),
    /// Its kernel streams one token.
    Rescore {
        decoder: Decoder,
        kernel: Kernel,
    },
    Threshold,
    Coefficients(Shape),
    TrialHalf,
    TrialSubgroup,
    Read,
    Arithmetic,
    Chase,
}

macro_rules! wgsl {
    ($name:literal) => {{
        const WHOLE: &str = include_str!(concat!("../../shaders/", $name, ".wgsl"));
        const BARE: &([u8; WHOLE.len()], usize) = &without_comments(WHOLE);
        const TEXT: &str = match str::from_utf8(BARE.0.split_at(BARE.1).0) {
            Ok(text) => text,
            Err(_) => WHOLE,
        };
        TEXT
    }};
}

/// The bytes of a source with no comments or indentation, and their number. Those would be 2% of the gzipped wasm.
const fn without_comments<const N: usize>(source: &str) -> ([u8; N], usize) {
    let (source, mut bare, mut at, mut len, mut is_comment) = (source.as_bytes(), [0; N], 0, 0, false);
    while at < N {
        is_comment = (is_comment || source[at] == b'/' && at + 1 < N && source[at + 1] == b'/') && source[at] != b'\n';
        if !(is_comment || source[at] == b' ' && len > 0 && bare[len - 1] == b'\n') {
            bare[len] = source[at];
            len += 1;
        }
        at += 1;
    }
    (bare, len)
}

impl Shader {
    pub fn source(self) -> String {
        let threads = ("THREADS", THREADS);
        let take = |listed| if listed { wgsl!("take_listed") } else { wgsl!("take_all") };
        let ranking = |file| vec![wgsl!("keys"), wgsl!("requests"), wgsl!("noise"), wgsl!("ranks"), file];
        let screening = |files: &[&'static str]| [&[wgsl!("keys"), wgsl!("screening")], files].concat();
        let sketch = |shape: Shape| {
            let Shape { bits, width, has_bias } = shape;
            let sizes = [("BITS", bits), ("WIDTH", width), ("GROUPS", shape.groups()), ("LINES", shape.lines())];
            [&sizes[..], &[("HAS_BIAS", has_bias.into()), ("ROUNDS", ROUNDS), threads]].concat()
        };
        let (decoder, mut constants, mut files) = match self {
            Shader::Gather { decoder, channel_first, output, aligned } => {
                let mut files = match (output, aligned) {
                    (Format::F32, true) => vec![wgsl!("store_floats_aligned")],
                    (Format::F32, false) => vec![wgsl!("store_floats")],
                    (_, true) => vec![wgsl!("narrow"), wgsl!("store_halves_aligned")],
                    (_, false) => vec![wgsl!("narrow"), wgsl!("store_halves")],
                };
                files.extend([
                    wgsl!("gather"),
                    if channel_first { wgsl!("channels_first") } else { wgsl!("tokens_first") },
                ]);
                (Some(decoder), vec![threads, ("BRAIN", (output == Format::BF16).into())], files)
            }
            Shader::Transpose => (None, vec![threads], vec![wgsl!("transpose")]),
            Shader::SumRows => (None, vec![threads], vec![wgsl!("sum_rows")]),
            Shader::Update { adam } => {
                (None, vec![threads], vec![wgsl!("update"), if adam { wgsl!("adam") } else { wgsl!("sgd") }])
            }
            Shader::Stage { decoder, bytes } => {
                let entry = if bytes { wgsl!("stage_bytes") } else { wgsl!("stage_floats") };
                (Some(decoder), vec![threads], vec![wgsl!("stage"), entry])
            }
            Shader::Project { decoder, kernel, listed } => {
                let (sizes, mut files) = projection(kernel, decoder.format);
                files.extend([take(listed), wgsl!("logits")]);
                files.extend(matches!(kernel, Kernel::Stream { .. }).then_some(wgsl!("stream_grid")));
                (Some(decoder), sizes, files)
            }
            Shader::Rescore { decoder, kernel } => {
                let (mut sizes, mut files) = projection(kernel, decoder.format);
                sizes.push(("REACH", RESCORE_REACH));
                files.extend(screening(&[wgsl!("noise"), wgsl!("penalise"), wgsl!("rescore")]));
                (Some(decoder), sizes, files)
            }
            Shader::Probe(shape) => (None, sketch(shape), screening(&[wgsl!("half_bits"), wgsl!("probe")])),
            Shader::Scan(shape) => (None, sketch(shape), screening(&[wgsl!("soft_cap"), wgsl!("scan")])),
            Shader::Threshold => (None, Vec::new(), screening(&[wgsl!("threshold")])),
            Shader::Coefficients(shape) => (None, sketch(shape), screening(&[wgsl!("coefficients")])),
            Shader::ListRows => (None, vec![threads], vec![wgsl!("list_rows")]),
            Shader::Adjust { marks } => (
                None,
                vec![threads, ("MARKS", marks.into())],
                vec![wgsl!("keys"), wgsl!("requests"), wgsl!("penalise"), wgsl!("adjust")],
            ),
            Shader::Summarise => (None, vec![threads], ranking(wgsl!("summarise"))),
            Shader::Pick => (None, Vec::new(), ranking(wgsl!("pick"))),
            Shader::TrialHalf => (None, vec![threads], vec![wgsl!("trial_half")]),
            Shader::TrialSubgroup => (None, vec![threads], vec![wgsl!("trial_subgroup")]),
            Shader::Read => (None, vec![threads, ("LOADS", READ_LOADS)], vec![wgsl!("read")]),
            Shader::Arithmetic => (None, vec![threads, ("TURNS", ARITHMETIC_TURNS)], vec![wgsl!("arithmetic")]),
            Shader::Chase => (None, Vec::new(), vec![wgsl!("chase")]),
        };
        if let Some(Decoder { format, width, row_bytes, alignment, native_half, scales }) = decoder {
            let (entry, columns) = scales.map_or((0, width), |scales| (scales.entry as usize, scales.columns));
            constants.extend([("SCALE_ENTRY", entry), ("SCALE_COLUMNS", columns)]);
            let (decode, span) = format.spec().shader;
            constants.extend([("WIDTH", width), ("ROW_BYTES", row_bytes), ("ALIGNMENT", alignment), ("SPAN", span)]);
            let half = if native_half { wgsl!("half_native") } else { wgsl!("half_bits") };
            files.splice(0..0, [half, wgsl!("table"), wgsl!("codes"), decode]);
        }
        let prelude: String = constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")).collect();
        [self.directives(), prelude, files.join("\n")].concat()
    }

    fn directives(self) -> String {
        if let Shader::Project { kernel: Kernel::Matrices(Matrices { side, .. }), .. } = self {
            let roles = [("States", "f16, A"), ("Weights", "f16, B"), ("Sums", "f32, C")];
            let aliases = roles.map(|(name, role)| format!("alias {name} = coop_mat{side}x{side}<{role}>;\n"));
            return ["enable f16;\nenable wgpu_cooperative_matrix;\n", &aliases.concat()].concat();
        }
        // Browsers need this line, and naga 31 rejects it.
        if cfg!(target_family = "wasm") && self.uses_subgroups() { "enable subgroups;\n" } else { "" }.into()
    }

    pub fn uses_subgroups(self) -> bool {
        match self {
            Shader::Project { kernel, .. } | Shader::Rescore { kernel, .. } => {
                matches!(kernel, Kernel::Stream { subgroups: true, .. })
            }
            _ => self == Shader::TrialSubgroup,
        }
    }
}

/// The constants and the files of a projection kernel.
fn projection(kernel: Kernel, format: Format) -> (Vec<(&'static str, usize)>, Vec<&'static str>) {
    match kernel {
        Kernel::Stream { lanes, teams, rows, tokens, subgroups, bytes } => {
            let fold = if subgroups { wgsl!("fold_subgroup") } else { wgsl!("fold_none") };
            let multiply = if bytes { wgsl!("multiply_bytes") } else { wgsl!("multiply_floats") };
            let bias = ("CODE_BIAS", if format == Format::Q8_0 { 128 } else { 0 });
            let sizes = vec![("LANES", lanes), ("TEAMS", teams), ("ROWS", rows), ("TOKENS", tokens), bias];
            (sizes, vec![wgsl!("soft_cap"), wgsl!("finish"), fold, wgsl!("stream"), multiply])
        }
        Kernel::Matrices(Matrices { side, threads }) => {
            (vec![("SIDE", side), ("THREADS", threads)], vec![wgsl!("soft_cap"), wgsl!("finish"), wgsl!("matrices")])
        }
        Kernel::Tiled { row_threads, token_threads, rows, tokens } => (
            vec![("ROW_THREADS", row_threads), ("TOKEN_THREADS", token_threads), ("ROWS", rows), ("TOKENS", tokens)],
            vec![wgsl!("soft_cap"), wgsl!("finish"), wgsl!("tiled")],
        ),
    }
}
