//! A load for [`Device::Auto`](crate::Device::Auto): the race first, and the CPU while a slow compiler works.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::link::Role;
use super::load::{carry_out, role};
use crate::engine::background::Background;
use crate::engine::loading::{ForRecording, Loaded, Loading};
use crate::engine::{Engine, Options};
use crate::error::Result;
use crate::model::Model;
use crate::placement::Race;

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
        move || pollster::block_on(carry_out(&engine, &model, race(&engine, &model)))
    };
    let Some(later) = Background::start(work) else {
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

/// No CPU can stand in for a recorded call. So this waits for the compiler, and then gives the GPU the rows that it
/// would have had if the app had taken its device before the load.
pub(super) fn settle_for_recording(loading: &Loading) {
    loading.later.iter().for_each(|later| _ = later.wait());
    let Some(ForRecording { engine, loaded }) = loading.for_recording.as_deref() else { return };
    loaded.get_or_init(|| {
        let Loaded { model, placement: now, .. } = loading.current();
        let wanted = engine.plan_on(&engine.offers(), model, None).ok()?;
        if !now.setbacks.is_empty() || (&wanted.embedding, &wanted.head) == (&now.embedding, &now.head) {
            return None;
        }
        pollster::block_on(carry_out(engine, model, None)).inspect_err(|error| log::warn!("{error}")).ok()
    });
}
