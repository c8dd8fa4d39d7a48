//! The operations, on typed arrays and on GPU buffers.

use std::cell::RefCell;

use js_sys::Float32Array;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use super::engine::handle;
use super::sampler::{RawSampler, copies};
use crate::error::{Result, ensure, error};
use crate::interop::{self, Slice, Workspace};
use crate::{Candidate, Table, Vocabulary};

/// The most results that are in wasm's memory at once, which never shrinks: 8 MiB.
const STEP_VALUES: usize = 2 << 20;

#[wasm_bindgen]
pub struct RawSlice(pub(super) Slice);

#[wasm_bindgen]
pub struct RawVocabulary {
    vocab: Vocabulary,
    on_gpu: Option<OnGpu>,
}

/// What calls on GPU buffers need.
struct OnGpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    workspace: RefCell<Workspace>,
}

impl Drop for RawVocabulary {
    fn drop(&mut self) {
        self.vocab.destroy();
    }
}

fn describe(table: &Table, scale: f32) -> Value {
    let (format, bytes) = (table.format().name(), table.size());
    json!({ "tensor": table.name(), "format": format, "rows": table.rows(), "width": table.width(), "bytes": bytes, "scale": scale })
}

fn numbers(candidate: &Candidate) -> [f64; 3] {
    [candidate.id.into(), candidate.logit.into(), candidate.log_prob.into()]
}

/// Fills `out` with `each` values for each `width` of `input`, some at a time.
async fn in_steps<T>(
    (input, width): (&[T], usize),
    (out, each): (&Float32Array, usize),
    call: impl AsyncFn(&[T], &mut [f32]) -> Result<()>,
) -> Result<()> {
    let tokens = 1 << (STEP_VALUES / each).max(1).ilog2();
    let (mut values, mut start) = (vec![0.0; each * (input.len() / width).min(tokens)], 0);
    for input in input.chunks(tokens * width) {
        let values = &mut values[..input.len() / width * each];
        call(input, values).await?;
        // It would throw, and then the call's promise would never settle.
        ensure!(
            out.length() >= start + values.len() as u32,
            Input,
            "the output's buffer was transferred during the call"
        );
        out.subarray(start, start + values.len() as u32).copy_from(values);
        start += values.len() as u32;
    }
    Ok(())
}

impl RawVocabulary {
    pub(super) fn new(vocab: Vocabulary, device: Option<(wgpu::Device, wgpu::Queue)>) -> Result<Self> {
        let on_gpu = |(device, queue)| {
            Workspace::new(&vocab).map(|workspace| OnGpu { device, queue, workspace: workspace.into() })
        };
        Ok(RawVocabulary { on_gpu: device.map(on_gpu).transpose()?, vocab })
    }

    /// wgpu cannot record into a page's own encoder, so each call is a submission. The queue keeps them in order.
    fn submit(&self, record: impl FnOnce(&mut Workspace, &mut wgpu::CommandEncoder) -> Result<()>) -> Result<()> {
        let on_cpu = || error!(Device, "the vocabulary is on the CPU, so it takes no GPU buffers");
        let OnGpu { device, queue, workspace } = self.on_gpu.as_ref().ok_or_else(on_cpu)?;
        let mut encoder =
            device.create_command_encoder(&wgpu::CommandEncoderDescriptor { label: Some("bookend call") });
        let mut workspace = workspace.borrow_mut();
        workspace.reset();
        record(&mut workspace, &mut encoder).map(|()| _ = queue.submit([encoder.finish()]))
    }
}

#[wasm_bindgen]
impl RawVocabulary {
    pub fn model(&self) -> String {
        let model = self.vocab.model();
        let head = model.head().ok().map(|end| {
            let mut head = describe(end.table(), end.scale());
            (head["bias"], head["softCap"], head["tokens"]) =
                (json!(end.bias().is_some()), json!(end.soft_cap()), json!(end.tokens()));
            head
        });
        let embedding = model.embedding().ok().map(|end| describe(end.table(), end.scale()));
        json!({
            "family": model.family(), "tied": model.is_tied(), "bytes": model.size(), "rows": model.rows(),
            "width": model.width(), "embedding": embedding, "head": head, "warnings": model.warnings(),
        })
        .to_string()
    }

    pub fn placement(&self) -> String {
        let crate::Placement { bytes, sketch_bits, setbacks, .. } = self.vocab.placement();
        json!({
            "tier": if self.on_gpu.is_some() { "device" } else { "host" }, "gpuBytes": bytes.device,
            "wasmBytes": bytes.host, "sketchBytes": bytes.sketch, "sketchBits": sketch_bits, "reasons": setbacks,
        })
        .to_string()
    }

    pub fn counters(&self) -> String {
        let crate::Counters { states, bytes_read, rows_rescored, fallbacks, violations } = self.vocab.counters();
        json!({ "states": states, "bytesRead": bytes_read, "rowsRescored": rows_rescored, "fallbacks": fallbacks, "violations": violations })
            .to_string()
    }

    /// The `GPUBuffer` of the status word, or undefined.
    pub fn status(&self) -> JsValue {
        self.on_gpu.as_ref().map_or(JsValue::UNDEFINED, |on_gpu| handle(on_gpu.workspace.borrow().status()))
    }

    /// `out` has the right length.
    pub async fn embed(&self, ids: Vec<u32>, out: Float32Array) -> Result<()> {
        self.vocab.check_ids(&ids)?;
        in_steps((&ids, 1), (&out, self.vocab.model().width()), async |ids, rows| {
            self.vocab.embed_async(ids, rows).await
        })
        .await
    }

    /// `out` has the right length.
    pub async fn project(&self, hidden: Vec<f32>, out: Float32Array) -> Result<()> {
        let table = self.vocab.model().head()?.table();
        self.vocab.check_hidden(&hidden)?;
        let call = async |hidden: &[f32], logits: &mut [f32]| self.vocab.project_async(hidden, logits).await;
        in_steps((&hidden, table.width()), (&out, table.rows()), call).await
    }

    pub async fn sample(&self, hidden: Vec<f32>, samplers: Vec<RawSampler>) -> Result<Vec<u32>> {
        let tokens = self.vocab.sample_batch_async(&hidden, &mut copies(&samplers)).await?;
        samplers.iter().zip(&tokens).for_each(|(sampler, &token)| sampler.advance(&[token]));
        Ok(tokens)
    }

    /// An id, a logit and a log-probability for each, best first, of one state.
    pub async fn candidates(&self, hidden: Vec<f32>, sampler: RawSampler, count: usize) -> Result<Vec<f64>> {
        let found = self.vocab.candidates_async(&hidden, &copies(&[sampler])[0], count).await?;
        Ok(found.iter().flatten().flat_map(numbers).collect())
    }

    /// The same, with no log-probabilities.
    pub async fn best(&self, hidden: Vec<f32>, sampler: RawSampler, count: usize) -> Result<Vec<f64>> {
        let found = self.vocab.best_async(&hidden, &copies(&[sampler])[0], count).await?;
        Ok(found.iter().flatten().flat_map(|&(id, logit)| [id.into(), logit.into(), f64::NAN]).collect())
    }

    /// The same, of the drawn token and then the likeliest.
    #[wasm_bindgen(js_name = sampleWithLogProbs)]
    pub async fn sample_with_log_probs(
        &self,
        hidden: Vec<f32>,
        sampler: RawSampler,
        count: usize,
        error: f32,
    ) -> Result<Vec<f64>> {
        let mut copy = sampler.0.borrow().clone();
        let drawn = self.vocab.sample_with_log_probs_async(&hidden, &mut copy, count, error).await?;
        sampler.advance(&[drawn.token.id]);
        Ok([&drawn.token].into_iter().chain(&drawn.best).flat_map(numbers).collect())
    }

    #[wasm_bindgen(js_name = submitEmbed)]
    pub fn submit_embed(&self, ids: RawSlice, count: usize, rows: RawSlice) -> Result<()> {
        self.submit(|workspace, encoder| interop::record_embed(&self.vocab, workspace, encoder, ids.0, count, rows.0))
    }

    #[wasm_bindgen(js_name = submitEmbedIds)]
    pub fn submit_embed_ids(&self, ids: &[u32], rows: RawSlice) -> Result<()> {
        self.submit(|workspace, encoder| interop::record_embed_ids(&self.vocab, workspace, encoder, ids, rows.0))
    }

    #[wasm_bindgen(js_name = submitProject)]
    pub fn submit_project(&self, hidden: RawSlice, batch: usize, logits: RawSlice) -> Result<()> {
        self.submit(|workspace, encoder| {
            interop::record_project(&self.vocab, workspace, encoder, hidden.0, batch, logits.0)
        })
    }

    #[wasm_bindgen(js_name = submitSample)]
    pub fn submit_sample(
        &self,
        hidden: RawSlice,
        samplers: Vec<RawSampler>,
        tokens: RawSlice,
        position: usize,
    ) -> Result<()> {
        self.submit(|workspace, encoder| {
            interop::record_sample(
                &self.vocab,
                workspace,
                encoder,
                hidden.0,
                &mut copies(&samplers),
                tokens.0,
                position,
            )
        })?;
        samplers.iter().for_each(|sampler| sampler.advance(&[]));
        Ok(())
    }
}
