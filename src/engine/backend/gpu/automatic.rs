//! A load for [`Device::Auto`](crate::Device::Auto): the race first, and the CPU while a slow compiler works.

use std::sync::Arc;
use std::time::Duration;

use super::link::Role;
use super::load::{carry_out, role};
use crate::engine::background::Background;
use crate::engine::vocabulary::Loading;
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
    let work = {
        let (engine, model) = (engine.clone(), model.clone());
        move || pollster::block_on(carry_out(&engine, &model, race(&engine, &model)))
    };
    let Some(later) = (role(engine) == Role::Fastest).then(|| Background::start(work)).flatten() else {
        return carry_out(engine, model, race(engine, model)).await.map(Loading::from);
    };
    if let Some(outcome) = later.wait_unless(|| engine.gpus.iter().any(|open| open.gpu.is_compiling()), PATIENCE) {
        return outcome.clone().map(Loading::from);
    }
    // A sketch gives the same tokens, and would only delay the first.
    let mut first = engine.with_options(Options::unscreened).load_on_cpu(model)?;
    let reason = format!("the CPU answers until {} has compiled its shaders", engine.device().name);
    log::info!("{reason}");
    Arc::make_mut(&mut first.placement).reasons.push(reason);
    Ok(Loading { first, later: Some(Arc::new(later)) })
}
