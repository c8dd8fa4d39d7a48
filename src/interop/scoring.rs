//! Recording candidates and log-probabilities.

use super::record::{Scans, check_requests, head};
use super::slice::{Slice, check_apart};
use super::workspace::Workspace;
use crate::engine::Vocabulary;
use crate::error::{Result, ensure};
use crate::gpu::ops::answers::Answers;
use crate::gpu::ops::answers::{CANDIDATE_WORDS, Candidates, LogProbs, Scores};
use crate::gpu::ops::selection::MOST_PICKED;
use crate::sample::{Sampler, Want};

/// What [`record_scores`] is to find for some hidden states, and where that goes.
///
/// ```
/// use bookend::interop::{self, Scoring, Slice, Workspace, wgpu};
///
/// /// The five likeliest tokens, and how likely the one was that `record_sample` has just drawn.
/// fn record_log_probs(
///     vocab: &bookend::Vocabulary,
///     workspace: &mut Workspace,
///     encoder: &mut wgpu::CommandEncoder,
///     [hidden, drawn, out]: [&wgpu::Buffer; 3],
/// ) -> bookend::Result<()> {
///     let scoring = Scoring::new(Slice::at(hidden, 0), 1)
///         .log_probs(Slice::at(drawn, 0), Slice::at(out, 0))
///         .candidates(5, Slice::at(out, 4));
///     interop::record_scores(vocab, workspace, encoder, &scoring)
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Scoring {
    hidden: Slice,
    batch: usize,
    sampler: Sampler,
    candidates: Option<(usize, Slice)>,
    log_probs: Option<[Slice; 2]>,
}

impl Scoring {
    /// For `batch` states, in the model's own distribution. It asks for nothing yet.
    pub fn new(hidden: Slice, batch: usize) -> Self {
        Scoring { hidden, batch, sampler: Sampler::default(), candidates: None, log_probs: None }
    }

    /// Scores by a sampler as it is now. A greedy one counts as one of temperature 1, and the penalties count only the
    /// tokens that it has [observed](Sampler::observe).
    pub fn sampler(self, sampler: &Sampler) -> Self {
        Scoring { sampler: sampler.clone(), ..self }
    }

    /// Asks for what [`Vocabulary::candidates`] gives, up to 1024 for each state. They go to `out` as `[state][count]`,
    /// each a `u32` id, an `f32` logit and an `f32` log-probability. After the last that the sampler could draw, ids are
    /// `u32::MAX` and the floats minus infinity.
    ///
    /// A sampler with any of top-k, top-p and min-p needs a top-k of at most 1024.
    pub fn candidates(self, count: usize, out: Slice) -> Self {
        Scoring { candidates: Some((count, out)), ..self }
    }

    /// Asks for the log-probability of one `u32` id of `tokens` for each state, as an `f32` in `out`. Top-k, top-p and
    /// min-p do not apply. It is minus infinity for a token that cannot be had, and for an id past the head, which also
    /// sets [`Workspace::ID_OUT_OF_RANGE`].
    pub fn log_probs(self, tokens: Slice, out: Slice) -> Self {
        Scoring { log_probs: Some([tokens, out]), ..self }
    }

    /// How many of the best tokens the scan must find.
    fn depth(&self) -> Result<usize> {
        let (Some((count, _)), filters) = (&self.candidates, self.sampler.filters()) else { return Ok(1) };
        ensure!(
            (1..=MOST_PICKED).contains(count),
            Unsupported,
            "{count} candidates were asked for; a recorded call gives 1 to {MOST_PICKED}"
        );
        ensure!(
            filters.top_k <= MOST_PICKED && (filters.top_k > 0 || !filters.are_relative()),
            Unsupported,
            "recorded candidates under top-k, top-p or min-p need a top-k of 1 to {MOST_PICKED}, and it is {}",
            filters.top_k
        );
        Ok(if filters.top_k > 0 { filters.top_k } else { *count })
    }
}

/// Records one full scan of the head that gives candidates, log-probabilities or both. No logits are left behind.
///
/// Where a logit is NaN or plus infinity, or no token can be had, a state has no candidates, its log-probability is
/// minus infinity, and [`Workspace::NO_TOKEN`] is set.
///
/// # Errors
/// If it asks for nothing or is past a limit, the head is not all on this GPU, slices overlap or do not fit their
/// buffers, or the sampler names an id past the head. Nothing is recorded then.
pub fn record_scores(
    vocab: &Vocabulary,
    workspace: &mut Workspace,
    encoder: &mut wgpu::CommandEncoder,
    scoring: &Scoring,
) -> Result<()> {
    let gpu = workspace.serving(vocab)?;
    let on_gpu = head(vocab)?;
    let (head, parts) = (&on_gpu.rows, vocab.parts());
    let (part, batch) = (&parts.head[0], scoring.batch);
    let (hidden, hidden_end) = scoring.hidden.hidden(batch, head.width())?;
    let request = scoring.sampler.request_of(Want::Top(scoring.depth()?), &part.end, 0)?;

    let mut arrays = vec![("hidden", (hidden.place.clone(), hidden_end))];
    let mut place_of = |name: &'static str, slice: &Slice, words: usize| {
        let extent = slice.holding(name, batch, words)?;
        arrays.iter().try_for_each(|(other, taken)| check_apart([other, name], [taken.clone(), extent.clone()], 1))?;
        arrays.push((name, extent.clone()));
        Result::Ok(extent.0)
    };
    let mut scores = Scores { rows: part.end.all_rows(), candidates: None, log_probs: None };
    if let Some((count, out)) = &scoring.candidates {
        let out = place_of("candidates", out, CANDIDATE_WORDS * count)?;
        scores.candidates = Some(Candidates { count: *count, out, is_filtered: request.filters.top_k > 0 });
    }
    if let Some([tokens, out]) = &scoring.log_probs {
        scores.log_probs =
            Some(LogProbs { tokens: place_of("tokens", tokens, 1)?, out: place_of("log_probs", out, 1)? });
    }
    ensure!(arrays.len() > 1, Input, "the scoring asks for neither candidates nor log-probabilities");

    let (ids, requests) = (part.end.token_ids(), vec![request; batch]);
    // One binding holds the candidates of all the states of a scan.
    let room = head.profile.window_values() / scores.candidates.as_ref().map_or(1, |each| CANDIDATE_WORDS * each.count);
    ensure!(room > 0, Unsupported, "one state's candidates are more than a binding of this device holds");
    let states_at_once = check_requests(head, ids, &requests)?.min(room);
    let (scans, mut recording) = (Scans::new(on_gpu, &part.end, &requests, states_at_once)?, head.recording("scores"));
    scans.record(&mut recording, head, &hidden, &requests, &Answers::Scores(scores));
    workspace.encode(gpu, recording, encoder)?;
    scans.count(parts);
    Ok(())
}
