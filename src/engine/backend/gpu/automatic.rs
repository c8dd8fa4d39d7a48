//! A load for [`Device::Auto`](crate::Device::Auto): the race first, and the CPU while a slow compiler works.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::link::Role;
use super::load::{carry_out, carry_out_with, role};
use crate::engine::background::Background;
use crate::engine::loading::{ForRecording, Loaded, Loading};
use crate::engine::{Engine, Options};
use crate::error::{Result, error};
use crate::memory;
use crate::model::Model;
use crate::placement::{Part, Race, Tier};

/// How long a caller waits for shaders to compile. Most drivers need a fraction of this, and FXC half a minute.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);

/// `None` unless the GPU is there only for its speed, and the race could be run.
pub(crate) fn race(engine: &Engine, model: &Model) -> Option<Race> {
    (role(engine) == Role::Fastest).then(|| super::race::times(engine, model)).flatten()
}

pub(crate) async fn load(engine: &Engine, model: &Model) -> Result<Loading> {
    if role(engine) != Role::Fastest {
        return carry_out(engine, model, None).await.map(Loading::from);
    }
    let lending = Engine { has_lent_gpu: Arc::new(AtomicBool::new(true)), ..engine.clone() };
    let for_recording = Some(Arc::new(ForRecording { engine: lending, loaded: OnceLock::new() }));
    let work = {
        let (engine, model) = (engine.clone(), model.clone());
        move || load_in_background(&engine, &model)
    };
    let Some(later) = engine.cpu.threads.allow_background().then(|| Background::start(work)).flatten() else {
        return Ok(Loading { first: carry_out(engine, model, race(engine, model)).await?, later: None, for_recording });
    };
    if let Some(outcome) = later.wait_unless(|| engine.gpus.iter().any(|open| open.gpu.is_compiling()), PATIENCE) {
        return Ok(Loading { first: outcome.clone()?, later: None, for_recording });
    }
    // A sketch gives the same tokens, and would only delay the first.
    let mut first = engine.with_options(Options::unscreened).load_on_cpu(model)?;
    let reason = format!("the CPU answers until {} has compiled its shaders", engine.device().name);
    log::info!("{reason}");
    Arc::make_mut(&mut first.placement).reasons.push(reason);
    Ok(Loading { first, later: Some(Arc::new(later)), for_recording })
}

fn load_in_background(engine: &Engine, model: &Model) -> Result<Loaded> {
    let load = || memory::caught(|| pollster::block_on(carry_out(engine, model, race(engine, model))));
    let loaded =
        catch_unwind(AssertUnwindSafe(load)).unwrap_or_else(|_| Err(error!(Device, "loading on the GPU panicked")))?;
    // The CPU may have stood in, and read a mapped head again after it was copied.
    if let Ok(head) = model.head()
        && loaded.placement.head.iter().all(|part| matches!(part.tier, Tier::Shared | Tier::Device))
    {
        head.table().release(0..head.table().rows());
    }
    Ok(loaded)
}

/// No CPU can stand in for a recorded call. So this waits for the compiler, and then gives the GPU the rows that it
/// would have had if the app had taken its device before the load.
pub(super) fn settle_for_recording(loading: &Loading) {
    loading.later.iter().for_each(|later| _ = later.wait());
    // Two threads may both load. If one waited for the other, it could hold up the pool that the load needs.
    if let Some(stage) = loading.for_recording.as_ref().filter(|stage| stage.loaded.get().is_none()) {
        _ = stage.loaded.set(load_for_recording(&stage.engine, loading.current()));
    }
}

fn load_for_recording(engine: &Engine, Loaded { model, parts, placement: now }: &Loaded) -> Option<Loaded> {
    let is_held = |parts: &[Part]| parts.iter().all(|part| part.gpu == Some(0));
    let wanted = engine.plan_on(&engine.offers(), model, None).ok()?;
    // A head that is elsewhere for any other reason would only end there again.
    let head_moves = now.race.is_some_and(Race::cpu_won);
    let embedding_moves = is_held(&now.head) && !is_held(&now.embedding) && is_held(&wanted.embedding);
    let load = || pollster::block_on(carry_out_with(engine, model, None, &parts.links.tables));
    (head_moves || embedding_moves).then(load)?.inspect_err(|error| log::warn!("{error}")).ok()
}
