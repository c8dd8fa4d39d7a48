//! Engines, and loading models on to them.

use std::sync::Arc;

use js_sys::Promise;
use wasm_bindgen::prelude::*;

use super::files::RemoteModel;
use super::types::{EngineInfo, TableSettings};
use super::vocabulary::RawVocabulary;
use super::{Thrown, parsed, promise, workers, written};
use crate::error::{Result, error};
use crate::interop;
use crate::{Device, DeviceInfo, Engine, Format, Model, Options, Precision, Tier};

#[wasm_bindgen]
pub struct RawEngine(pub(super) Engine);

#[wasm_bindgen]
impl RawEngine {
    #[wasm_bindgen(js_name = onCpu)]
    pub fn on_cpu(threads: usize) -> Result<RawEngine, Thrown> {
        let options = Options::default().device(Device::Cpu);
        let options = match threads {
            2.. if workers::CAN_SHARE => {
                options.lent_threads(threads, Arc::new(|most, work| workers::run(most - 1, work)))
            }
            _ => options.threads(threads.min(1)),
        };
        Ok(RawEngine(Engine::on_cpu(options)?))
    }

    /// On the device that web/src/lease.ts is lending. wgpu takes that for one that it has opened itself, and gives it no
    /// name. It reads `navigator.gpu` before this returns.
    #[wasm_bindgen(js_name = onGpu, unchecked_return_type = "Promise<RawEngine>")]
    pub fn on_gpu(name: String, is_software: bool) -> Promise {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        promise(async move {
            let adapter = instance.request_adapter(&Default::default()).await;
            let opened = adapter.map_err(|cause| error!(Device, "{cause}"))?.request_device(&Default::default()).await;
            let opened = opened.map_err(|cause| error!(Device, "could not open {name}: {cause}"))?;
            let options = Options::default().threads(1).placement(Tier::Device);
            Ok(RawEngine(interop::named_engine_on(opened, name, is_software, options).await?).into())
        })
    }

    /// An `EngineInfo`.
    pub fn info(&self, reason: &str) -> String {
        let DeviceInfo { ref name, kind, ref backend, subgroups, .. } = self.0.device();
        let (relaxed_simd, threads) = (cfg!(target_feature = "relaxed-simd"), self.0.cpu.threads.count());
        written(&EngineInfo { name, kind, backend, subgroups, relaxed_simd, threads, reason })
    }

    #[wasm_bindgen(unchecked_return_type = "Promise<RawVocabulary>")]
    pub fn load(&self, model: &RemoteModel, settings: String) -> Promise {
        let (engine, model) = (self.0.clone(), model.0.clone());
        promise(async move { load(&engine, model, parsed("the options", &settings)?).await.map(Into::into) })
    }
}

async fn load(engine: &Engine, mut model: Model, settings: TableSettings) -> Result<RawVocabulary> {
    let TableSettings { compress, exact, screen, screen_auto, sketch_bits, token_count } = settings;
    let usual = screen.map(|usual| usual.checked()).transpose()?;
    let engine = engine.with_options(|options| {
        let options = options.precision(if exact == Some(true) { Precision::Exact } else { Precision::Fast });
        let options = if screen_auto { options.screen_auto() } else { options };
        sketch_bits.into_iter().fold(usual.iter().fold(options, Options::screen), Options::sketch_bits)
    });
    engine.options.check()?;
    if let Some(tokens) = token_count {
        model = model.with_head(model.head()?.clone().with_tokens(tokens)?)?;
    }
    if let Some(format) = compress {
        model = model.compress_remote(format.parse::<Format>()?).await?;
    }
    let device = interop::device_of(&engine);
    if device.is_none() {
        model = model.held().await?;
    }
    RawVocabulary::new(engine.load_async(&model).await?, device)
}
