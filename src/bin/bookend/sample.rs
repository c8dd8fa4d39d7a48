//! `sample`.

use std::io::{self, Write};

use bookend::{Candidate, Counters, Engine, Head, Model, Sampler};
use serde::{Serialize, Serializer};
use serde_json::json;

use crate::args::Sample;
use crate::mask::Masks;
use crate::outcome::Outcome;
use crate::run::{checked_ids, read_hidden, read_ids};
use crate::setup::End;

pub fn sample(args: &Sample) -> Outcome {
    let mut sampler = Sampler::new(args.draw.sampling())?;
    let model = args.load.open_with(
        args.hardware.loader().tokenizer(args.token_count.is_none()),
        &args.model,
        Some(End::Head),
    )?;
    let head = model.head()?.clone();
    let model = Model::from_tables(None, Some(args.token_count.into_iter().try_fold(head, Head::with_tokens)?))?;
    let hidden = read_hidden(&args.hidden, model.width())?.values;
    let steps = hidden.len() / model.width();
    let masks = args.mask.as_deref().map(|path| Masks::read(path, steps, model.head()?)).transpose()?;
    if let Some(prompt) = &args.prompt {
        sampler.observe(&checked_ids(&read_ids(prompt.as_ref())?.values, model.rows())?);
    }
    let vocab = Engine::new(args.screen.apply(args.hardware.options(args.exact), sampler.sampling()))?.load(&model)?;
    // Otherwise a short run's counters would say nothing of the sketch.
    if !args.screen.is_automatic() {
        vocab.finish_sketch()?;
    }
    let (mut tokens, mut candidates) = (Vec::new(), Vec::new());
    for (step, state) in hidden.chunks_exact(model.width()).enumerate() {
        let mut draw = || {
            sampler.set_mask(masks.as_ref().map(|masks| masks.of_step(step)))?;
            if let Some(count) = args.candidates {
                candidates.extend(vocab.candidates(state, &sampler, count)?);
            }
            vocab.sample(state, &mut sampler)
        };
        tokens.push(draw().map_err(|error| format!("step {step}: {error}"))?);
    }
    if args.json {
        let (candidates, counters) = (args.candidates.map(|_| Lists(&candidates)), vocab.counters());
        let mut out = io::BufWriter::new(io::stdout());
        serde_json::to_writer_pretty(&mut out, &Report { schema: 1, tokens: &tokens, candidates, counters })
            .map_err(io::Error::from)?;
        return Ok(writeln!(out).and_then(|()| out.flush())?);
    }
    let mut out = io::BufWriter::new(io::stdout());
    for (step, token) in tokens.iter().enumerate() {
        let others =
            candidates.get(step).into_iter().flatten().map(|each| format!("\t{}:{:.4}", each.id, each.log_prob));
        writeln!(out, "{token}{}", others.collect::<String>())?;
    }
    Ok(out.flush()?)
}

#[derive(Serialize)]
struct Report<'a> {
    schema: u32,
    tokens: &'a [u32],
    candidates: Option<Lists<'a>>,
    #[serde(flatten)]
    counters: Counters,
}

/// Each step's candidates. They become JSON values one at a time, which writes each f32 as the f64 that it equals.
struct Lists<'a>(&'a [Vec<Candidate>]);

impl Serialize for Lists<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct List<'a>(&'a [Candidate]);
        impl Serialize for List<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_seq(self.0.iter().map(|candidate| json!(candidate)))
            }
        }
        serializer.collect_seq(self.0.iter().map(|list| List(list)))
    }
}
