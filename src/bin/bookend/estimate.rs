//! `estimate`: what a table costs in each format, by arithmetic alone.

use std::io::{self, Write};

use bookend::{Format, Loader};
use indicatif::DecimalBytes;
use serde::Serialize;
use serde_json::json;

use crate::args::Estimate;
use crate::{Outcome, print_json};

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

#[derive(Serialize)]
struct Cost {
    format: &'static str,
    bits_per_weight: f64,
    resident_bytes_tied: u64,
    resident_bytes_untied: u64,
    bytes_per_token: u64,
    /// The table, the states and the logits.
    projection_bytes: u64,
    projection_flops: u64,
    flops_per_byte: f64,
    floor_ms: f64,
}

fn cost(format: Format, rows: usize, width: usize, args: &Estimate) -> Option<Cost> {
    let (multiple, scale_bytes) = match format {
        // An f32 for each row, as compression gives it.
        Format::FP8 => (1, 4),
        // Two 16-bit values for each 64, MLX's default.
        Format::MLX4 | Format::MLX8 => (64, width / 64 * 4),
        _ => (format.block_weights(), 0),
    };
    let row = (width / format.block_weights()) as f64 * format.block_bytes() as f64 + scale_bytes as f64;
    let (rows, columns, batch) = (rows as f64, width as f64, f64::from(args.batch));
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
        floor_ms: moved / args.bandwidth / 1e6,
    })
}

fn shape(args: &Estimate) -> Outcome<(usize, usize)> {
    let Some(model) = &args.model else { return Ok(args.shape.ok_or("give a model or --shape")?) };
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let preset = PRESETS.iter().find(|(name, ..)| plain(name) == plain(&model.to_string_lossy()) && !model.exists());
    if let Some(&(_, rows, width)) = preset {
        return Ok((rows, width));
    }
    match Loader::new().shape(model)? {
        [rows @ 1..=u64::MAX, width @ 1..=u64::MAX] => Ok((rows.try_into()?, width.try_into()?)),
        _ => Err(format!("{}: its table is empty", model.display()).into()),
    }
}

pub fn estimate(args: &Estimate) -> Outcome {
    let (rows, width) = shape(args)?;
    if 2.0 * f64::from(args.batch) * rows as f64 * width as f64 >= 2f64.powi(60) {
        return Err(format!("a batch of {} over {rows} x {width} is past the limit of 2^60 flops", args.batch).into());
    }
    let costs: Vec<_> = if args.format.is_empty() {
        Format::ALL.iter().filter_map(|&format| cost(format, rows, width, args)).collect()
    } else {
        let asked = |&format: &Format| {
            cost(format, rows, width, args).ok_or(format!("a width of {width} is not whole blocks of {format}"))
        };
        args.format.iter().map(asked).collect::<Result<_, _>>()?
    };
    let Estimate { batch, bandwidth, .. } = args;
    if args.json {
        return print_json(
            &json!({ "schema": 1, "rows": rows, "width": width, "batch": batch, "gb_per_s": bandwidth, "formats": costs }),
        );
    }
    let mut out = io::stdout();
    let gflop = costs.first().map_or(0.0, |cost| cost.projection_flops as f64 / 1e9);
    writeln!(
        out,
        "{rows} x {width}: a projection at batch {batch} is {gflop:.3} GFLOP; floors are at {bandwidth} GB/s\n"
    )?;
    writeln!(out, "format   bits        tied      untied   per token  projection  flop/byte   floor ms")?;
    for cost in costs {
        let sizes = [cost.resident_bytes_tied, cost.resident_bytes_untied, cost.bytes_per_token, cost.projection_bytes];
        let sizes: String = sizes.iter().map(|&bytes| format!("{:>12}", DecimalBytes(bytes).to_string())).collect();
        writeln!(
            out,
            "{:<7}{:>6.2}{sizes}{:>11.2}{:>11.3}",
            cost.format, cost.bits_per_weight, cost.flops_per_byte, cost.floor_ms
        )?;
    }
    Ok(())
}
