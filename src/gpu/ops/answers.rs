//! Where a recording's tokens, candidates and log-probabilities go.

use crate::gpu::runtime::Place;

/// Where the answers go.
#[derive(Clone)]
pub(crate) enum Answers {
    /// Whole results, to the recording's output.
    Results,
    /// The drawn ids, from value `first` on. The ids of earlier steps lie before them, `step_stride` apart.
    Ids { ids: Place, first: usize, step_stride: usize },
    /// Candidates and log-probabilities, by way of whole results in scratch memory.
    Scores(Scores),
}

impl Answers {
    /// Those from some state on.
    pub fn skip_states(&self, states: usize) -> Answers {
        let mut answers = self.clone();
        match &mut answers {
            Answers::Results => {}
            Answers::Ids { first, .. } => *first += states,
            Answers::Scores(scores) => scores.skip_states(states),
        }
        answers
    }
}

/// An id, a logit and a log-probability.
pub(crate) const CANDIDATE_WORDS: usize = 3;

#[derive(Clone)]
pub(crate) struct Candidates {
    /// For each state.
    pub count: usize,
    pub out: Place,
    /// Whether the requests are for a top-k, and not for `count`.
    pub is_filtered: bool,
}

#[derive(Clone)]
pub(crate) struct LogProbs {
    pub tokens: Place,
    pub out: Place,
}

/// Where the answers to some requests for the best tokens go.
#[derive(Clone)]
pub(crate) struct Scores {
    /// Of the whole head.
    pub rows: usize,
    pub candidates: Option<Candidates>,
    pub log_probs: Option<LogProbs>,
}

impl Scores {
    /// Those from some state on.
    pub fn skip_states(&mut self, states: usize) {
        let skip = |place: &mut Place, each: usize| *place = place.skip_bytes(4 * (states * each) as u64);
        if let Some(Candidates { count, out, .. }) = &mut self.candidates {
            skip(out, CANDIDATE_WORDS * *count);
        }
        if let Some(LogProbs { tokens, out }) = &mut self.log_probs {
            skip(tokens, 1);
            skip(out, 1);
        }
    }
}
