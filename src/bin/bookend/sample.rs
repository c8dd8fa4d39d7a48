//! `sample`.

use std::io::{self, Write};
use std::path::Path;

use bookend::{Engine, Loader, Model, Sampler};
use serde_json::json;

use crate::args::Sample;
use crate::describe::merged;
use crate::run::{checked_ids, read_hidden, read_ids};
use crate::setup::End;
use crate::{Outcome, npy, print_json};

pub fn sample(args: &Sample) -> Outcome {
    let mut sampler = Sampler::new(args.draw.sampling())?;
    let model =
        args.load.open_with(Loader::new().tokenizer(args.token_count.is_none()), &args.model, Some(End::Head))?;
    let head = model.head()?.clone();
    let model = Model::from_tables(None, Some(head.clone().with_tokens(args.token_count.unwrap_or(head.tokens()))?))?;
    let hidden = read_hidden(&args.hidden, model.width())?.values;
    let masks = args.mask.as_deref().map(|path| read_masks(path, hidden.len() / model.width())).transpose()?;
    if let Some(prompt) = &args.prompt {
        sampler.observe(&checked_ids(&read_ids(prompt.as_ref())?.values, model.rows())?);
    }
    let vocab = Engine::new(args.screen.apply(args.hardware.options(args.exact), sampler.sampling()))?.load(&model)?;
    // Otherwise a short run's counters would say nothing of the sketch.
    if !args.screen.is_automatic() {
        vocab.finish_sketch();
    }
    let (mut tokens, mut candidates) = (Vec::new(), Vec::new());
    for (step, state) in hidden.chunks_exact(model.width()).enumerate() {
        let mut draw = || {
            sampler.set_mask(masks.as_ref().map(|masks| &masks[step % masks.len()][..]))?;
            if let Some(count) = args.candidates {
                candidates.extend(vocab.candidates(state, &sampler, count)?);
            }
            vocab.sample(state, &mut sampler)
        };
        tokens.push(draw().map_err(|error| format!("step {step}: {error}"))?);
    }
    if args.json {
        let report = json!({ "schema": 1, "tokens": tokens, "candidates": args.candidates.map(|_| candidates) });
        return print_json(&merged(report, json!(vocab.counters())));
    }
    let mut out = io::BufWriter::new(io::stdout());
    for (step, token) in tokens.iter().enumerate() {
        let others =
            candidates.get(step).into_iter().flatten().map(|each| format!("\t{}:{:.4}", each.id, each.log_prob));
        writeln!(out, "{token}{}", others.collect::<String>())?;
    }
    Ok(out.flush()?)
}

/// One mask for all steps, or one for each. llguidance's Python arrays hold the words as signed.
fn read_masks(path: &Path, steps: usize) -> Outcome<Vec<Vec<u32>>> {
    let (array, name) = (npy::read_integers(path)?, path.display());
    let (count, words) = match array.shape[..] {
        [words] => (1, words),
        [count, words] if count == 1 || count == steps => (count, words),
        _ => return Err(format!("{name}: its shape is {:?}; expected [words] or [{steps}, words]", array.shape).into()),
    };
    let word = |&value: &i128| {
        let word = u32::try_from(value).or_else(|_| i32::try_from(value).map(i32::cast_unsigned));
        word.map_err(|_| format!("{name}: {value} does not fit a 32-bit word"))
    };
    Ok((0..count)
        .map(|mask| array.values[mask * words..][..words].iter().map(word).collect())
        .collect::<Result<_, _>>()?)
}
