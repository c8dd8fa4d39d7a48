//! Loading the parts of a model that no GPU has a share in.

use std::sync::Arc;

use super::loading::Loaded;
use super::parts::{EmbeddingPart, HeadPart, Parts};
use super::setup::Engine;
use crate::error::Result;
use crate::gpu::serve::Links;
use crate::model::Model;
use crate::screen::Screen;

pub(super) fn load(engine: &Engine, model: &Model) -> Result<Loaded> {
    let (mut parts, plan) = (no_parts(engine), engine.plan_on(&[], model, None)?);
    parts.embedding.extend(model.embedding().cloned().map(EmbeddingPart::on_cpu));
    parts.head.extend(model.head().cloned().map(HeadPart::on_cpu));
    prepare(engine, &mut parts, plan.sketch_bits)?;
    Ok(Loaded { model: model.clone(), parts: Arc::new(parts), placement: Arc::new(plan) })
}

pub(super) fn no_parts(engine: &Engine) -> Parts {
    Parts {
        cpu: engine.cpu.clone(),
        waiters: engine.waiters.clone(),
        embedding: Vec::new(),
        head: Vec::new(),
        links: Links::default(),
        counters: Default::default(),
        screens: engine.options.screens(),
        reporter: engine.options.reporter.clone(),
    }
}

/// Repacks each such part of the head, with the part of the embedding that is tied to it, and gives it any sketch.
pub(super) fn prepare(engine: &Engine, parts: &mut Parts, sketch_bits: Option<u32>) -> Result<()> {
    let Engine { cpu, options, .. } = engine;
    for part in parts.head.iter_mut().filter(|part| part.gpu.is_none() && part.screen.is_none()) {
        if options.repacks(sketch_bits.is_some()) && part.end.table().is_mapped() {
            let repacked = cpu.repack(part.end.table(), &options.reporter)?;
            let is_tied = |each: &&mut EmbeddingPart| each.gpu.is_none() && each.end.table().is(part.end.table());
            for tied in parts.embedding.iter_mut().filter(is_tied) {
                tied.end = tied.end.clone().with_table(repacked.clone());
            }
            part.end = part.end.clone().with_table(repacked);
        }
        if let Some((bits, tokens)) = sketch_bits.zip(part.tokens()) {
            let norms = part.rounded.norms(cpu, part.end.table())?;
            part.screen = Some(Screen::on_host(cpu, tokens, norms, bits as usize, &options.reporter)?);
        }
    }
    Ok(())
}
