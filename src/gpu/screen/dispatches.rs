//! The dispatches that screen one state. `shaders/screening.wgsl` lists them.

use bytemuck::{Pod, Zeroable};

use super::{GpuLearnt, GpuSketch};
use crate::gpu::device::Gpu;
use crate::gpu::dispatch::{Binding, Dispatch, Place, whole};
use crate::gpu::project::{GpuHead, Hidden};
use crate::gpu::sample::{Answers, Selection};
use crate::gpu::shader::{RESCORE_REACH, Shader};
use crate::gpu::workspace::{Scratch, Workspace};
use crate::sample::{Allowed, Request};
use crate::screen::{BLOCK, Goal};
use crate::simd::GROUP;

/// The words of a report before its state, and of a probe before its levels.
const REPORT_HEADER: usize = 260;
const PROBE_HEADER: usize = 20;
/// The fewest seeds for each token that is kept. Two good tokens seldom fall to one seed then.
const SEEDS_EACH: usize = 4;

/// As in `shaders/screening.wgsl`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Screening {
    pub piece_start: u32,
    pub piece_rows: u32,
    pub rows: u32,
    pub first_id: u32,
    pub first_report: u32,
    pub first_value: u32,
    pub are_halves: u32,
    pub learnt: u32,
    pub has_mask: u32,
    pub has_marks: u32,
    pub scale: f32,
    pub soft_cap: f32,
    pub kept: u32,
    pub reach: f32,
    pub temperature: f32,
    pub noise: [u32; 2],
    pub penalties: [f32; 3],
    pub stage: u32,
    pub groups: u32,
    pub first_seed: u32,
}

impl Screening {
    pub fn slot(self, gpu: &Gpu, workspace: &mut Workspace) -> (u32, Binding) {
        (7, workspace.slot(gpu, bytemuck::cast_slice(&[self])))
    }
}

/// What the shaders say of a state.
pub(crate) struct Report {
    /// A full scan's rows are among them, if a row passed its bound.
    pub rescored: usize,
    pub violated: bool,
    pub state: Vec<f32>,
}

pub(crate) fn report_words(width: usize) -> usize {
    REPORT_HEADER + width
}

impl Report {
    pub fn read(bytes: &[u8]) -> Report {
        let [rescored, violated] = bytemuck::pod_read_unaligned::<[u32; 2]>(&bytes[..8]);
        let state = bytemuck::pod_collect_to_vec(&bytes[4 * REPORT_HEADER..]);
        Report { rescored: rescored as usize, violated: violated != 0, state }
    }
}

/// One state on its way through the shaders.
pub(crate) struct Screened<'a> {
    pub gpu: &'a Gpu,
    pub sketch: &'a GpuSketch,
    pub learnt: &'a GpuLearnt,
    pub hidden: Hidden<'a>,
    pub report: Place<'a>,
}

impl Screened<'_> {
    fn params(&self) -> Screening {
        let GpuSketch { ids, scale, soft_cap, .. } = self.sketch;
        Screening {
            rows: ids.len() as u32,
            first_id: ids.start as u32,
            first_report: self.report.window(0, 0).1,
            learnt: self.learnt.count as u32,
            scale: *scale,
            soft_cap: soft_cap.unwrap_or(0.0),
            ..Default::default()
        }
    }

    fn report_binding(&self) -> (u32, Binding) {
        (8, self.report.window(0, report_words(self.sketch.shape.width) as u64).0)
    }

    fn probe_binding(&self, workspace: &mut Workspace) -> Binding {
        workspace.scratch(
            self.gpu,
            Scratch::Probe,
            4 * (PROBE_HEADER + self.sketch.shape.groups() * (GROUP / 4 + GROUP)),
        )
    }

    /// Makes the probe, and a report of the state alone.
    pub fn probe(&self, workspace: &mut Workspace) -> Dispatch {
        let (values, first_value) = self.hidden.window(0..1, self.sketch.shape.width);
        let params = Screening { first_value, are_halves: self.hidden.are_halves.into(), ..self.params() };
        let bindings = [
            (0, whole(&self.sketch.rotation)),
            (1, whole(&self.learnt.all_directions)),
            (2, values),
            (3, self.probe_binding(workspace)),
            params.slot(self.gpu, workspace),
            self.report_binding(),
        ];
        workspace.write(self.gpu);
        self.gpu.dispatch(Shader::Probe(self.sketch.shape), bindings, [1, 1])
    }

    /// Writes a guess and a bound for each row to the start of `bounds`, and if `has_marks`, blank marks after them.
    pub fn scan(
        &self,
        workspace: &mut Workspace,
        allowed: &Allowed,
        bounds: &wgpu::Buffer,
        has_marks: bool,
    ) -> Vec<Dispatch> {
        let (gpu, probe, mut dispatches) = (self.gpu, self.probe_binding(workspace), vec![self.probe(workspace)]);
        let bounds = Place::start(bounds).window(0, self.sketch.ids.len() as u64 * if has_marks { 4 } else { 2 }).0;
        // Where there is no mask or no learnt line, the shader reads nothing, but something must be bound.
        let mask = allowed.mask.as_deref().map_or_else(|| probe.clone(), |mask| workspace.input(gpu, mask));
        for (index, (blocks, lines)) in self.sketch.pieces.iter().enumerate() {
            let params = Screening {
                piece_start: (blocks.start * BLOCK) as u32,
                has_mask: allowed.mask.is_some().into(),
                has_marks: has_marks.into(),
                ..self.params()
            };
            let bindings = [
                (0, whole(lines)),
                (1, whole(self.learnt.lines.get(index).unwrap_or(lines))),
                (2, probe.clone()),
                (3, mask.clone()),
                (6, bounds.clone()),
                params.slot(gpu, workspace),
            ];
            dispatches.push(gpu.dispatch(Shader::Scan(self.sketch.shape), bindings, [blocks.len(), 1]));
        }
        workspace.write(gpu);
        dispatches
    }

    /// All the way from the state to the answer.
    pub fn answer(
        &self,
        workspace: &mut Workspace,
        head: &GpuHead,
        (request, goal, allowed): (&Request<'_>, Goal, &Allowed),
        answers: Answers<'_>,
    ) -> Vec<Dispatch> {
        let (gpu, ids) = (self.gpu, &self.sketch.ids);
        let bounds = workspace.scratch(gpu, Scratch::Bounds, ids.len() * 16);
        let every_row = Allowed::all(ids.clone());
        let selection = Selection::new(gpu, workspace, (&every_row, None), std::slice::from_ref(request), answers);
        let marking = selection.adjust(gpu, Some(bounds.clone()));
        let penalties = request.penalties;
        let params = Screening {
            has_marks: marking.is_some().into(),
            kept: goal.kept.unwrap_or(0) as u32,
            reach: goal.reach.unwrap_or(-1.0),
            temperature: goal.temperature,
            noise: request.noise.0,
            penalties: [penalties.repetition, penalties.frequency, penalties.presence],
            ..self.params()
        };
        let mut dispatches = self.scan(workspace, allowed, &bounds.buffer, marking.is_some());
        dispatches.extend(marking);
        let (shader, staging) = head.rescorer(gpu, workspace, self.hidden);
        dispatches.push(staging);
        for stage in 0..3 {
            let mut first_seed = 0;
            for (index, rows) in head.pieces_within(ids.len()) {
                let seeds = (SEEDS_EACH * goal.kept.unwrap_or(0) * rows.len()).div_ceil(ids.len());
                let groups = rows.len().div_ceil(RESCORE_REACH).max(seeds.min(rows.len())) as u32;
                let (piece_start, piece_rows) = (rows.start as u32, rows.len() as u32);
                let params = Screening { piece_start, piece_rows, stage, groups, first_seed, ..params };
                let mut bindings = head.piece_bindings(gpu, workspace, index);
                bindings.extend([(3, selection.scores.clone()), (6, bounds.clone())]);
                bindings.extend([params.slot(gpu, workspace), self.report_binding()]);
                dispatches.push(gpu.dispatch(shader, bindings, [groups as usize, 1]));
                first_seed += groups;
            }
            if stage == 0 {
                let bindings = [params.slot(gpu, workspace), self.report_binding()];
                dispatches.push(gpu.dispatch(Shader::Threshold, bindings, [1, 1]));
            }
        }
        dispatches.extend(selection.pick(gpu, workspace));
        dispatches
    }
}
