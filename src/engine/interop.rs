//! For apps that use wgpu themselves: their device, their encoder and their buffers.
//!
//! Nothing here submits or reads back, apart from [`engine_on`] and loading, which test the device and place tables.
//!
//! Loading compiles the kernels for one token. The first call in a larger class of batch (2, 4, 8, 16, 32, more)
//! compiles one more. A recorded call has no fallback: on a lost device, or with no memory for its scratch buffers, it
//! returns an error and records nothing. In a browser, those errors go to the device's own handler instead.
//!
//! ```
//! use bookend::interop::{self, Slice, Workspace, wgpu};
//!
//! fn record_step(
//!     vocab: &bookend::Vocabulary,
//!     workspace: &mut Workspace,
//!     encoder: &mut wgpu::CommandEncoder,
//!     activations: &wgpu::Buffer,
//!     logits: &wgpu::Buffer,
//! ) -> bookend::Result<()> {
//!     // The last step has been submitted, so its slots are free again.
//!     workspace.reset();
//!     interop::record_project(vocab, workspace, encoder, Slice::at(activations, 4096), 1, Slice::at(logits, 0))
//! }
//! ```

use std::sync::Arc;

pub use wgpu;

use super::link::Link;
use super::{Engine, Options, Survey, Vocabulary};
use crate::device::Device;
use crate::error::{Result, ensure, error};
pub use crate::gpu::RowCacheStats;
use crate::gpu::{self, Dispatch, Gpu, GpuEmbedding, GpuHead, Place};
use crate::placement::Part;

/// Opens a device as [`wgpu::Adapter::request_device`] does, and so that it can read tables in host memory. On Vulkan
/// that takes an extension that wgpu does not ask for; without it, [`engine_on`] copies the tables.
///
/// # Errors
/// As for wgpu's own function.
pub async fn request_device(
    adapter: &wgpu::Adapter,
    descriptor: &wgpu::DeviceDescriptor<'_>,
) -> Result<(wgpu::Device, wgpu::Queue), wgpu::RequestDeviceError> {
    gpu::request_device(adapter, descriptor).await
}

/// Makes an engine on the app's device, whatever device `options` names. The device needs WebGPU's default limits,
/// and is faster with `Features::SUBGROUP`. Its callbacks are left alone.
///
/// # Errors
/// If the device's limits are too low, or it fails.
pub async fn engine_on(device: &wgpu::Device, queue: &wgpu::Queue, options: Options) -> Result<Engine> {
    let gpu = Gpu::adopt(device.clone(), queue.clone(), options.max_binding).await?;
    let mut engine = Engine::on_cpu(options.device(Device::Gpu))?;
    engine.gpus.push(Arc::new(gpu));
    engine.reasons.push("this is the app's own device".into());
    if !engine.options.spill_to.is_empty() {
        engine.open(&Survey::take(true).await, None).await?;
    }
    Ok(engine)
}

/// The device and queue that an engine records on, which are those of its first GPU, or `None` on the CPU.
pub fn device_of(engine: &Engine) -> Option<(wgpu::Device, wgpu::Queue)> {
    engine.gpus.first().map(|gpu| (gpu.device.clone(), gpu.queue.clone()))
}

/// Where an array starts in one of the app's buffers. The buffer needs `BufferUsages::STORAGE`.
#[derive(Clone, Debug)]
pub struct Slice {
    buffer: wgpu::Buffer,
    offset: u64,
}

impl Slice {
    /// `offset` is in bytes, and a multiple of 4.
    pub fn at(buffer: &wgpu::Buffer, offset: u64) -> Self {
        Slice { buffer: buffer.clone(), offset }
    }

    /// The place of `tokens` x `each` values, if the buffer can hold them there, and the offset of their end.
    fn holding(&self, name: &str, tokens: usize, each: usize) -> Result<(Place<'_>, u64)> {
        let Slice { buffer, offset } = self;
        ensure!(
            buffer.usage().contains(wgpu::BufferUsages::STORAGE),
            Input,
            "the buffer of `{name}` lacks STORAGE usage"
        );
        ensure!(offset.is_multiple_of(4), Input, "the offset of `{name}`, {offset}, is no multiple of 4");
        let (end, size) = ((tokens as u128 * each as u128).saturating_mul(4) + u128::from(*offset), buffer.size());
        ensure!(end <= size.into(), Input, "`{name}` would end at byte {end} of a buffer of {size}");
        Ok((Place { buffer, offset: *offset }, end as u64))
    }
}

/// The places of a call's input and output, each given with its name and its values for a token.
/// They may share a buffer, but no aligned run of `margin` bytes.
fn places<'a>(tokens: usize, margin: u64, arrays: [(&'a Slice, &str, usize); 2]) -> Result<[Place<'a>; 2]> {
    let [input, output] = arrays.map(|(slice, name, each)| slice.holding(name, tokens, each));
    let ((input, input_end), (output, output_end)) = (input?, output?);
    let before = |end: u64, start: u64| end.next_multiple_of(margin) <= start;
    let apart = input.buffer != output.buffer || before(input_end, output.offset) || before(output_end, input.offset);
    ensure!(apart, Input, "`{}` and `{}` overlap", arrays[0].1, arrays[1].1);
    Ok([input, output])
}

/// The parameters, scratch memory and status word of recorded calls. Each call takes slots of its own, so any number
/// can share an encoder or a submission.
pub struct Workspace {
    inner: gpu::Workspace,
    device: wgpu::Device,
}

impl Workspace {
    /// The bit of the status word that a gather sets for an id past the table's rows.
    pub const ID_OUT_OF_RANGE: u32 = 1;

    /// Makes a workspace for the device of a vocabulary. It serves every vocabulary on that device.
    ///
    /// # Errors
    /// If the vocabulary is not on a GPU.
    pub fn new(vocab: &Vocabulary) -> Result<Self> {
        let gpu = &link(vocab)?.gpu;
        Ok(Workspace { inner: gpu.checked_now(|| gpu::Workspace::new(gpu))?, device: gpu.device.clone() })
    }

    /// Frees the slots for new calls. Everything recorded with them must have been submitted, but need not be done.
    /// Without this, the workspace grows by a few hundred bytes a call.
    pub fn reset(&mut self) {
        self.inner.reset();
    }

    /// A buffer of one `u32`, in which calls set flags. The app may copy it, bind it or clear it; bookend never
    /// clears it.
    pub fn status(&self) -> &wgpu::Buffer {
        &self.inner.status
    }

    fn serving<'a>(&self, vocab: &'a Vocabulary) -> Result<&'a Gpu> {
        let gpu = &link(vocab)?.gpu;
        ensure!(gpu.device == self.device, Input, "the workspace was made for another device");
        Ok(gpu)
    }

    fn record(
        &mut self,
        gpu: &Gpu,
        encoder: &mut wgpu::CommandEncoder,
        dispatches: impl FnOnce(&mut gpu::Workspace) -> Vec<Dispatch>,
    ) -> Result<()> {
        self.inner.prepare(gpu, dispatches).map(|dispatches| gpu::encode(encoder, &dispatches, None))
    }
}

impl std::fmt::Debug for Workspace {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workspace").finish_non_exhaustive()
    }
}

/// The GPU that calls are recorded on, if it still works.
fn link(vocab: &Vocabulary) -> Result<&Link> {
    let link = vocab.parts.links.first();
    let link = link.ok_or_else(|| error!(Device, "the vocabulary is on the CPU, so it cannot record GPU calls"))?;
    link.fault().map_or(Ok(link), |fault| Err(fault.clone()))
}

/// Fails unless the GPU that records holds all of an end.
fn check_whole(end: &str, parts: &[Part], remedy: &str) -> Result<()> {
    let Some(Part { rows, device, .. }) = parts.iter().find(|part| part.gpu != Some(0)) else { return Ok(()) };
    Err(error!(Device, "rows {rows:?} of the {end} are on {device}, so this GPU cannot read them; {remedy}"))
}

fn embedding(vocab: &Vocabulary) -> Result<&GpuEmbedding> {
    vocab.model.embedding()?;
    let remedy = "give record_embed_ids the ids on the host, or choose Options::embedding_placement";
    check_whole("embedding", &vocab.placement.embedding, remedy)?;
    let on_gpu = vocab.parts.embedding[0].on_gpu.as_ref();
    on_gpu.map(|(_, end)| &**end).ok_or_else(|| error!(Device, "the embedding is not on the GPU"))
}

fn head(vocab: &Vocabulary) -> Result<&GpuHead> {
    vocab.model.head()?;
    check_whole("head", &vocab.placement.head, "use the calls on host memory, or choose Options::head_placement")?;
    let on_gpu = vocab.parts.head[0].on_gpu.as_ref();
    on_gpu.map(|(_, end)| end).ok_or_else(|| error!(Device, "the head is not on the GPU"))
}

/// Records a gather of `count` `u32` ids into `f32` rows, as `[id][width]`. An id past the table's rows gives a row of
/// zeros, and sets [`Workspace::ID_OUT_OF_RANGE`]. In a browser, ids and rows in one buffer must not touch the same
/// aligned 256 bytes.
///
/// # Errors
/// If the embedding is not all on this GPU, or a slice does not fit its buffer. Nothing is recorded then.
pub fn record_embed(
    vocab: &Vocabulary,
    workspace: &mut Workspace,
    encoder: &mut wgpu::CommandEncoder,
    ids: Slice,
    count: usize,
    rows: Slice,
) -> Result<()> {
    let (gpu, embedding, width) = (workspace.serving(vocab)?, embedding(vocab)?, vocab.model.width());
    // One dispatch binds both for writing, and a browser refuses such bindings if they overlap.
    let margin = if cfg!(target_family = "wasm") { gpu::BINDING_ALIGNMENT } else { 1 };
    let [ids, rows] = places(count, margin, [(&ids, "ids", 1), (&rows, "rows", width)])?;
    workspace.record(gpu, encoder, |workspace| embedding.dispatches(gpu, workspace, ids, count, rows))
}

/// Records a gather of ids that the host knows into `f32` rows, as `[id][width]`, wherever the embedding is.
///
/// Rows that the GPU lacks travel with the next submission, and the hot ones stay in its row cache.
/// [`Vocabulary::prefetch`] sends them earlier.
///
/// # Errors
/// If an id is out of range, or the slice does not fit its buffer. Nothing is recorded then.
pub fn record_embed_ids(
    vocab: &Vocabulary,
    workspace: &mut Workspace,
    encoder: &mut wgpu::CommandEncoder,
    ids: &[u32],
    rows: Slice,
) -> Result<()> {
    let gpu = workspace.serving(vocab)?;
    vocab.check_ids(ids)?;
    let (rows, _) = rows.holding("rows", ids.len(), vocab.model.width())?;
    let Some(cache) = &vocab.parts.row_cache else {
        let embedding = embedding(vocab)?;
        return workspace.record(gpu, encoder, |workspace| embedding.of_host_ids(gpu, workspace, ids, rows));
    };
    let (dispatches, pins) = workspace.inner.prepare(gpu, |workspace| cache.dispatches(gpu, workspace, ids, rows))?;
    gpu::encode(encoder, &dispatches, None);
    encoder.on_submitted_work_done(move || drop(pins));
    Ok(())
}

/// How the row cache has done, or `None` if the vocabulary needs none.
pub fn row_cache_stats(vocab: &Vocabulary) -> Option<RowCacheStats> {
    vocab.parts.row_cache.as_ref().map(gpu::RowCache::stats)
}

/// Records a projection of `batch` `f32` hidden states into `f32` logits, as `[token][row]`.
///
/// The app decides what goes into one submission, and drivers reset a device after about two seconds. So submit a
/// very large batch in parts.
///
/// # Errors
/// If the head is not all on this GPU, or a slice does not fit its buffer. Nothing is recorded then.
pub fn record_project(
    vocab: &Vocabulary,
    workspace: &mut Workspace,
    encoder: &mut wgpu::CommandEncoder,
    hidden: Slice,
    batch: usize,
    logits: Slice,
) -> Result<()> {
    let (gpu, head, rows) = (workspace.serving(vocab)?, head(vocab)?, vocab.model.rows());
    let [hidden, logits] = places(batch, 1, [(&hidden, "hidden", vocab.model.width()), (&logits, "logits", rows)])?;
    workspace.record(gpu, encoder, |workspace| head.dispatches(gpu, workspace, hidden, batch, 0..rows, logits))
}
