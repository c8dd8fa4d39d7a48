//! The full scan: a projection that ranks its rows as it goes, and the pick.

use super::answers::Answers;
use super::board::BOARD_WORDS;
use super::kernel::Kernel;
use super::kernel::SEGMENT_ROWS;
use super::project::{self, GpuHead, Projection, RowList, Taken};
use super::selection::{Asked, ENTRY_WORDS, Selecting, result_stride, segment_entries};
use super::stage::{Hidden, Stage};
use crate::device::DeviceKind;
use crate::gpu::memory::Decoder;
use crate::gpu::runtime::{Binding, MAX_WORKGROUPS, Program, Recording, Scratch, THREADS, parameters};
use crate::sample::{Allowed, Request};

/// The most logits at once, unless one state has more: 32 MiB. Segments, which are mostly left unwritten, may take twice
/// that.
const SLAB_VALUES: usize = 8 << 20;
/// lavapipe 22 ends a thread's loops without a word after 65,535 turns, which `pick.wgsl` could reach past this.
const SOFTWARE_ROWS: usize = 1 << 19;

parameters! {
    struct Listing {
        words: u32,
    }
}

parameters! {
    struct Summarising {
        rows: u32,
        is_listed: u32,
    }
}

/// `kernel` is from [`Kernel::ranking`].
pub(crate) fn stream_program(decoder: Decoder, kernel: Kernel, is_listed: bool) -> Program {
    project::taking("sample/stream", decoder, kernel, is_listed)
}

pub(crate) fn summarise_program() -> Program {
    Program::new("sample/summarise").constant("THREADS", THREADS)
}

pub(crate) fn list_program() -> Program {
    Program::new("sample/list_rows").constant("THREADS", THREADS)
}

impl GpuHead {
    /// How many of these requests one submission can answer over `rows` rows. `None` if not even one.
    pub fn states_at_once(&self, rows: usize, requests: &[Request<'_>]) -> Option<usize> {
        let segments = rows / SEGMENT_ROWS + self.table.pieces.len();
        let most_of = |words: fn(&Request<'_>) -> usize| requests.iter().map(words).max().unwrap_or(0);
        let words_of_a_state = [
            rows,
            ENTRY_WORDS * segments * (1 + segment_entries(requests, rows)),
            BOARD_WORDS + rows * most_of(|request| usize::from(request.unseen > 0)),
            rows.div_ceil(32) + 3 * most_of(|request| request.adjustments.len()),
            result_stride(requests, segments),
        ];
        let largest = words_of_a_state.into_iter().fold(1, usize::max);
        let by_memory = (SLAB_VALUES / rows.max(1)).min(2 * SLAB_VALUES / largest).max(1);
        let most = by_memory.min(self.profile.window_values() / largest).min(self.slab_tokens());
        let most_rows =
            if self.profile.kind == DeviceKind::Software { SOFTWARE_ROWS } else { MAX_WORKGROUPS * SEGMENT_ROWS };
        let mut counts = (0..=most.checked_ilog2()?).rev().map(|power| 1 << power);
        counts.find(|&states| rows <= self.rows_in_time(states).min(most_rows))
    }

    /// `allowed` starts at the table's first row and is not empty. [`GpuHead::states_at_once`] bounds `requests`.
    pub fn record_scan(
        &self,
        recording: &mut Recording,
        hidden: &Hidden,
        allowed: &Allowed,
        requests: &[Request<'_>],
        answers: &Answers,
    ) {
        let (states, decoder) = (requests.len(), self.table.decoder);
        let kernel = self.kernels.at(states);
        let list = allowed.mask.as_deref().map(|mask| record_list(recording, mask, allowed.count));
        let taken = Taken { positions: 0..allowed.count, list: list.as_ref() };
        let segments = match kernel.ranking() {
            Some(_) => taken.shares(&self.table).iter().map(|share| share.positions.len().div_ceil(SEGMENT_ROWS)).sum(),
            None => allowed.count.div_ceil(SEGMENT_ROWS),
        };
        let asked = Asked { ids: allowed.ids.clone(), requests, segments, board_words: states * BOARD_WORDS, answers };
        let selecting = asked.record(recording);
        let staged = Stage { hidden, states: 0..states, decoder, kernel, clears_board: true }.record(recording);
        let scores = if let Answers::Scores(scores) = answers { Some(scores) } else { None };
        scores.inspect(|scores| scores.record_aim(recording, &selecting));
        let scan = Scan { head: self, staged, states, taken, selecting: &selecting };
        match kernel.ranking() {
            Some(kernel) => scan.rank_while_streaming(recording, kernel),
            None => scan.rank_afterwards(recording),
        }
        selecting.record_pick(recording);
        scores.inspect(|scores| scores.record_reports(recording, &selecting));
    }
}

/// From staged states to ranked segments.
struct Scan<'a> {
    head: &'a GpuHead,
    staged: Binding,
    states: usize,
    taken: Taken<'a>,
    selecting: &'a Selecting,
}

impl Scan<'_> {
    fn rank_while_streaming(self, recording: &mut Recording, kernel: Kernel) {
        let program = stream_program(self.head.table.decoder, kernel, self.taken.list.is_some());
        let mut first_segment = 0;
        for share in self.taken.shares(&self.head.table) {
            let projection = Projection {
                first_row: (share.positions.start - share.origin) as u32,
                rows: share.positions.len() as u32,
                tokens: self.states as u32,
                first_segment: first_segment as u32,
                ..Default::default()
            };
            let mut bindings = self.head.bindings(recording, share.piece, &self.staged, projection);
            bindings.extend(self.taken.binding());
            bindings.extend(self.selecting.ranking_bindings());
            let segments = share.positions.len().div_ceil(SEGMENT_ROWS);
            recording.dispatch(program.clone(), bindings, [self.states.div_ceil(kernel.tile().tokens), segments]);
            first_segment += segments;
        }
    }

    /// A tile of a large batch fills workgroup memory by itself, and its logits are little beside its arithmetic.
    fn rank_afterwards(self, recording: &mut Recording) {
        let rows = self.taken.positions.len();
        let logits = recording.scratch(Scratch::Values, 4 * self.states * rows);
        self.head.record_slab(recording, &self.staged, 0..self.states, &self.taken, &logits.start);
        let summarising = Summarising { rows: rows as u32, is_listed: self.taken.list.is_some().into() };
        // With no list, the shader reads nothing there, but something must be bound.
        let list = self.taken.binding().unwrap_or((6, logits.clone()));
        let mut bindings = vec![(1, recording.parameters(summarising)), (3, logits), list];
        bindings.extend(self.selecting.ranking_bindings());
        recording.dispatch(summarise_program(), bindings, [rows.div_ceil(SEGMENT_ROWS), self.states]);
    }
}

/// Sends a mask, which is smaller than its list, and expands it.
fn record_list(recording: &mut Recording, mask: &[u32], len: usize) -> RowList {
    let (mut words, mut before) = (Vec::with_capacity(mask.len()), 0);
    for &word in mask {
        words.push([word, before]);
        before += word.count_ones();
    }
    let binding = recording.scratch(Scratch::RowList, 4 * len);
    let listing = recording.parameters(Listing { words: mask.len() as u32 });
    let bindings = [(1, listing), (2, recording.input(&words)), (3, binding.clone())];
    recording.dispatch(list_program(), bindings, [mask.len().div_ceil(THREADS), 1]);
    RowList { words, len, binding }
}
