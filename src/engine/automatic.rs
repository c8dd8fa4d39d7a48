//! A load for [`Device::Auto`](crate::Device::Auto): the race first, and the CPU while a slow compiler works.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::loading::{Loaded, Loading};
use super::on_gpus::{self, role};
use super::setup::Engine;
use super::{on_cpu, race};
use crate::error::{Result, error};
use crate::gpu::serve::{PATIENCE, Role};
use crate::model::Model;
use crate::placement::{Race, Tier};
use crate::threads::Background;

/// `None` unless the GPU is there only for its speed, and the race could be run.
pub(crate) fn race(engine: &Engine, model: &Model) -> Option<Race> {
    (role(engine) == Role::Fastest).then(|| race::times(engine, model)).flatten()
}

pub(crate) async fn load(engine: &Engine, model: &Model) -> Result<Loading> {
    if role(engine) != Role::Fastest {
        return on_gpus::load(engine, model, None).await.map(Loading::from);
    }
    let work = {
        let (engine, model) = (engine.clone(), model.clone());
        move || load_in_background(&engine, &model)
    };
    let Some(later) = engine.cpu.threads.allow_background().then(|| Background::start(work)).flatten() else {
        return on_gpus::load(engine, model, race(engine, model)).await.map(Loading::from);
    };
    if let Some(outcome) = later.wait_unless(|| engine.gpus.iter().any(|open| open.gpu.is_compiling()), PATIENCE) {
        return outcome.clone().map(Loading::from);
    }
    // A sketch gives the same tokens, and would only delay the first. A repacked copy would outlast its use.
    let mut first = on_cpu::load(&engine.with_options(|options| options.unscreened().repack(false)), model)?;
    let reason = format!("the CPU answers until {} has compiled its shaders", engine.device().name);
    log::info!("{reason}");
    Arc::make_mut(&mut first.placement).reasons.push(reason);
    Ok(Loading { first, later: Some(Arc::new(later)) })
}

fn load_in_background(engine: &Engine, model: &Model) -> Result<Loaded> {
    let load = || pollster::block_on(on_gpus::load(engine, model, race(engine, model)));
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
