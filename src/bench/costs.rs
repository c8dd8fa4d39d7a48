//! Real models' shapes, and what a table costs in each format, by arithmetic alone.

use serde::Serialize;

use crate::Format;

/// Names, rows and widths.
pub const PRESETS: [(&str, usize, usize); 8] = [
    ("stories110m", 32_000, 768),
    ("gpt-2", 50_257, 768),
    ("smollm2", 49_152, 576),
    ("qwen3-0.6b", 151_936, 1024),
    ("llama-3.2-1b", 128_256, 2048),
    ("gemma-2-2b", 256_000, 2304),
    ("llama-3-8b", 128_256, 4096),
    ("llama-3-70b", 128_256, 8192),
];

/// The shape of a preset, whatever the case and the punctuation of its name.
pub fn preset(name: &str) -> Option<[usize; 2]> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    PRESETS.iter().find(|preset| plain(preset.0) == plain(name)).map(|&(_, rows, width)| [rows, width])
}

#[derive(Serialize)]
pub struct Cost {
    pub format: &'static str,
    pub bits_per_weight: f64,
    pub resident_bytes_tied: u64,
    pub resident_bytes_untied: u64,
    pub bytes_per_token: u64,
    /// The table, the states and the logits.
    pub projection_bytes: u64,
    pub projection_flops: u64,
    pub flops_per_byte: f64,
    pub floor_ms: f64,
}

/// `None` if the width is not whole blocks of the format.
pub fn cost(format: Format, [rows, width]: [usize; 2], batch: u32, gb_per_s: f64) -> Option<Cost> {
    let (multiple, scale_bytes) = match format {
        // An f32 for each row, as compression gives it.
        Format::FP8 | Format::I8 => (1, 4),
        // Two 16-bit values for each 64, MLX's default.
        _ if format.is_mlx_affine() => (64, width / 64 * 4),
        // A bf16 for each 32, as it is held.
        Format::MLX_FP4 => (32, width / 32 * 2),
        _ => (format.block_weights(), 0),
    };
    let row = (width / format.block_weights()) as f64 * format.block_bytes() as f64 + scale_bytes as f64;
    let (rows, columns, batch) = (rows as f64, width as f64, f64::from(batch));
    let (moved, flops) = (rows * row + 4.0 * batch * (columns + rows), 2.0 * batch * rows * columns);
    width.is_multiple_of(multiple).then(|| Cost {
        format: format.name(),
        bits_per_weight: 8.0 * row / columns,
        resident_bytes_tied: (rows * row) as u64,
        resident_bytes_untied: (2.0 * rows * row) as u64,
        bytes_per_token: row as u64,
        projection_bytes: moved as u64,
        projection_flops: flops as u64,
        flops_per_byte: flops / moved,
        floor_ms: moved / gb_per_s / 1e6,
    })
}
