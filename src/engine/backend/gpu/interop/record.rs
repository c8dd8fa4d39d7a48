//! Recording calls into the app's encoder.

use super::screened::ScreenedCall;
use super::slice::check_apart;
use super::{RowCacheStats, Slice, Workspace};
use crate::engine::backend::gpu::{HeadOnGpu, Link};
use crate::engine::loading::Loaded;
use crate::engine::parts::{HeadPart, Parts};
use crate::engine::{Vocabulary, screen};
use crate::error::{Result, ensure, error};
use crate::gpu::memory::RowCache;
use crate::gpu::ops::gather::{self, Destination, Gather};
use crate::gpu::ops::project::{GpuHead, Taken};
use crate::gpu::ops::selection::Answers;
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{BINDING_ALIGNMENT, MAX_WORKGROUPS, Recording, THREADS};
use crate::lookup::{Bags, Lookup};
use crate::placement::Part;
use crate::sample::plan::{Plan, Slab};
use crate::sample::{Request, Sampler, Want};

/// The vocabulary as it will stay.
fn settled(vocab: &Vocabulary) -> &Loaded {
    #[cfg(not(target_family = "wasm"))]
    super::super::automatic::settle_for_recording(&vocab.loading);
    vocab.loading.current()
}

/// The GPU that calls are recorded on, if it still works.
pub(super) fn link(vocab: &Vocabulary) -> Result<&Link> {
    let link = settled(vocab).parts.links.each.first();
    let link = link.ok_or_else(|| error!(Device, "the vocabulary is on the CPU, so it cannot record GPU calls"))?;
    link.fault().map_or(Ok(link), |fault| Err(fault.clone()))
}

/// Fails unless the GPU that records holds all of an end.
fn check_whole(end: &str, parts: &[Part], remedy: &str) -> Result<()> {
    let Some(Part { rows, device, .. }) = parts.iter().find(|part| part.gpu != Some(0)) else { return Ok(()) };
    Err(error!(Device, "rows {rows:?} of the {end} are on {device}, so this GPU cannot read them; {remedy}"))
}

fn embedding(vocab: &Vocabulary) -> Result<&Gather> {
    vocab.model().embedding()?;
    let remedy = "give record_embed_ids the ids on the host, or choose Options::embedding_placement";
    check_whole("embedding", &vocab.placement().embedding, remedy)?;
    let on_gpu = vocab.parts().embedding[0].backend.gpu();
    on_gpu.map(|on_gpu| &on_gpu.rows).ok_or_else(|| error!(Device, "the embedding is not on the GPU"))
}

pub(super) fn head(vocab: &Vocabulary) -> Result<(&HeadOnGpu, &GpuHead)> {
    vocab.model().head()?;
    const REMEDY: &str = "use the calls on host memory, or choose Options::head_placement";
    check_whole("head", &vocab.placement().head, REMEDY)?;
    let on_gpu = vocab.parts().head[0].backend.gpu().and_then(|on_gpu| Some((on_gpu, on_gpu.rows.as_ref()?)));
    on_gpu.ok_or_else(|| error!(Device, "only the head's sketch is on this GPU; {REMEDY}"))
}

/// Records a gather of `count` `u32` ids into rows, of the type and layout that their slice says. An id past the
/// table's rows gives a row of zeros, and sets [`Workspace::ID_OUT_OF_RANGE`]. In a browser, ids and rows in one buffer must not touch the same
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
    let gpu = workspace.serving(vocab)?;
    let embedding = embedding(vocab)?;
    let ids = ids.holding("ids", count, 1)?;
    let (rows, rows_end) = rows.rows(count, vocab.model().width())?;
    let first_row = rows.place.skip_bytes((rows.grid.offset as u64 * rows.grid.value_bytes() as u64) & !3);
    // One dispatch binds both for writing, and a browser refuses such bindings if they overlap.
    let margin = if cfg!(target_family = "wasm") { BINDING_ALIGNMENT } else { 1 };
    check_apart(["ids", "rows"], [ids.clone(), (first_row, rows_end)], margin)?;
    let mut recording = Recording::new("gather", gpu.profile());
    embedding.record_from(&mut recording, &ids.0, Bags::plain(&[]), &rows);
    workspace.inner.encode(gpu, recording, encoder)
}

/// Records a gather of ids that the host knows, wherever the embedding is.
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
    record_lookup(vocab, workspace, encoder, &Lookup::new(ids), rows)
}

/// The same for any [`Lookup`], such as a hashed one.
///
/// # Errors
/// If the lookup does not suit the table, or the slice does not fit its buffer. Nothing is recorded then.
pub fn record_lookup(
    vocab: &Vocabulary,
    workspace: &mut Workspace,
    encoder: &mut wgpu::CommandEncoder,
    lookup: &Lookup,
    rows: Slice,
) -> Result<()> {
    let gpu = workspace.serving(vocab)?;
    vocab.check_lookup(lookup)?;
    let (bags, cache) = (lookup.bags(), vocab.parts().links.row_cache.as_ref().filter(|_| RowCache::IS_BUILT));
    let (rows, _) = rows.rows(bags.tokens(), vocab.model().width())?;
    let held = cache.is_none().then(|| embedding(vocab)).transpose()?;
    let is_direct = vocab.deduplicate != Some(true) && held.map_or(bags.ways == 1, |held| held.is_direct(bags));
    if !is_direct {
        gather::check_stages(gpu.profile(), bags, rows.grid.width)?;
    }
    let (scale, mut pins) = (vocab.model().embedding()?.scale(), Vec::new());
    let mut fetch = |recording: &mut Recording, bags: Bags<'_>, to: &Destination| match (cache, held) {
        (Some(cache), _) => pins.push(gather::record_fetched(recording, cache.fetch(gpu, bags.ids), scale, to)),
        (None, held) => held.into_iter().for_each(|held| held.record(recording, bags, to)),
    };
    let mut recording = Recording::new("gather", gpu.profile());
    // The row cache sends rows as it goes.
    gpu.checked_now(|| match is_direct {
        true => fetch(&mut recording, bags, &rows),
        false => gather::through_distinct_rows(&mut recording, bags, &rows, fetch),
    })?;
    workspace.inner.encode(gpu, recording, encoder)?;
    encoder.on_submitted_work_done(move || drop(pins));
    Ok(())
}

/// How the row cache has done, or `None` if the vocabulary needs none.
pub fn row_cache_stats(vocab: &Vocabulary) -> Option<RowCacheStats> {
    settled(vocab).parts.links.row_cache.as_ref().map(RowCache::stats)
}

/// Records a projection of `batch` hidden states into `f32` logits, as `[token][row]`.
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
    let gpu = workspace.serving(vocab)?;
    let ((_, head), rows) = (head(vocab)?, vocab.model().rows());
    let (hidden, hidden_end) = hidden.hidden(batch, head.width())?;
    let logits = logits.holding("logits", batch, rows)?;
    check_apart(["hidden", "logits"], [(hidden.place.clone(), hidden_end), logits.clone()], 1)?;
    let mut recording = head.recording("project");
    head.record_logits(&mut recording, &hidden, batch, &Taken::rows(0..rows), &logits.0);
    workspace.inner.encode(gpu, recording, encoder)
}

/// Records a draw for each of `samplers`, from its hidden state, and moves them on a step.
///
/// `tokens` is an array of `u32` ids as `[position][sampler]`, and the draws go to row `position`. So that row can
/// feed [`record_embed`] in the same encoder, and a decode loop needs no readback. The rows before it count for the
/// penalties, after the tokens that each sampler has [observed](Sampler::observe); a draw is not observed by itself.
///
/// With [screening](crate::Options::screen), it also records a copy of each state to a small buffer of bookend's, which a
/// later call learns from once it has run. Nothing waits for that.
///
/// Where a logit is NaN or plus infinity, or no token can be had, the id is `u32::MAX` and [`Workspace::NO_TOKEN`] is set.
///
/// # Errors
/// If the head is not all on this GPU, a slice does not fit its buffer, a sampler names an id past the head, or its
/// penalties would count more of `tokens` than a binding holds. Nothing is recorded then, and no sampler moves on.
pub fn record_sample(
    vocab: &Vocabulary,
    workspace: &mut Workspace,
    encoder: &mut wgpu::CommandEncoder,
    hidden: Slice,
    samplers: &mut [Sampler],
    tokens: Slice,
    position: usize,
) -> Result<()> {
    let gpu = workspace.serving(vocab)?;
    let (on_gpu, head) = head(vocab)?;
    let (parts, batch) = (vocab.parts(), samplers.len());
    let part = &parts.head[0];
    let (hidden, hidden_end) = hidden.hidden(batch, head.width())?;
    let drawn = tokens.holding("tokens", position.saturating_add(1), batch)?;
    check_apart(["hidden", "tokens"], [(hidden.place.clone(), hidden_end), drawn.clone()], 1)?;
    let requests = samplers.iter().map(|sampler| sampler.request_of(Want::Draw, &part.end, position));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let states_at_once = check_requests(head, part.token_ids(), &requests)?;
    let answers = Answers::Ids { ids: drawn.0, first: position * batch, step_stride: batch };

    on_gpu.collect_reports(parts, part);
    let screened = part.screen.as_ref().zip(on_gpu.sketch.as_ref()).map(|(screen, on_gpu)| ScreenedCall {
        gpu,
        parts,
        screen,
        on_gpu,
        head,
        hidden: &hidden,
        requests: &requests,
        answers: &answers,
    });
    let offered = screened.as_ref().map(|call| call.on_gpu.offer(gpu, call.screen, Some(states_at_once), false));
    let plan = screen::plan(&part.end, part.token_ids(), states_at_once, offered, &requests);
    let scans = Scans::new(part, &plan)?;

    let mut recording = head.recording(if scans.0.is_empty() { "screen" } else { "sample" });
    let parcel = screened.as_ref().map(|call| call.record(&mut recording, &plan)).transpose()?.flatten();
    scans.record(&mut recording, head, &hidden, &requests, &answers);
    workspace.inner.encode(gpu, recording, encoder)?;
    screened.zip(parcel).into_iter().for_each(|(call, parcel)| call.send(encoder, parcel));
    scans.count(parts);
    samplers.iter_mut().for_each(|sampler| sampler.advance(None));
    Ok(())
}

/// The full scans of a recorded call.
pub(super) struct Scans<'a>(&'a [Slab]);

impl<'a> Scans<'a> {
    pub fn new(part: &HeadPart, plan: &'a Plan) -> Result<Self> {
        let Plan::Scan { slabs, .. } = plan else { return Ok(Scans(&[])) };
        let (ids, have_rows) = (part.token_ids(), slabs.iter().all(|slab| slab.allowed.count > 0));
        ensure!(have_rows, Input, "the mask allows none of this slice's ids, {ids:?}");
        Ok(Scans(slabs))
    }

    pub fn record(
        &self,
        recording: &mut Recording,
        head: &GpuHead,
        hidden: &Hidden,
        requests: &[Request<'_>],
        answers: &Answers,
    ) {
        for Slab { states, allowed } in self.0 {
            let (hidden, answers) =
                (hidden.skip_values(states.start * head.width()), answers.skip_states(states.start));
            head.record_scan(recording, &hidden, allowed, &requests[states.clone()], &answers);
        }
    }

    /// They are in the encoder.
    pub fn count(&self, parts: &Parts) {
        self.0
            .iter()
            .for_each(|slab| parts.count(parts.scanned(&parts.head[0].end, slab.states.len(), slab.allowed.count)));
    }
}

/// Gives the states that one scan can take, if the GPU can answer these requests at all.
pub(super) fn check_requests(head: &GpuHead, ids: std::ops::Range<usize>, requests: &[Request<'_>]) -> Result<usize> {
    let unseen = requests.iter().map(|request| request.unseen).max().unwrap_or(0);
    let most_unseen =
        (head.profile.window_values() / requests.len().max(1)).saturating_sub(1).min(MAX_WORKGROUPS * THREADS);
    ensure!(
        unseen <= most_unseen,
        Unsupported,
        "the penalties would count {unseen} ids on the GPU, past the limit of {most_unseen}; observe some, or set a window"
    );
    ensure!(!ids.is_empty(), Input, "this slice of the head is all padding");
    let too_many =
        || error!(Unsupported, "the scores of {} rows are past what this device can select among", ids.len());
    head.states_at_once(ids.len(), requests).ok_or_else(too_many)
}
