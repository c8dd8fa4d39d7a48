//! Candidates and log-probabilities that stay on the GPU: the dispatches around a scan that turn its results into those.

use super::answers::{CANDIDATE_WORDS, Candidates, LogProbs, Scores};
use super::selection::{MOST_PICKED, Selecting};
use crate::gpu::runtime::{Binding, Place, Program, Recording, THREADS, parameters};

parameters! {
    struct Scoring {
        states: u32,
        rows: u32,
        first_value: u32,
        result_stride: u32,
        count: u32,
        is_filtered: u32,
    }
}

pub(crate) fn programs() -> [Program; 3] {
    ["sample/aim", "sample/report_log_prob", "sample/report_candidates"]
        .map(|entry| Program::new(entry).constant("THREADS", THREADS).constant("MOST_PICKED", MOST_PICKED))
}

impl Scores {
    /// The parameters of a dispatch on `words` of an array of the app's for each state, and that array.
    fn bind(&self, recording: &mut Recording, scan: &Selecting, array: &Place, words: usize) -> [Binding; 2] {
        let window = array.window(0, (scan.states() * words) as u64);
        let scoring = Scoring {
            states: scan.states() as u32,
            rows: self.rows as u32,
            first_value: window.first,
            result_stride: scan.result_stride as u32,
            count: self.candidates.as_ref().map_or(0, |candidates| candidates.count as u32),
            is_filtered: self.candidates.as_ref().is_some_and(|candidates| candidates.is_filtered).into(),
        };
        [recording.parameters(scoring), window.binding]
    }

    /// After the board is cleared, and before the ranking.
    pub(super) fn record_aim(&self, recording: &mut Recording, scan: &Selecting) {
        let ([aim, ..], Some(log_probs)) = (programs(), &self.log_probs) else { return };
        let [parameters, tokens] = self.bind(recording, scan, &log_probs.tokens, 1);
        let bindings = [(1, parameters), (2, tokens), scan.board.clone(), recording.status()];
        recording.dispatch(aim, bindings, [scan.states().div_ceil(THREADS), 1]);
    }

    /// After the pick.
    pub(super) fn record_reports(&self, recording: &mut Recording, scan: &Selecting) {
        let [_, log_prob_program, candidates_program] = programs();
        let reporting = |recording: &mut Recording, out: &Place, words: usize| {
            let [parameters, out] = self.bind(recording, scan, out, words);
            vec![(1, parameters), (3, scan.results.clone()), (4, out), scan.requests.clone(), recording.status()]
        };
        if let Some(LogProbs { out, .. }) = &self.log_probs {
            let mut bindings = reporting(recording, out, 1);
            bindings.push(scan.board.clone());
            recording.dispatch(log_prob_program, bindings, [scan.states().div_ceil(THREADS), 1]);
        }
        if let Some(Candidates { count, out, .. }) = &self.candidates {
            let bindings = reporting(recording, out, CANDIDATE_WORDS * count);
            recording.dispatch(candidates_program, bindings, [scan.states(), 1]);
        }
    }
}
