//! Screening one state. `shaders/screen/screening.wgsl` lists the dispatches.

use super::board::{self, STATE};
use super::defaults;
use super::kernel::widening;
use super::project::{GpuHead, Projection, Share, Taken};
use super::selection::{Answers, Asked, BLOCK_ROWS, Selecting};
use super::stage::{self, Hidden, Staging};
use crate::error::{Result, ensure};
use crate::gpu::memory::{Decoder, GpuLearnt, GpuSketch};
use crate::gpu::runtime::{Binding, Gpu, Place, Profile, Program, Recording, Scratch, THREADS, parameters};
use crate::sample::{Allowed, Goal, Request};
use crate::screen::{BLOCK, DIRECTIONS, ROUNDS, Shape};
use crate::simd::GROUP;
use crate::table::Head;

/// The words of a probe before its levels.
const PROBE_HEADER: usize = 20;
/// The most rows that one seed is the best guess among.
const SEED_ROWS: usize = 256;
/// The fewest seeds for each token that is kept. Two good tokens seldom fall to one seed then.
const SEEDS_EACH: usize = 4;

parameters! {
    struct Screening {
        piece_start: u32,
        piece_rows: u32,
        rows: u32,
        learnt: u32,
        has_mask: u32,
        scale: f32,
        soft_cap: f32,
        kept: u32,
        reach: f32,
        has_noise: u32,
        stage: u32,
        groups: u32,
        all_groups: u32,
    }
}

/// Numbered as in `shaders/screen/rescore.wgsl`.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Seed,
    Sift,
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

pub(crate) fn scan_program(profile: Profile, shape: Shape) -> Program {
    let products = if defaults::scans_bytes(profile) { "screen/products_bytes" } else { "screen/products_floats" };
    let program = sketching(Program::new("screen/scan"), shape).staying_in_bounds(true);
    program.choose("products", products).choose("widen", widening(defaults::widens_by_halves(profile)))
}

pub(crate) fn rescore_program(profile: Profile, decoder: Decoder) -> Program {
    defaults::rescoring(profile, decoder).sizing(decoder.reading(Program::new("screen/rescore")), decoder)
}

/// Fails unless everything but the sketch itself fits one binding each.
pub(crate) fn check_fits(gpu: &Gpu, head: &Head) -> Result<()> {
    let (rows, width) = (head.table().rows(), head.table().width());
    let values = (2 * rows).max(DIRECTIONS * width.next_multiple_of(GROUP)).max(report_words(width) + rows);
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

/// The board of a screened state, which a recorded call sends to the host.
pub(crate) struct Report {
    /// A full scan's rows are among them, if a row passed its bound.
    pub rescored: usize,
    pub violated: bool,
    pub state: Vec<f32>,
}

pub(crate) fn report_words(width: usize) -> usize {
    STATE + width
}

impl Report {
    pub fn read(bytes: &[u8]) -> Report {
        let [rescored, violated] = bytemuck::pod_read_unaligned::<[u32; 2]>(&bytes[..8]);
        let state = bytemuck::pod_collect_to_vec(&bytes[4 * STATE..]);
        Report { rescored: rescored as usize, violated: violated != 0, state }
    }
}

/// One state on its way through the shaders.
pub(crate) struct Screened<'a> {
    pub sketch: &'a GpuSketch,
    pub learnt: &'a GpuLearnt,
    /// Where the GPU has the rows too.
    pub head: Option<&'a GpuHead>,
    pub hidden: Hidden,
    /// They start at the sketch's first row.
    pub allowed: &'a Allowed,
}

impl Screened<'_> {
    fn screening(&self) -> Screening {
        Screening {
            rows: self.allowed.ids.len() as u32,
            learnt: self.learnt.count as u32,
            scale: self.sketch.scale,
            soft_cap: self.sketch.soft_cap.unwrap_or(0.0),
            ..Default::default()
        }
    }

    /// Makes the probe, and gives it. The board then has a report of the state alone.
    pub fn record_probe(&self, recording: &mut Recording) -> Binding {
        let shape = self.sketch.shape;
        let probe = recording.scratch(Scratch::Probe, 4 * (PROBE_HEADER + shape.groups() * (GROUP / 4 + GROUP)));
        let decoder = self.head.map(|head| head.table.decoder);
        let profile = recording.profile;
        let staging = decoder.map(|decoder| Staging::for_kernel(decoder, defaults::rescoring(profile, decoder)));
        let mut bindings = self.hidden.bindings(recording, 0..1, shape.width, staging.unwrap_or_default()).to_vec();
        bindings.extend(decoder.map(|decoder| (3, stage::staged(recording, decoder, 1))));
        bindings.push((8, self.sketch.rotation.whole()));
        bindings.push((9, self.learnt.all_directions.whole()));
        bindings.push((10, probe.clone()));
        bindings.push(board::binding(recording, report_words(shape.width)));
        recording.dispatch(probe_program(profile, shape, decoder), bindings, [1, 1]);
        probe
    }

    /// Fills `parcel` with the [`Report`] of the latest state.
    pub fn record_report(&self, recording: &mut Recording, parcel: &wgpu::Buffer) {
        let (_, board) = board::binding(recording, report_words(self.sketch.shape.width));
        recording.copy_out(&board.start, parcel);
    }

    /// Writes a guess and a bound for each row.
    pub fn record_bounds(&self, recording: &mut Recording, bounds: &Place) {
        let probe = self.record_probe(recording);
        let rows = self.allowed.ids.len();
        // Where there is no mask or no learnt line, the shader reads nothing, but something must be bound.
        let mask = self.allowed.mask.as_deref().map_or_else(|| probe.clone(), |mask| recording.input(mask));
        for (index, piece) in self.sketch.pieces.iter().enumerate() {
            let blocks = piece.blocks.start..piece.blocks.end.min(rows.div_ceil(BLOCK));
            if blocks.is_empty() {
                break;
            }
            let screening = Screening {
                piece_start: (blocks.start * BLOCK) as u32,
                has_mask: self.allowed.mask.is_some().into(),
                ..self.screening()
            };
            let bindings = [
                (0, piece.lines.whole()),
                (1, self.learnt.lines.get(index).unwrap_or(&piece.lines).whole()),
                (2, probe.clone()),
                (3, mask.clone()),
                (6, bounds.binding(8 * rows as u64)),
                (7, recording.parameters(screening)),
            ];
            recording.dispatch(scan_program(recording.profile, self.sketch.shape), bindings, [blocks.len(), 1]);
        }
    }

    /// All the way from the state to the answer. If a row passes its bound, a whole result only says so, and a bare id
    /// comes from the full scan.
    pub fn record_answer(
        &self,
        recording: &mut Recording,
        head: &GpuHead,
        request: &Request<'_>,
        goal: Goal,
        answers: &Answers,
    ) {
        let ids = self.allowed.ids.clone();
        let shares = Taken::rows(0..ids.len()).shares(&head.table);
        let blocks = shares.iter().map(|share| share.positions.len().div_ceil(BLOCK_ROWS)).sum();
        let bounds = recording.scratch(Scratch::Bounds, 8 * ids.len());
        let board_words = report_words(head.width());
        let selecting =
            Asked { ids, requests: std::slice::from_ref(request), blocks, board_words, answers }.record(recording);
        self.record_bounds(recording, &bounds.start);
        let screening = Screening {
            kept: goal.kept.unwrap_or(0) as u32,
            reach: goal.reach.unwrap_or(-1.0),
            has_noise: (goal.temperature > 0.0).into(),
            ..self.screening()
        };
        let rescoring = Rescoring { head, shares, bounds, screening, selecting: &selecting };
        rescoring.record(recording, Pass::Seed);
        rescoring.record(recording, Pass::Sift);
        if matches!(answers, Answers::Ids { .. }) {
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
    selecting: &'a Selecting,
}

impl Rescoring<'_> {
    fn workgroups(&self, share: &Share, pass: Pass) -> usize {
        let rows = share.positions.len();
        if pass != Pass::Seed {
            return rows.div_ceil(BLOCK_ROWS);
        }
        let seeds = (SEEDS_EACH * self.screening.kept as usize * rows).div_ceil(self.screening.rows as usize);
        rows.div_ceil(SEED_ROWS).max(seeds.min(rows))
    }

    fn record(&self, recording: &mut Recording, pass: Pass) {
        let decoder = self.head.table.decoder;
        let staged = stage::staged(recording, decoder, 1);
        let all_groups: usize = self.shares.iter().map(|share| self.workgroups(share, pass)).sum();
        let mut first_block = 0;
        for share in &self.shares {
            let groups = self.workgroups(share, pass);
            let projection = Projection { tokens: 1, first_block: first_block as u32, ..Default::default() };
            let screening = Screening {
                piece_start: share.positions.start as u32,
                piece_rows: share.positions.len() as u32,
                stage: pass as u32,
                groups: groups as u32,
                all_groups: all_groups as u32,
                ..self.screening
            };
            let mut bindings = self.head.bindings(recording, share.piece, &staged, projection);
            bindings.extend([(6, self.bounds.clone()), (7, recording.parameters(screening))]);
            bindings.extend(self.selecting.ranking_bindings());
            recording.dispatch(rescore_program(self.head.profile, decoder), bindings, [groups, 1]);
            first_block += groups;
        }
    }
}
