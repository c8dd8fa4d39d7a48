//! Opening a device as the page asks, and loading models on to it.

use serde::Deserialize;
use wasm_bindgen::prelude::*;

use super::files::RemoteModel;
use super::parsed;
use super::sampler::Settings;
use super::vocabulary::{RawSlice, RawVocabulary};
use crate::error::{Result, error};
use crate::interop::{self, Slice};
use crate::{Device, DeviceInfo, Engine, Format, Options, Precision, Tier};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeviceRequest {
    /// Browsers give an adapter no name of its own.
    name: String,
    is_software: bool,
    power_preference: Option<wgpu::PowerPreference>,
    features: Vec<String>,
    /// WebGPU's defaults, where one is not given.
    limits: wgpu::Limits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LoadRequest {
    compress: Option<String>,
    #[serde(default)]
    exact: bool,
    screen: Option<Settings>,
    #[serde(default)]
    screen_auto: bool,
    sketch_bits: Option<u32>,
    token_count: Option<usize>,
}

#[wasm_bindgen]
pub struct RawEngine(pub(super) Engine);

#[wasm_bindgen]
pub struct RawBuffer(wgpu::Buffer);

fn options() -> Options {
    Options::default().threads(1)
}

#[wasm_bindgen]
impl RawEngine {
    #[wasm_bindgen(js_name = onCpu)]
    pub async fn on_cpu() -> Result<RawEngine> {
        Engine::on_cpu(options().device(Device::Cpu)).map(RawEngine)
    }

    #[wasm_bindgen(js_name = onGpu)]
    pub async fn on_gpu(request: String) -> Result<RawEngine> {
        let DeviceRequest { name, is_software, power_preference, features, limits } = parsed("the options", &request)?;
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
        let wanted = wgpu::RequestAdapterOptions {
            power_preference: power_preference.unwrap_or_default(),
            ..Default::default()
        };
        let adapter = instance.request_adapter(&wanted).await.map_err(|cause| error!(Device, "{cause}"))?;
        let mut required_features = adapter.features() & (wgpu::Features::SUBGROUP | wgpu::Features::SHADER_F16);
        for name in &features {
            let feature = adapter.features().iter().find(|feature| feature.as_str() == Some(name));
            required_features |=
                feature.ok_or_else(|| error!(Unsupported, "wgpu cannot ask for the feature {name:?}"))?;
        }
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("bookend"),
            required_features,
            required_limits: limits,
            ..Default::default()
        };
        let opened = adapter.request_device(&descriptor).await;
        let (device, queue) = opened.map_err(|cause| error!(Device, "could not open {name}: {cause}"))?;
        let options = options().placement(Tier::Device);
        let engine = interop::named_engine_on((device.clone(), queue), name, is_software, options).await;
        engine.inspect_err(|_| device.destroy()).map(RawEngine)
    }

    pub fn info(&self) -> String {
        let DeviceInfo { name, kind, backend, subgroups, .. } = self.0.device();
        serde_json::json!({ "name": name, "kind": kind, "backend": backend, "subgroups": subgroups }).to_string()
    }

    /// The `GPUDevice`, or undefined.
    pub fn device(&self) -> JsValue {
        let handle = |(device, _): (wgpu::Device, _)| device.as_webgpu().cloned();
        interop::device_of(&self.0).and_then(handle).map_or(JsValue::UNDEFINED, Into::into)
    }

    pub fn buffer(&self, label: &str, size: f64, usage: u32) -> Result<RawBuffer> {
        let (device, _) =
            interop::device_of(&self.0).ok_or_else(|| error!(Device, "there is no GPU to make a buffer on"))?;
        let usage = wgpu::BufferUsages::from_internal_flags(
            wgpu::wgt::BufferUsagesWebGPU::from_bits_truncate(usage),
            wgpu::wgt::BufferUsagesWGPU::empty(),
        );
        let descriptor =
            wgpu::BufferDescriptor { label: Some(label), size: size as u64, usage, mapped_at_creation: false };
        Ok(RawBuffer(device.create_buffer(&descriptor)))
    }

    pub async fn load(&self, model: &RemoteModel, request: String) -> Result<RawVocabulary> {
        let LoadRequest { compress, exact, screen, screen_auto, sketch_bits, token_count } =
            parsed("the options", &request)?;
        let usual = screen.map(|usual| usual.sampling()).transpose()?;
        let engine = self.0.with_options(|options| {
            let options = options.precision(if exact { Precision::Exact } else { Precision::Fast });
            let options = if screen_auto { options.screen_auto() } else { options };
            sketch_bits.into_iter().fold(usual.iter().fold(options, Options::screen), Options::sketch_bits)
        });
        engine.options.check()?;
        let mut model = model.0.clone();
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
}

pub(super) fn handle(buffer: &wgpu::Buffer) -> JsValue {
    buffer.as_webgpu().map_or(JsValue::UNDEFINED, |buffer| buffer.clone().into())
}

#[wasm_bindgen]
impl RawBuffer {
    /// The `GPUBuffer`.
    pub fn handle(&self) -> JsValue {
        handle(&self.0)
    }

    pub fn slice(&self, offset: f64, halves: bool) -> RawSlice {
        let slice = Slice::at(&self.0, offset as u64);
        RawSlice(if halves { slice.f16() } else { slice })
    }
}
