//! `quality`: what compressing the head does to a model's predictions.

use std::io::{self, Write};

use bookend::{Engine, Model};
use indicatif::HumanBytes;
use rayon::prelude::*;
use serde_json::json;

use crate::args::Quality;
use crate::outcome::{Outcome, print_json};
use crate::run::{checked_ids, read_hidden, read_ids, step_tokens};
use crate::setup::End;

/// How one state's predictions differ.
struct Change {
    /// Of the compressed head's distribution from the original's, in nats.
    divergence: f64,
    same_top: bool,
    /// The target's negative log-probability, before and after.
    surprise: [f64; 2],
}

/// The best row, the lowest on a tie, and the log of the softmax's denominator.
fn summarise(logits: &[f32]) -> (usize, f64) {
    let best = (0..logits.len()).fold(0, |best, row| if logits[row] > logits[best] { row } else { best });
    let peak = f64::from(logits[best]);
    (best, peak + logits.iter().map(|&logit| (f64::from(logit) - peak).exp()).sum::<f64>().ln())
}

fn change(before: &[f32], after: &[f32], target: usize) -> Change {
    let ((best_before, total_before), (best_after, total_after)) = (summarise(before), summarise(after));
    let term = |(&before, &after): (&f32, &f32)| {
        let (before, after) = (f64::from(before) - total_before, f64::from(after) - total_after);
        // A row that a bias masks out has no probability, and adds nothing.
        if before == f64::NEG_INFINITY { 0.0 } else { before.exp() * (before - after) }
    };
    Change {
        divergence: before.iter().zip(after).map(term).sum(),
        same_top: best_before == best_after,
        surprise: [total_before - f64::from(before[target]), total_after - f64::from(after[target])],
    }
}

pub fn quality(args: &Quality) -> Outcome {
    let head_of = |model: Model| Model::from_tables(None, Some(model.head()?.clone()));
    let original = head_of(args.load.uncompressed().open(&args.hardware, &args.model, None)?)?;
    let (rows, width) = (original.rows(), original.width());
    let hidden = read_hidden(&args.hidden, width)?.values;
    let states = hidden.len() / width;
    if states == 0 {
        return Err(format!("{}: it holds no states to measure on", args.hidden.display()).into());
    }
    let targets =
        args.targets.as_ref().map(|targets| checked_ids(&read_ids(targets.as_ref())?.values, rows)).transpose()?;
    if let Some(targets) = targets.as_ref().filter(|targets| targets.len() != states) {
        return Err(
            format!("there are {} targets for {states} hidden states; expected one for each", targets.len()).into()
        );
    }
    let compressed = head_of(args.load.open(&args.hardware, &args.model, Some(End::Head))?)?;
    // Exact, so that the figures are the format's alone.
    let engine = Engine::new(args.hardware.options(true))?;
    let (vocabs, tokens) = ([engine.load(&original)?, engine.load(&compressed)?], step_tokens(rows));

    let pool = |threads| rayon::ThreadPoolBuilder::new().num_threads(threads);
    let pool =
        pool(args.hardware.threads.map_or(0, usize::from)).build().or_else(|_| pool(1).use_current_thread().build())?;
    let (mut changes, mut logits) = (Vec::new(), [Vec::new(), Vec::new()]);
    for hidden in hidden.chunks(tokens * width) {
        for (vocab, logits) in vocabs.iter().zip(&mut logits) {
            crate::run::resize(logits, hidden.len() / width * rows)?;
            vocab.project(hidden, logits)?;
        }
        let first = changes.len();
        let target = |state: usize| targets.as_ref().map_or(0, |targets| targets[first + state] as usize);
        let pairs = logits[0].par_chunks(rows).zip(logits[1].par_chunks(rows)).enumerate();
        pool.install(|| changes.par_extend(pairs.map(|(state, (before, after))| change(before, after, target(state)))));
    }
    if let Some(state) = changes.iter().position(|change| !change.divergence.is_finite()) {
        return Err(format!("the logits of hidden state {state} are not finite").into());
    }

    let mean = |part: &dyn Fn(&Change) -> f64| changes.iter().map(part).sum::<f64>() / states as f64;
    let (divergence, agreement) = (mean(&|change| change.divergence), mean(&|change| u8::from(change.same_top).into()));
    let worst = changes.iter().map(|change| change.divergence).fold(0.0, f64::max);
    let entropy = targets.is_some().then(|| [0, 1].map(|side| mean(&|change| change.surprise[side])));
    let formats = [original.head()?.table().format().name(), compressed.head()?.table().format().name()];
    if args.json {
        return print_json(&json!({
            "schema": 1,
            "states": states,
            "source_format": formats[0],
            "format": formats[1],
            "source_bytes": original.size(),
            "bytes": compressed.size(),
            "kl_divergence": divergence,
            "max_kl_divergence": worst,
            "top1_agreement": agreement,
            "cross_entropy_before": entropy.map(|entropy| entropy[0]),
            "cross_entropy_after": entropy.map(|entropy| entropy[1]),
        }));
    }
    let mut out = io::stdout();
    let sizes = [original.size(), compressed.size()].map(HumanBytes);
    writeln!(
        out,
        "head             {} ({}) to {} ({}), on {states} states",
        formats[0], sizes[0], formats[1], sizes[1]
    )?;
    writeln!(out, "KL divergence    {divergence:.6} nats on average, {worst:.6} at worst")?;
    writeln!(out, "top-1 agreement  {:.1}%", 100.0 * agreement)?;
    if let Some([before, after]) = entropy {
        writeln!(out, "cross-entropy    {before:.4} nats before, {after:.4} after")?;
    }
    Ok(())
}
