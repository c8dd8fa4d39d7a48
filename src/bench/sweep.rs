//! Timing every projection kernel on one adapter, to choose the defaults in `gpu/tuning.rs`.

use std::sync::Arc;

use super::{Measurement, Op, measure};
use crate::error::{Result, error};
use crate::gpu::Gpu;
use crate::gpu::tuning::Kernel;
use crate::{Engine, Model};

/// Reports the default kernel's time, under the name `default`, and then each candidate's.
pub fn sweep(
    engine: &Engine,
    model: &Model,
    batch: usize,
    mut report: impl FnMut(&str, Result<Measurement>),
) -> Result<()> {
    let gpu = engine.gpus.first().ok_or_else(|| error!(Device, "a sweep needs a GPU"))?;
    let candidates = Kernel::candidates(gpu.info.kind, gpu.abilities, batch);
    for kernel in [None].into_iter().chain(candidates.into_iter().map(Some)) {
        let mut variant = pollster::block_on(Gpu::adopt(gpu.device.clone(), gpu.queue.clone(), Some(gpu.max_binding)))?;
        variant.forced = kernel;
        let mut engine = engine.clone();
        engine.gpus = vec![Arc::new(variant)];
        let name = kernel.map_or("default".into(), |kernel| format!("{kernel:?}"));
        report(&name, measure(&engine, &engine.load(model)?, Op::Project, batch));
    }
    Ok(())
}
