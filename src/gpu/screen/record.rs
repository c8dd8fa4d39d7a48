//! Screening a batch of states. `shaders/screen/screening.wgsl` lists the dispatches.

use super::sketch::{GpuLearnt, GpuSketch};
use crate::error::{Result, ensure};
use crate::gpu::memory::Decoder;
use crate::gpu::ops::answers::Answers;
use crate::gpu::ops::board::{self, BOARD_WORDS, SCREENED_WORDS};
use crate::gpu::ops::defaults;
use crate::gpu::ops::kernel::SEGMENT_ROWS;
use crate::gpu::ops::kernel::widening;
use crate::gpu::ops::project::{GpuHead, Projection, Share, Taken};
use crate::gpu::ops::selection::{Asked, Selecting, Tally};
use crate::gpu::ops::stage::{self, Hidden, Staging};
use crate::gpu::runtime::{Binding, Gpu, Place, Profile, Program, Recording, Scratch, THREADS, parameters};
use crate::sample::plan::MOST_SCREENED;
use crate::sample::{Allowed, Goal, Request, Want};
use crate::table::Head;
use kernels::GROUP;
use kernels::sketch::{BAND, DIRECTIONS, ROUNDS, Shape};

/// The words of a probe before its levels.
const PROBE_HEADER: usize = 20;
/// The most rows that one seed is the best guess among.
const SEED_ROWS: usize = 256;
/// The fewest seeds for each token that is kept. Two good tokens seldom fall to one seed then.
const SEEDS_EACH: usize = 4;
/// The states of a batch that share each unpacking of codes.
pub(crate) const TOGETHER: usize = 4;

parameters! {
    struct Screening {
        piece_start: u32,
        piece_rows: u32,
        rows: u32,
        states: u32,
        learnt: u32,
        has_mask: u32,
        scale: f32,
        soft_cap: f32,
        stage: u32,
        groups: u32,
        all_groups: u32,
    }
}

mod on_gpu {
    super::parameters! {
        struct Goal {
            kept: u32,
            reach: f32,
            has_noise: u32,
            slack: f32,
        }
    }
}
pub(crate) use on_gpu::Goal as GpuGoal;

impl From<Goal> for GpuGoal {
    fn from(Goal { kept, reach, has_noise, slack }: Goal) -> Self {
        let (kept, reach) = (kept.unwrap_or(0) as u32, reach.unwrap_or(-1.0));
        GpuGoal { kept, reach, has_noise: has_noise.into(), slack: slack.unwrap_or(0.0) }
    }
}

/// Numbered as in `shaders/screen/rescore.wgsl`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Seed,
    Rest,
    Redo,
}

/// Gives a program the sizes of a sketch.
pub(super) fn sketching(program: Program, shape: Shape) -> Program {
    program
        .constant("BITS", shape.bits)
        .constant("WIDTH", shape.width)
        .constant("GROUPS", shape.groups())
        .constant("LINES", shape.lines())
        .constant("HAS_BIAS", shape.has_bias.into())
        .constant("ROUNDS", ROUNDS)
        .constant("THREADS", THREADS)
}

/// With a decoder, it also stages the state.
pub(crate) fn probe_program(profile: Profile, shape: Shape, decoder: Option<Decoder>) -> Program {
    let program = sketching(Program::new("screen/probe"), shape);
    let Some(decoder) = decoder else { return program.choose("stage", "screen/stage_nothing") };
    stage::staging(program, decoder, defaults::rescoring(profile, decoder)).choose("stage", "screen/stage_state")
}

/// A workgroup takes one state, or [`TOGETHER`].
pub(crate) fn scan_program(profile: Profile, shape: Shape, states: usize) -> Program {
    let products = if defaults::scans_bytes(profile) { "screen/products_bytes" } else { "screen/products_floats" };
    let program = sketching(Program::new("screen/scan"), shape).constant("STATES", states).staying_in_bounds(true);
    program.choose("products", products).choose("widen", widening(defaults::widens_by_halves(profile)))
}

pub(crate) fn rescore_program(profile: Profile, decoder: Decoder) -> Program {
    defaults::rescoring(profile, decoder).sizing(decoder.reading(Program::new("screen/rescore")), decoder)
}

fn probe_words(width: usize) -> usize {
    PROBE_HEADER + width.div_ceil(GROUP) * (GROUP / 4 + GROUP)
}

/// The most words of one binding that a state takes.
fn words_of_a_state(rows: usize, width: usize) -> usize {
    (2 * rows).max(probe_words(width)).max(report_words(width) + rows)
}

/// The most states that the bindings have room to screen at once.
pub(crate) fn states_at_once(profile: Profile, rows: usize, width: usize) -> usize {
    profile.window_values() / words_of_a_state(rows, width)
}

/// Fails unless everything but the sketch itself fits one binding each.
pub(crate) fn check_fits(gpu: &Gpu, head: &Head) -> Result<()> {
    let (rows, width) = (head.table().rows(), head.table().width());
    let values = words_of_a_state(rows, width).max(DIRECTIONS * width.next_multiple_of(GROUP));
    ensure!(
        values <= gpu.profile().window_values(),
        Unsupported,
        "screening {rows} x {width} needs bindings of over {} bytes, and those of {} have {}",
        4 * values,
        gpu.info.name,
        gpu.max_binding
    );
    Ok(())
}

/// The board of some screened states, which a recorded call sends to the host.
pub(crate) struct Report {
    /// A full scan's rows are among the rescored ones of a state that was in doubt.
    pub tallies: Vec<Tally>,
    pub hidden: Vec<f32>,
}

/// For each state.
pub(crate) fn report_words(width: usize) -> usize {
    SCREENED_WORDS + width
}

impl Report {
    pub fn read(bytes: &[u8], width: usize) -> Report {
        let states = bytes.len() / (4 * report_words(width));
        let tally = |board: &[u8]| Tally::new(bytemuck::pod_read_unaligned(&board[..8]));
        let tallies = bytes.chunks(4 * BOARD_WORDS).take(states).map(tally).collect();
        Report { tallies, hidden: bytemuck::pod_collect_to_vec(&bytes[4 * states * SCREENED_WORDS..]) }
    }
}

/// Some states on their way through the shaders.
pub(crate) struct Screened<'a> {
    pub sketch: &'a GpuSketch,
    pub learnt: &'a GpuLearnt,
    /// Where the GPU has the rows too.
    pub head: Option<&'a GpuHead>,
    pub hidden: Hidden,
    pub states: usize,
    /// They start at the sketch's first row.
    pub allowed: &'a Allowed,
}

impl Screened<'_> {
    fn screening(&self) -> Screening {
        Screening {
            rows: self.allowed.ids.len() as u32,
            states: self.states as u32,
            learnt: self.learnt.count as u32,
            scale: self.sketch.scale,
            soft_cap: self.sketch.soft_cap.unwrap_or(0.0),
            ..Default::default()
        }
    }

    pub fn report_words(&self) -> usize {
        self.states * report_words(self.sketch.shape.width)
    }

    /// Makes the probes, and gives them. The board then has a report of the states alone.
    pub fn record_probe(&self, recording: &mut Recording) -> Binding {
        let shape = self.sketch.shape;
        let probe = recording.scratch(Scratch::Probe, 4 * self.states * probe_words(shape.width));
        let decoder = self.head.map(|head| head.table.decoder);
        let profile = recording.profile;
        let staging = decoder.map(|decoder| Staging::for_kernel(decoder, defaults::rescoring(profile, decoder)));
        let mut bindings =
            self.hidden.bindings(recording, 0..self.states, shape.width, staging.unwrap_or_default()).to_vec();
        bindings.extend(decoder.map(|decoder| (3, stage::staged(recording, decoder, self.states))));
        bindings.push((7, recording.parameters(self.screening())));
        bindings.push((8, self.sketch.rotation.whole()));
        bindings.push((9, self.learnt.all_directions.whole()));
        bindings.push((10, probe.clone()));
        bindings.push(board::binding(recording, self.report_words()));
        recording.dispatch(probe_program(profile, shape, decoder), bindings, [self.states, 1]);
        probe
    }

    /// Fills `readback` with the [`Report`] of the latest states.
    pub fn record_report(&self, recording: &mut Recording, readback: &wgpu::Buffer) {
        let (_, board) = board::binding(recording, self.report_words());
        recording.copy_out(&board.start, readback);
    }

    /// Writes a guess and a bound for each state and row.
    pub fn record_bounds(&self, recording: &mut Recording, bounds: &Place) {
        let probe = self.record_probe(recording);
        let (rows, together) = (self.allowed.ids.len(), if self.states == 1 { 1 } else { TOGETHER });
        // Where there is no mask or no learnt line, the shader reads nothing, but something must be bound.
        let mask = self.allowed.mask.as_deref().map_or_else(|| probe.clone(), |mask| recording.input(mask));
        for (index, piece) in self.sketch.pieces.iter().enumerate() {
            let bands = piece.bands.start..piece.bands.end.min(rows.div_ceil(BAND));
            if bands.is_empty() {
                break;
            }
            let screening = Screening {
                piece_start: (bands.start * BAND) as u32,
                has_mask: self.allowed.mask.is_some().into(),
                ..self.screening()
            };
            let bindings = [
                (0, piece.lines.whole()),
                (1, self.learnt.lines.get(index).unwrap_or(&piece.lines).whole()),
                (2, probe.clone()),
                (3, mask.clone()),
                (6, bounds.binding((8 * self.states * rows) as u64)),
                (7, recording.parameters(screening)),
            ];
            let program = scan_program(recording.profile, self.sketch.shape, together);
            recording.dispatch(program, bindings, [self.states.div_ceil(together), bands.len()]);
        }
    }

    /// All the way from the states to the answers, for requests whose goals suit the shaders. Of a state that is in doubt,
    /// a whole result only says so, and a bare id comes from the full scan.
    pub fn record_answers(
        &self,
        recording: &mut Recording,
        head: &GpuHead,
        requests: &[Request<'_>],
        answers: &Answers,
    ) {
        let ids = self.allowed.ids.clone();
        let shares = Taken::rows(0..ids.len()).shares(&head.table);
        let segments = shares.iter().map(|share| share.positions.len().div_ceil(SEGMENT_ROWS)).sum();
        let bounds = recording.scratch(Scratch::Bounds, 8 * self.states * ids.len());
        let selecting = Asked { ids, requests, segments, board_words: self.report_words(), answers }.record(recording);
        self.record_bounds(recording, &bounds.start);
        let goals = Vec::from_iter(requests.iter().map(|request| GpuGoal::from(Goal::of(request).unwrap_or_default())));
        let rescoring = Rescoring {
            head,
            shares,
            bounds,
            screening: self.screening(),
            goals: recording.parameter_array(&goals, MOST_SCREENED),
            most_kept: goals.iter().map(|goal| goal.kept as usize).max().unwrap_or(0),
            selecting: &selecting,
        };
        rescoring.record(recording, Pass::Seed);
        rescoring.record(recording, Pass::Rest);
        if matches!(answers, Answers::Ids { .. }) {
            if requests.iter().zip(&goals).any(|(request, goal)| request.want == Want::Draw && goal.slack > 0.0) {
                selecting.record_pick(recording);
            }
            rescoring.record(recording, Pass::Redo);
        }
        selecting.record_pick(recording);
    }
}

struct Rescoring<'a> {
    head: &'a GpuHead,
    shares: Vec<Share>,
    bounds: Binding,
    screening: Screening,
    goals: Binding,
    most_kept: usize,
    selecting: &'a Selecting,
}

impl Rescoring<'_> {
    fn workgroups(&self, share: &Share, pass: Pass) -> usize {
        let rows = share.positions.len();
        if pass != Pass::Seed {
            return rows.div_ceil(SEGMENT_ROWS);
        }
        let seeds = (SEEDS_EACH * self.most_kept * rows).div_ceil(self.screening.rows as usize);
        rows.div_ceil(SEED_ROWS).max(seeds.min(rows))
    }

    fn record(&self, recording: &mut Recording, pass: Pass) {
        let (decoder, states) = (self.head.table.decoder, self.screening.states);
        let staged = stage::staged(recording, decoder, states as usize);
        let all_groups: usize = self.shares.iter().map(|share| self.workgroups(share, pass)).sum();
        let mut first_segment = 0;
        for share in &self.shares {
            let groups = self.workgroups(share, pass);
            let projection = Projection { tokens: states, first_segment: first_segment as u32, ..Default::default() };
            let screening = Screening {
                piece_start: share.positions.start as u32,
                piece_rows: share.positions.len() as u32,
                stage: pass as u32,
                groups: groups as u32,
                all_groups: all_groups as u32,
                ..self.screening
            };
            let mut bindings = self.head.bindings(recording, share.piece, &staged, projection);
            bindings.extend([(6, self.bounds.clone()), (7, recording.parameters(screening)), (8, self.goals.clone())]);
            bindings.extend(self.selecting.ranking_bindings());
            recording.dispatch(rescore_program(self.head.profile, decoder), bindings, [groups, states as usize]);
            first_segment += groups;
        }
    }
}
