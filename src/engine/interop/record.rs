//! Recording calls into the app's encoder.

use super::slice::check_apart;
use super::{RowCacheStats, Slice, Workspace};
use crate::engine::Vocabulary;
use crate::engine::link::Link;
use crate::error::{Result, ensure, error};
use crate::gpu::{self, Answers, Destination, GpuEmbedding, GpuHead, Hidden};
use crate::lookup::{Bags, Lookup};
use crate::placement::Part;
use crate::sample::{Allowed, Sampler, Want};

/// The most ids on the GPU that a step's penalties count. The work grows as their square.
const MOST_UNSEEN: usize = 16_384;

/// The GPU that calls are recorded on, if it still works.
pub(super) fn link(vocab: &Vocabulary) -> Result<&Link> {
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
    const REMEDY: &str = "use the calls on host memory, or choose Options::head_placement";
    check_whole("head", &vocab.placement.head, REMEDY)?;
    let on_gpu = vocab.parts.head[0].on_gpu.as_ref();
    on_gpu.map(|(_, end)| end).ok_or_else(|| error!(Device, "only the head's sketch is on this GPU; {REMEDY}"))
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
    let (gpu, embedding, width) = (workspace.serving(vocab)?, embedding(vocab)?, vocab.model.width());
    // One dispatch binds both for writing, and a browser refuses such bindings if they overlap.
    let margin = if cfg!(target_family = "wasm") { gpu::BINDING_ALIGNMENT } else { 1 };
    let (ids, (rows, end)) = (ids.holding("ids", count, 1)?, rows.rows(count, width)?);
    let skipped = (rows.grid.offset as u64 * rows.grid.value_bytes() as u64) & !3;
    check_apart(
        ["ids", "rows"],
        [ids, (gpu::Place { offset: rows.place.offset + skipped, ..rows.place }, end)],
        margin,
    )?;
    workspace.record(gpu, encoder, |workspace| embedding.dispatches(gpu, workspace, ids.0, rows))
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
    let (gpu, bags, cache) = (workspace.serving(vocab)?, lookup.bags(), vocab.parts.row_cache.as_ref());
    vocab.check_lookup(lookup)?;
    let ((rows, _), mut pins) = (rows.rows(bags.tokens(), vocab.model.width())?, Vec::new());
    let held = cache.is_none().then(|| embedding(vocab)).transpose()?;
    let is_direct = vocab.deduplicate != Some(true) && held.map_or(bags.ways == 1, |held| held.can_gather(bags));
    if !is_direct {
        gpu.check_stages(bags, rows.grid.width)?;
    }
    let mut fetch = |workspace: &mut _, bags: Bags<'_>, to: Destination<'_>| match cache {
        Some(cache) => {
            let (dispatches, pinned) = cache.dispatches(gpu, workspace, bags.ids, to);
            pins.push(pinned);
            dispatches
        }
        None => held.map_or_else(Vec::new, |held| held.of_host_ids(gpu, workspace, bags, to)),
    };
    let dispatches = workspace.inner.prepare(gpu, |workspace| match is_direct {
        true => fetch(workspace, bags, rows),
        false => gpu::through_distinct_rows(gpu, workspace, (bags, rows), |workspace, ids, to| {
            fetch(workspace, Bags::plain(ids), to)
        }),
    })?;
    gpu::encode(encoder, &dispatches, None);
    encoder.on_submitted_work_done(move || drop(pins));
    Ok(())
}

/// How the row cache has done, or `None` if the vocabulary needs none.
pub fn row_cache_stats(vocab: &Vocabulary) -> Option<RowCacheStats> {
    vocab.parts.row_cache.as_ref().map(gpu::RowCache::stats)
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
    let (gpu, head, rows) = (workspace.serving(vocab)?, head(vocab)?, vocab.model.rows());
    let ((hidden, end), logits) = (hidden.hidden(batch, vocab.model.width())?, logits.holding("logits", batch, rows)?);
    check_apart(["hidden", "logits"], [(hidden.place, end), logits], 1)?;
    workspace
        .record(gpu, encoder, |workspace| head.dispatches(gpu, workspace, hidden, batch, (0..rows, None), logits.0))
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
/// penalties would count more than 16,384 rows of `tokens`. Nothing is recorded then, and no sampler moves on.
pub fn record_sample(
    vocab: &Vocabulary,
    workspace: &mut Workspace,
    encoder: &mut wgpu::CommandEncoder,
    hidden: Slice,
    samplers: &mut [Sampler],
    tokens: Slice,
    position: usize,
) -> Result<()> {
    let (gpu, head, end) = (workspace.serving(vocab)?, head(vocab)?, vocab.model.head()?);
    let (batch, width, ids) = (samplers.len(), end.table().width(), vocab.parts.head[0].token_ids());
    let (hidden, hidden_end) = hidden.hidden(batch, width)?;
    let (drawn, drawn_end) = tokens.holding("tokens", position.saturating_add(1), batch)?;
    check_apart(["hidden", "tokens"], [(hidden.place, hidden_end), (drawn, drawn_end)], 1)?;
    let requests = samplers.iter().map(|sampler| sampler.request(Want::Draw, [end.all_rows(), end.tokens()], position));
    let requests = requests.collect::<Result<Vec<_>>>()?;
    let unseen = requests.iter().map(|request| request.unseen).max().unwrap_or(0);
    let most_unseen = MOST_UNSEEN.min((gpu.window_values() / batch.max(1)).saturating_sub(1));
    ensure!(
        unseen <= most_unseen,
        Unsupported,
        "the penalties would count {unseen} ids on the GPU, past the limit of {most_unseen}; observe some, or set a window"
    );
    ensure!(!ids.is_empty(), Input, "this slice of the head is all padding");
    let slab = head.states_at_once(gpu, ids.len(), &requests);
    let slab = slab.ok_or_else(|| {
        error!(Unsupported, "the scores of {} rows are past what this device can select among", ids.len())
    })?;
    let slabs: Vec<_> = requests.chunks(slab).map(|requests| (Allowed::new(ids.clone(), requests), requests)).collect();
    ensure!(
        slabs.iter().all(|(allowed, _)| allowed.count > 0),
        Input,
        "the mask allows none of this slice's ids, {ids:?}"
    );
    let (parts, answers) =
        (&*vocab.parts, |first| Answers::Ids { ids: drawn, first: position * batch + first, step_stride: batch });
    parts.collect_reports();
    let (screened, full_scan) = workspace.inner.prepare(gpu, |workspace| {
        let screened = parts.head[0].sketch_on_gpu().and_then(|(screen, sketch)| {
            screen.recording((parts, sketch, head), workspace, (hidden, &requests), answers)
        });
        let scan = |(first, (allowed, requests)): (usize, &(Allowed, _))| {
            let hidden = Hidden { skipped: (first * width) as u64, ..hidden };
            head.sample_dispatches(gpu, workspace, hidden, (allowed, *requests), answers(first))
        };
        let needs_scan = screened.as_ref().is_none_or(|screened| screened.rests);
        (screened, needs_scan.then(|| (0..).step_by(slab).zip(&slabs).flat_map(scan).collect::<Vec<_>>()))
    })?;
    if let Some(screened) = screened {
        screened.encode(encoder);
    }
    if let Some(dispatches) = full_scan {
        gpu::encode(encoder, &dispatches, None);
        parts.count(parts.scanned(end, batch, slabs.iter().map(|(allowed, _)| allowed.count).sum()));
    }
    samplers.iter_mut().for_each(|sampler| sampler.advance(None));
    Ok(())
}
