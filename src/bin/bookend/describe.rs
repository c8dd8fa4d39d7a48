//! `devices` and `inspect`.

use std::io::{self, Write};
use std::mem::take;

use bookend::{Engine, Part, Race, Table, TierBytes};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::args::Inspect;
use crate::outcome::{Outcome, print_json};

pub fn devices(json: bool) -> Outcome {
    let devices = bookend::devices();
    if json {
        let entries =
            devices.iter().enumerate().map(|(index, device)| merged(json!(device), json!({ "index": index })));
        return print_json(&json!({ "schema": 1, "devices": entries.collect::<Vec<_>>() }));
    }
    let mut out = io::stdout();
    for (index, device) in devices.iter().enumerate() {
        writeln!(out, "{index}  {device}")?;
        if let Some(bytes) = device.max_binding {
            let subgroups = if device.subgroups { ", subgroups" } else { "" };
            let memory = device.memory.map_or(String::new(), |bytes| format!(", {} of memory", HumanBytes(bytes)));
            let shares = if device.shares_memory { ", reads host memory in place" } else { "" };
            writeln!(out, "   {}{memory}, bindings up to {}{subgroups}{shares}", device.driver, HumanBytes(bytes))?;
        }
    }
    Ok(())
}

pub fn inspect(args: &Inspect) -> Outcome {
    let model = args.load.open_with(args.hardware.loader(), &args.model, None)?;
    let options = args.hardware.options(false).expected_batch(args.batch as usize);
    let placement = Engine::new(args.screen.apply(options, &Default::default()))?.plan(&model)?;
    let (embedding, head) = (model.embedding().ok(), model.head().ok());
    if args.json {
        let embedding = embedding.map(|end| merged(table_json(end.table()), json!({ "scale": end.scale() })));
        let head = head.map(|end| {
            let extras = json!({ "scale": end.scale(), "bias": end.bias().is_some(), "soft_cap": end.soft_cap(), "tokens": end.tokens() });
            merged(table_json(end.table()), extras)
        });
        return print_json(&json!({
            "schema": 1,
            "family": model.family(),
            "tied": model.is_tied(),
            "bytes": model.size(),
            "embedding": embedding,
            "head": head,
            "placement": placement,
            "warnings": model.warnings(),
        }));
    }
    let mut out = io::stdout();
    writeln!(out, "family     {}", model.family().unwrap_or("unknown").escape_debug())?;
    writeln!(out, "tables     {}, {}", if model.is_tied() { "tied" } else { "untied" }, HumanBytes(model.size()))?;
    if let Some(embedding) = embedding {
        writeln!(out, "embedding  {}, scale {}", table_text(embedding.table()), embedding.scale())?;
    }
    if let Some(head) = head {
        let bias = if head.bias().is_some() { "a bias" } else { "no bias" };
        let cap = head.soft_cap().map_or("no soft-cap".into(), |cap| format!("soft-cap {cap}"));
        writeln!(out, "head       {}, scale {}, {bias}, {cap}", table_text(head.table()), head.scale())?;
        writeln!(out, "tokens     {}, and {} rows of padding", head.tokens(), head.table().rows() - head.tokens())?;
    }
    let mut label = "warnings";
    for warning in model.warnings() {
        writeln!(out, "{:<10} - {warning}", take(&mut label))?;
    }
    writeln!(out, "device     {}", placement.device)?;
    let mut label = "placement";
    for (end, parts) in [("embedding", &placement.embedding), ("head", &placement.head)] {
        for Part { rows, tier, device, bytes, .. } in parts {
            writeln!(
                out,
                "{:<10} {end:<9} rows {rows:?}: {tier}, {}, on {}",
                take(&mut label),
                HumanBytes(*bytes),
                device.name
            )?;
        }
    }
    let TierBytes { shared, device, host, row_cache, .. } = placement.bytes;
    let [shared, device, host] = [shared, device, host].map(HumanBytes);
    let cache = if row_cache > 0 { format!(" (with a row cache of {})", HumanBytes(row_cache)) } else { String::new() };
    writeln!(out, "bytes      shared {shared}, device {device}{cache}, host {host}")?;
    if let Some(Race { batch, cpu_ms, gpu_ms, .. }) = placement.race {
        writeln!(out, "race       CPU {cpu_ms:.3} ms, GPU {gpu_ms:.3} ms, at batch {batch}")?;
    }
    let mut label = "reasons";
    for reason in &placement.reasons {
        writeln!(out, "{:<10} - {reason}", take(&mut label))?;
    }
    Ok(())
}

fn table_json(table: &Table) -> Value {
    json!({
        "tensor": table.name(),
        "format": table.format().name(),
        "rows": table.rows(),
        "width": table.width(),
        "bytes": table.size(),
    })
}

fn table_text(table: &Table) -> String {
    let name = table.name().unwrap_or_default().escape_debug();
    format!("{name}: {} x {}, {}, {}", table.rows(), table.width(), table.format(), HumanBytes(table.size()))
}

/// The keys of two objects together.
pub fn merged(mut first: Value, second: Value) -> Value {
    if let (Some(first), Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}
