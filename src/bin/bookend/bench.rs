//! `bench`.

use std::io::{self, Write};
use std::time::Instant;

use bookend::bench::{self, Measurement};
use bookend::{Device, DeviceKind, Engine, Format, Model, Tier};
use serde_json::json;

use crate::args::Bench;
use crate::describe::merged;
use crate::{Outcome, print_json};

/// Llama-3.2-1B's table.
const SHAPE: (usize, usize) = (128_256, 2048);
/// A software adapter would take minutes over the usual shape.
const SOFTWARE_SHAPE: (usize, usize) = (4096, 2048);
const FORMATS: [Format; 6] = [Format::F16, Format::BF16, Format::Q8_0, Format::Q6_K, Format::Q4_K, Format::Q4_0];

pub fn bench(args: &Bench) -> Outcome {
    let model = args.model.as_deref().map(|model| args.load.open(model, None)).transpose()?;
    if model.is_none() && args.load.compress.is_some() {
        return Err("--compress needs a model; for random tables, use --format".into());
    }
    let options =
        args.hardware.options(args.exact).expected_batch(args.batch.iter().max().map_or(1, |&most| most as usize));
    let mut engines = vec![Engine::new(options.clone())?];
    if args.hardware.device == Device::Auto && engines[0].device().kind != DeviceKind::Cpu {
        engines.push(Engine::new(options.device(Device::Auto).placement(Tier::Host))?);
    }
    // With JSON on stdout, the table shows the progress.
    let mut table: Box<dyn Write> = if args.json { Box::new(io::stderr()) } else { Box::new(io::stdout()) };
    let (mut devices, mut results) = (Vec::new(), Vec::new());
    for engine in engines {
        let (device, threads, bandwidth) = (engine.device(), bench::threads(&engine), bench::read_bandwidth(&engine)?);
        let note = match device.kind {
            DeviceKind::Cpu => format!(", {threads} threads"),
            DeviceKind::Software => ": it runs on the CPU, so these are not a GPU's times".into(),
            _ => String::new(),
        };
        writeln!(table, "{device}{note}")?;
        if let Some(bandwidth) = bandwidth {
            writeln!(table, "read bandwidth {bandwidth:.1} GB/s")?;
        }
        writeln!(table, "\nop            format  shape          batch  median ms  kernel ms     GB/s  of read")?;
        let mut run = |model: &Model| -> Outcome {
            let start = Instant::now();
            let vocab = engine.load(model)?;
            let load_ms = start.elapsed().as_secs_f64() * 1e3;
            for (&op, &batch) in args.op.iter().flat_map(|op| args.batch.iter().map(move |batch| (op, batch))) {
                let result = bench::measure(&engine, &vocab, op, batch as usize)?;
                writeln!(table, "{}", line(&result, bandwidth))?;
                results.push(merged(json!(result), json!({ "load_ms": load_ms })));
            }
            Ok(())
        };
        if let Some(model) = &model {
            run(model)?;
        } else {
            let (rows, width) =
                args.shape.unwrap_or(if device.kind == DeviceKind::Software { SOFTWARE_SHAPE } else { SHAPE });
            let fitting: Vec<_> =
                FORMATS.into_iter().filter(|format| width.is_multiple_of(format.block_weights())).collect();
            for &format in if args.format.is_empty() { &fitting } else { &args.format } {
                run(&bench::random_model(format, rows, width)?)?;
            }
        }
        writeln!(table)?;
        let threads = (device.kind == DeviceKind::Cpu).then_some(threads);
        devices.push(merged(json!(device), json!({ "threads": threads, "read_gb_per_s": bandwidth })));
    }
    if args.json {
        print_json(
            &json!({ "schema": 1, "version": env!("CARGO_PKG_VERSION"), "devices": devices, "results": results }),
        )?;
    }
    Ok(())
}

fn line(result: &Measurement, bandwidth: Option<f64>) -> String {
    let Measurement { op, format, rows, width, batch, median_ms, gb_per_s, .. } = result;
    let (op, shape) = (json!(op).as_str().unwrap_or_default().to_owned(), format!("{rows}x{width}"));
    let kernel = result.kernel_ms.map_or("-".into(), |ms| format!("{ms:.4}"));
    let share = bandwidth.map_or("-".into(), |bandwidth| format!("{:.0}%", 100.0 * gb_per_s / bandwidth));
    format!("{op:<13} {format:<7} {shape:<14} {batch:>5} {median_ms:>10.4} {kernel:>10} {gb_per_s:>8.2} {share:>8}")
}
