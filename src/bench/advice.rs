//! From a run's results to what to use.

use super::record::{Measurement, Op, Recommendation, Report};
use crate::{DeviceKind, Tier};

/// The formats that keep a head's answers, or nearly. With fewer bits for each weight's value, the top token often changes.
const FAITHFUL: [&str; 6] = ["f32", "f16", "bf16", "q8_0", "q6_k", "mlx8"];
const LOSSY: &str = "it may often change the top token: measure that with `bookend quality`";
/// A placement that takes more memory must be this much faster.
const WORTH_A_COPY: f64 = 1.1;

fn fastest<'a>(results: impl Iterator<Item = &'a Measurement>) -> Option<&'a Measurement> {
    results.min_by(|a, b| a.median_ms.total_cmp(&b.median_ms))
}

/// `None` without a projection on hardware: a software adapter is never the one to use.
pub(super) fn recommend(report: &Report) -> Option<Recommendation> {
    let on_hardware = || report.results.iter().filter(|result| result.device_kind != DeviceKind::Software);
    let largest = on_hardware()
        .filter(|result| result.op == Op::Project)
        .max_by_key(|result| result.rows as u64 * result.width as u64)?;
    let of = |op| {
        on_hardware().filter(move |result| (result.op, result.rows, result.width) == (op, largest.rows, largest.width))
    };
    let batches = || of(Op::Project).map(|result| result.batch);
    let (least, most) = (batches().min()?, batches().max()?);
    let at = |batch| of(Op::Project).filter(move |result| result.batch == batch);
    let best = fastest(at(least).filter(|result| FAITHFUL.contains(&result.format))).or(fastest(at(least)))?;
    let name = |result: &Measurement| report.devices[result.device_index].info.to_string();
    let beside = || at(least).filter(|result| result.device_index == best.device_index);

    let loads = report.loads.iter().filter(|load| load.device_index == best.device_index);
    let timed = loads.filter(|load| (load.rows, load.width) == (best.rows, best.width));
    let cost = |load: &&super::Load| {
        load.project_ms.unwrap_or(f64::MAX) * if load.placement == Tier::Device { WORTH_A_COPY } else { 1.0 }
    };
    let placed = timed.min_by(|a, b| cost(a).total_cmp(&cost(b)));
    let (measured, placement) = (best.placement[0], placed.map_or(best.placement[0], |load| load.placement));

    let share = best.ceiling_share.map_or(String::new(), |share| format!(", {:.0}% of its ceiling", 100.0 * share));
    let mut text = vec![format!(
        "Use {} and {}: with the {measured} placement, a batch of {least} over {} x {} takes {:.2} ms{share}.",
        name(best),
        best.format,
        best.rows,
        best.width,
        best.median_ms
    )];
    if let Some(load) = placed.filter(|_| placement != measured) {
        text.push(format!("Choose the {placement} placement, though: it did better in {}.", load.format));
    }
    if !FAITHFUL.contains(&best.format) {
        text.push(format!("No finer format was timed, and {LOSSY}."));
    }
    if let Some(whole) = fastest(beside().filter(|result| FAITHFUL[..3].contains(&result.format)))
        .filter(|whole| whole.format != best.format)
    {
        text.push(format!(
            "That is {:.1} times as fast as {}, which changes no answer.",
            whole.median_ms / best.median_ms,
            whole.format
        ));
    }
    if let Some(small) = fastest(beside()).filter(|small| small.median_ms < best.median_ms) {
        text.push(format!(
            "{} is {:.1} times as fast again, but {LOSSY}.",
            small.format,
            best.median_ms / small.median_ms
        ));
    }
    if let Some(bulk) = fastest(at(most).filter(|result| result.format == best.format))
        .filter(|bulk| bulk.device_index != best.device_index)
    {
        text.push(format!("For batches of {most}, {} is the fastest, at {:.2} ms.", name(bulk), bulk.median_ms));
    }
    if let Some(screened) = fastest(of(Op::Screen).filter(|result| result.device_index == best.device_index))
        && let Some(full) = beside().find(|result| (result.format, result.batch) == (screened.format, 1))
    {
        text.push(format!(
            "Screening gives {}'s own greedy token in {:.2} ms, {:.1} times as fast as its full scan, on {} states.",
            screened.format,
            screened.median_ms,
            full.median_ms / screened.median_ms,
            screened.states.unwrap_or("")
        ));
    }
    Some(Recommendation { device_index: best.device_index, placement, format: best.format, text })
}
