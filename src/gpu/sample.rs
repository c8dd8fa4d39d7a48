//! The dispatches that answer sampling requests: a projection into scratch memory, and the selection there.

use std::ops::Range;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Binding, Dispatch, Place, whole};
use super::project::{GpuHead, Hidden, Listed};
use super::shader::{Shader, THREADS};
use super::workspace::{Scratch, Workspace};
use crate::device::DeviceKind;
use crate::sample::{Allowed, Entry, Found, Normaliser, Request, Want};

/// The scores that one tally covers.
const BLOCK: usize = 32;
const TALLY_BYTES: usize = 24;
/// As in `shaders/requests.wgsl`.
const REQUEST_WORDS: usize = 16;
/// The words of a result before its entries.
const RESULT_HEADER: usize = 4;
/// The most scores, or words of results, at once: 32 MiB.
const SLAB_VALUES: usize = 8 << 20;
/// lavapipe 22 ends a thread's loops without a word after 65,535 turns, which `pick.wgsl` could reach past this.
const SOFTWARE_ROWS: usize = 1 << 19;

/// Where the answers go.
#[derive(Clone, Copy)]
pub(crate) enum Answers<'a> {
    /// Whole results, for [`read_results`].
    Results(Place<'a>),
    /// The drawn ids, from value `first` on. The ids of earlier steps lie before them, `step_stride` apart.
    Ids { ids: Place<'a>, first: usize, step_stride: usize },
}

/// The words from one result to the next.
pub(super) fn result_stride(positions: usize, requests: &[Request<'_>]) -> usize {
    let entries = |request: &Request<'_>| if let Want::Top(count) = request.want { count.min(positions) } else { 1 };
    RESULT_HEADER + 2 * requests.iter().map(entries).fold(1, usize::max)
}

pub(super) fn read_results(bytes: &[u8], stride: usize) -> impl Iterator<Item = Found> {
    bytes.chunks_exact(stride * 4).map(|result| {
        let (header, entries) = result.split_at(RESULT_HEADER * 4);
        let [count, best, mass, _] = bytemuck::pod_read_unaligned::<[u32; RESULT_HEADER]>(header);
        let entries = entries.chunks_exact(8).take(count as usize).map(bytemuck::pod_read_unaligned::<[u32; 2]>);
        let entries = entries.map(|[id, score]| Entry { id, score: f32::from_bits(score) });
        let mut entries: Vec<_> = entries.filter(|entry| entry.score != f32::NEG_INFINITY).collect();
        entries.sort_unstable_by_key(|entry| entry.id);
        let (best, mass) = (f32::from_bits(best), f32::from_bits(mass).into());
        Found { entries, normaliser: if mass > 0.0 { Normaliser { best, mass } } else { Normaliser::default() } }
    })
}

impl GpuHead {
    /// How many of these requests one submission can answer over `rows` rows. `None` if not even one.
    pub fn states_at_once(&self, gpu: &Gpu, rows: usize, requests: &[Request<'_>]) -> Option<usize> {
        let input = |request: &Request<'_>| REQUEST_WORDS + rows.div_ceil(32) + 3 * request.adjustments.len();
        let largest =
            requests.iter().map(input).fold(result_stride(rows, requests).max(rows.max(TALLY_BYTES)), usize::max);
        let reach = if gpu.info.kind == DeviceKind::Software { SOFTWARE_ROWS } else { MAX_WORKGROUPS * THREADS };
        let most = (gpu.window_values().min(SLAB_VALUES.max(largest)) / largest).min(self.slab_tokens(gpu));
        let mut counts = (0..=most.checked_ilog2()?).rev().map(|power| 1 << power);
        counts.find(|&states| rows <= self.rows_in_time(gpu, states).min(reach))
    }

    /// `allowed` starts at the table's first row and is not empty. [`GpuHead::states_at_once`] bounds `requests`.
    pub fn sample_dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        hidden: Hidden<'_>,
        (allowed, requests): (&Allowed, &[Request<'_>]),
        answers: Answers<'_>,
    ) -> Vec<Dispatch> {
        let mut dispatches = Vec::new();
        let listed =
            allowed.mask.as_deref().map(|mask| list_rows(gpu, workspace, mask, allowed.count, &mut dispatches));
        let selection = Selection::new(gpu, workspace, (allowed, listed.as_ref()), requests, answers);
        let (rows, logits) = ((0..allowed.count, listed.as_ref()), Place::start(&selection.scores.buffer));
        dispatches.extend(self.dispatches(gpu, workspace, hidden, requests.len(), rows, logits));
        dispatches.extend(selection.adjust(gpu, None));
        dispatches.extend(selection.pick(gpu, workspace));
        dispatches
    }
}

/// The bindings of `shaders/requests.wgsl` for some requests, and the dispatches over them.
pub(super) struct Selection {
    pub scores: Binding,
    results: Binding,
    /// The parameters, the requests and the list.
    inputs: [(u32, Binding); 3],
    states: usize,
    blocks: usize,
    /// The most tokens of a state that have a bias or a count.
    adjusted: usize,
}

impl Selection {
    pub fn new(
        gpu: &Gpu,
        workspace: &mut Workspace,
        (allowed, listed): (&Allowed, Option<&Listed>),
        requests: &[Request<'_>],
        answers: Answers<'_>,
    ) -> Self {
        let (states, positions, blocks) = (requests.len(), allowed.count, allowed.count.div_ceil(BLOCK));
        let unseen = requests.iter().map(|request| request.unseen).max().unwrap_or(0);
        let (results, first_result, stride, step_stride) = match answers {
            Answers::Results(place) => {
                let stride = result_stride(positions, requests);
                let (results, first) = place.window(0, (states * stride) as u64);
                (results, first, stride, 0)
            }
            Answers::Ids { ids, first, step_stride } => {
                let before = unseen * step_stride;
                let (results, start) = ids.window((first - before) as u64, (before + states) as u64);
                (results, start + before as u32, 0, step_stride)
            }
        };
        let params =
            [step_stride, positions, blocks, allowed.ids.start, listed.is_some().into(), first_result as usize, stride];
        let params = workspace.slot(gpu, &params.map(|value| value as u32));
        let input = workspace.input(gpu, &encode(allowed.ids.clone(), requests));
        // With no list, the shaders read nothing there, but something must be bound.
        let list = listed.map_or(&input, |listed| &listed.list).clone();
        let adjusted =
            requests.iter().map(|request| request.adjustments_in(allowed.ids.clone()).len() + request.unseen);
        Selection {
            scores: workspace.scratch(gpu, Scratch::Scores, states * positions * 4),
            results,
            inputs: [(1, params), (2, input), (5, list)],
            states,
            blocks,
            adjusted: adjusted.max().unwrap_or(0),
        }
    }

    /// Applies the bias and the penalties, if there are any: to the scores, or as marks after some bounds.
    pub fn adjust(&self, gpu: &Gpu, bounds: Option<Binding>) -> Option<Dispatch> {
        let shader = Shader::Adjust { marks: bounds.is_some() };
        let outputs = [(3, bounds.unwrap_or_else(|| self.scores.clone())), (6, self.results.clone())];
        let workgroups = [self.adjusted.div_ceil(THREADS), self.states];
        (self.adjusted > 0).then(|| gpu.dispatch(shader, [&self.inputs[..], &outputs].concat(), workgroups))
    }

    /// From the scores to the answers.
    pub fn pick(&self, gpu: &Gpu, workspace: &mut Workspace) -> [Dispatch; 2] {
        let tallies = workspace.scratch(gpu, Scratch::Tallies, self.states * self.blocks * TALLY_BYTES);
        let both = [&self.inputs[..], &[(3, self.scores.clone()), (4, tallies)]].concat();
        let outputs = [(6, self.results.clone()), (7, whole(&workspace.status))];
        workspace.write(gpu);
        [
            gpu.dispatch(Shader::Summarise, &both, [self.blocks.div_ceil(THREADS), self.states]),
            gpu.dispatch(Shader::Pick, [&both[..], &outputs].concat(), [1, self.states]),
        ]
    }
}

/// Sends a mask, which is smaller than its list, and adds the dispatch that expands it.
fn list_rows(
    gpu: &Gpu,
    workspace: &mut Workspace,
    mask: &[u32],
    count: usize,
    dispatches: &mut Vec<Dispatch>,
) -> Listed {
    let counted =
        mask.iter().scan(0, |before, &word| Some([word, std::mem::replace(before, *before + word.count_ones())]));
    let listed = Listed { words: counted.collect(), list: workspace.scratch(gpu, Scratch::List, count * 4) };
    let bindings = [(2, workspace.input(gpu, listed.words.as_flattened())), (3, listed.list.clone())];
    dispatches.push(gpu.dispatch(Shader::ListRows, bindings, [mask.len().div_ceil(THREADS), 1]));
    listed
}

/// The words of binding 2 of `shaders/requests.wgsl`.
fn encode(ids: Range<usize>, requests: &[Request<'_>]) -> Vec<u32> {
    let mut words = vec![0; requests.len() * REQUEST_WORDS];
    for (state, request) in requests.iter().enumerate() {
        let Request { filters, noise, penalties, .. } = request;
        let saturated = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let (want, count) = match request.want {
            Want::Draw => (0, if filters.top_k == 0 { u32::MAX } else { saturated(filters.top_k) }),
            Want::Top(count) => (1, saturated(count)),
            Want::Score(id) => (2, id),
        };
        let mask_start = words.len();
        // For a state by itself, the list is its mask.
        if requests.len() > 1 {
            words.extend(Allowed::new(ids.clone(), std::slice::from_ref(request)).mask.unwrap_or_default());
        }
        let (adjustments_start, adjustments) = (words.len(), request.adjustments_in(ids.clone()));
        words.extend(adjustments.iter().flat_map(|each| [each.id, each.bias.to_bits(), each.count]));
        let fields = [
            want,
            count,
            if filters.is_greedy() { 0 } else { filters.temperature.to_bits() },
            filters.top_p.to_bits(),
            if filters.min_p > 0.0 { filters.reach().abs() } else { -1.0 }.to_bits(),
            noise.0[0],
            noise.0[1],
            mask_start as u32,
            (adjustments_start - mask_start) as u32,
            adjustments_start as u32,
            adjustments.len() as u32,
            request.unseen as u32,
            penalties.repetition.to_bits(),
            penalties.frequency.to_bits(),
            penalties.presence.to_bits(),
        ];
        words[state * REQUEST_WORDS..][..fields.len()].copy_from_slice(&fields);
    }
    words
}
