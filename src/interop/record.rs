//! Recording calls into the app's encoder.

use super::slice::{Slice, check_apart};
use super::workspace::Workspace;
use crate::engine::Vocabulary;
use crate::engine::parts::Parts;
use crate::error::{Result, ensure, error};
use crate::gpu::memory::{RowCache, RowCacheStats};
use crate::gpu::ops::answers::Answers;
use crate::gpu::ops::gather::{self, Destination, Form};
use crate::gpu::ops::project::{GpuHead, Taken};
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{BINDING_ALIGNMENT, MAX_WORKGROUPS, Recording, THREADS};
use crate::gpu::serve::{EmbeddingOnGpu, HeadOnGpu};
use crate::lookup::{Bags, Lookup};
use crate::placement::Part;
use crate::sample::plan::{Slab, slabs};
use crate::sample::{Request, Sampler, Want};
use crate::screen::{Admission, RecordedDraws};
use crate::table::Head;

/// Fails unless the GPU that records holds all of an end.
fn check_whole(end: &str, parts: &[Part], remedy: &str) -> Result<()> {
    let Some(Part { rows, device, .. }) = parts.iter().find(|part| part.gpu != Some(0)) else { return Ok(()) };
    Err(error!(Device, "rows {rows:?} of the {end} are on {device}, so this GPU cannot read them; {remedy}"))
}

fn embedding(vocab: &Vocabulary) -> Result<&EmbeddingOnGpu> {
    vocab.model().embedding()?.check()?;
    let remedy = "give record_embed_ids the ids on the host, or choose Options::embedding_placement";
    check_whole("embedding", &vocab.placement().embedding, remedy)?;
    vocab.parts().embedding[0].gpu.as_ref().ok_or_else(|| error!(Device, "the embedding is not on the GPU"))
}

pub(super) fn head(vocab: &Vocabulary) -> Result<&HeadOnGpu> {
    vocab.model().head()?.check()?;
    const REMEDY: &str = "call interop::device_of before the load, or choose Options::head_placement";
    check_whole("head", &vocab.placement().head, REMEDY)?;
    let on_gpu = vocab.parts().head[0].gpu.as_ref();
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
    let (rows, rows_end) = rows.rows(count, vocab.model().embedding_width())?;
    let first_row = rows.place.skip_bytes((rows.grid.offset as u64 * rows.grid.value_bytes() as u64) & !3);
    // One dispatch binds both for writing, and a browser refuses such bindings if they overlap.
    let margin = if cfg!(target_family = "wasm") { BINDING_ALIGNMENT } else { 1 };
    check_apart(["ids", "rows"], [ids.clone(), (first_row, rows_end)], margin)?;
    embedding.require(Form::of(rows.grid, rows.place.offset, false))?;
    let mut recording = Recording::new("gather", gpu.profile());
    embedding.rows.record_from(&mut recording, &ids.0, Bags::plain(&[]), &rows);
    workspace.encode(gpu, recording, encoder)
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
    let (bags, cache) = (lookup.bags(), vocab.parts().links.row_cache.as_ref());
    let (rows, _) = rows.rows(bags.tokens(), vocab.model().embedding_width())?;
    let held = cache.is_none().then(|| embedding(vocab)).transpose()?;
    let is_direct = vocab.deduplicate != Some(true) && held.map_or(bags.ways == 1, |held| held.is_direct(bags));
    if !is_direct {
        gather::check_stages(gpu.profile(), bags, rows.grid.width)?;
    }
    let form = Form::of(rows.grid, rows.place.offset, !is_direct);
    let on_gpu =
        vocab.parts().embedding.iter().zip(&vocab.placement().embedding).filter(|(_, part)| part.gpu == Some(0));
    on_gpu.flat_map(|(part, _)| &part.gpu).try_for_each(|held| held.require(form))?;
    if cache.is_some() {
        vocab.parts().links.require_cached(vocab.model().embedding()?, form)?;
    }
    let (scale, mut pins) = (vocab.model().embedding()?.scale(), Vec::new());
    let mut fetch = |recording: &mut Recording, bags: Bags<'_>, to: &Destination| match (cache, held) {
        (Some(cache), _) => pins.push(gather::record_fetched(recording, cache.fetch(gpu, bags.ids), scale, to)),
        (None, held) => held.into_iter().for_each(|held| held.rows.record(recording, bags, to)),
    };
    let mut recording = Recording::new("gather", gpu.profile());
    // The row cache sends rows as it goes.
    gpu.checked_now(|| match is_direct {
        true => fetch(&mut recording, bags, &rows),
        false => gather::through_distinct_rows(&mut recording, bags, &rows, fetch),
    })?;
    workspace.encode(gpu, recording, encoder)?;
    encoder.on_submitted_work_done(move || drop(pins));
    Ok(())
}

/// How the row cache has done, or `None` if the vocabulary needs none.
pub fn row_cache_stats(vocab: &Vocabulary) -> Option<RowCacheStats> {
    vocab.loading.settled().parts.links.row_cache.as_ref().map(RowCache::stats)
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
    let on_gpu = head(vocab)?;
    let (head, rows) = (&on_gpu.for_logits, vocab.model().rows());
    let (hidden, hidden_end) = hidden.hidden(batch, head.width())?;
    let logits = logits.holding("logits", batch, rows)?;
    check_apart(["hidden", "logits"], [(hidden.place.clone(), hidden_end), logits.clone()], 1)?;
    on_gpu.require_logits(batch)?;
    let mut recording = head.recording("project");
    head.record_logits(&mut recording, &hidden, batch, &Taken::rows(0..rows), &logits.0);
    workspace.encode(gpu, recording, encoder)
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
    let on_gpu = head(vocab)?;
    let (head, parts, batch) = (&on_gpu.rows, vocab.parts(), samplers.len());
    let part = &parts.head[0];
    let (hidden, hidden_end) = hidden.hidden(batch, head.width())?;
    let drawn = tokens.holding("tokens", position.saturating_add(1), batch)?;
    check_apart(["hidden", "tokens"], [(hidden.place.clone(), hidden_end), drawn.clone()], 1)?;
    let requests = samplers.iter().map(|sampler| sampler.request_of(Want::Draw, &part.end, position));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let states_at_once = check_requests(head, part.end.token_ids(), &requests)?;
    let answers = Answers::Ids { ids: drawn.0, first: position * batch, step_stride: batch };

    let screen = part.screen.as_ref();
    screen.iter().for_each(|screen| parts.count(screen.collect_reports()));
    let admission = screen.map_or(Admission::Refused, |screen| screen.admit(&requests, Some(states_at_once)));
    let is_screened = matches!(admission, Admission::Screen(_));
    let scans = Scans::new(on_gpu, &part.end, if is_screened { &[] } else { &requests }, states_at_once)?;

    let mut recording = head.recording(if is_screened { "screen" } else { "sample" });
    let draws = RecordedDraws { head, hidden: &hidden, requests: &requests, answers: &answers };
    let report = screen.map(|screen| screen.record(&parts.cpu, &mut recording, draws, &admission)).transpose()?;
    scans.record(&mut recording, head, &hidden, &requests, &answers);
    workspace.encode(gpu, recording, encoder)?;
    report.flatten().into_iter().for_each(|report| report.map_on_submit(encoder));
    scans.count(parts);
    samplers.iter_mut().for_each(|sampler| sampler.advance(None));
    Ok(())
}

/// The full scans of a recorded call.
pub(super) struct Scans(Vec<Slab>);

impl Scans {
    /// Their kernels are proven.
    pub fn new(on_gpu: &HeadOnGpu, head: &Head, requests: &[Request<'_>], states_at_once: usize) -> Result<Self> {
        let ids = head.token_ids();
        let slabs = Vec::from_iter(slabs(ids.clone(), requests, states_at_once));
        let have_rows = slabs.iter().all(|slab| slab.allowed.count > 0);
        ensure!(have_rows, Input, "the mask allows none of this slice's ids, {ids:?}");
        slabs.iter().try_for_each(|slab| on_gpu.require_scan(slab.states.len(), &slab.allowed))?;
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
        for Slab { states, allowed } in &self.0 {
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
