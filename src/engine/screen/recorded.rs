//! Screening in the app's encoder.
//!
//! The states are only on the GPU there. So each call also copies its state and its counts to a small buffer, which a
//! later call picks up if it has arrived. Nothing waits for it.

use std::sync::{MutexGuard, PoisonError};

use super::{FullScan, OnGpu, Route, Screen};
use crate::engine::Counters;
use crate::engine::parts::Parts;
use crate::gpu::screen::{Courier, GpuLearnt, Report, Screened, report_words};
use crate::gpu::{self, Answers, Dispatch, GpuHead, Hidden, Place, Workspace};
use crate::sample::Request;

/// What the host knew of a state when it was recorded.
pub(crate) struct Note {
    /// The bytes of its scan, and what that saved it. `None` if the sketch was resting.
    scan: Option<(u64, FullScan)>,
    /// Directions whose lines are filled in before it.
    learnt: Option<GpuLearnt>,
}

/// A call's dispatches, state by state, with the buffer that each one's report is written to and the one that it is
/// sent in.
pub(crate) struct Recording<'a> {
    on_gpu: &'a OnGpu,
    steps: Vec<(Vec<Dispatch>, [wgpu::Buffer; 2], Note)>,
    /// Whether the states still need the full scan.
    pub rests: bool,
}

impl OnGpu {
    fn courier(&self) -> MutexGuard<'_, Courier<Note>> {
        self.courier.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Screen {
    /// Takes in the reports that have arrived.
    pub fn collect(&self, on_gpu: &OnGpu, parts: &Parts) {
        let take = |bytes: &[u8], Note { scan, learnt }: Note| {
            let Report { rescored, violated, state } = Report::read(bytes);
            match scan {
                Some((bytes, full_scan)) => {
                    _ = parts.count(self.settle(&state, bytes, (rescored, violated), full_scan))
                }
                None => self.observe_resting(&state),
            }
            if let Some(learnt) = learnt {
                parts.count(Counters { bytes_read: self.head.table().size(), ..Default::default() });
                on_gpu.sketch.adopt(learnt);
            }
        };
        on_gpu.link.kept(on_gpu.link.gpu.checked_now(|| on_gpu.courier().collect(take)));
    }

    /// `None` if the sketch has no part in these requests. `answers` says where each state's id goes.
    pub fn recording<'a, 'b>(
        &self,
        (parts, on_gpu, head): (&Parts, &'a OnGpu, &GpuHead),
        workspace: &mut Workspace,
        (hidden, requests): (Hidden<'_>, &[Request<'_>]),
        answers: impl Fn(usize) -> Answers<'b>,
    ) -> Option<Recording<'a>> {
        let (gpu, sketch, width) = (&*on_gpu.link.gpu, &on_gpu.sketch, self.basis.shape.width);
        let plans = match self.route(requests) {
            Route::Screen(plans) => plans,
            Route::Rest => Vec::new(),
            Route::FullScan => return None,
        };
        let (learnt, report) = (sketch.learnt(), workspace.report(gpu, width));
        let mut directions = self.review(&parts.cpu, &learnt.directions);
        let step = |(state, request): (usize, &Request<'_>)| {
            let new = directions.take().map(|directions| sketch.room_for(gpu, &self.basis, directions));
            let mut dispatches = Vec::new();
            if let Some(new) = &new {
                for step in sketch.learning_steps(gpu, head) {
                    dispatches.extend(sketch.learning_dispatches(gpu, workspace, (head, new), step));
                }
            }
            let hidden = Hidden { skipped: (state * width) as u64, ..hidden };
            let screened = Screened { gpu, sketch, learnt: &learnt, hidden, report: Place::start(&report) };
            dispatches.extend(match plans.get(state) {
                Some(plan) => screened.answer(workspace, head, (request, plan.goal, &plan.allowed), answers(state)),
                None => vec![screened.probe(workspace)],
            });
            let scan =
                plans.get(state).map(|plan| (self.scan_bytes(&plan.allowed, learnt.directions.len()), plan.full_scan));
            let parcel = on_gpu.courier().parcel(gpu, 4 * report_words(width) as u64);
            (dispatches, [report.clone(), parcel], Note { scan, learnt: new })
        };
        Some(Recording { on_gpu, steps: requests.iter().enumerate().map(step).collect(), rests: plans.is_empty() })
    }
}

impl Recording<'_> {
    pub fn encode(self, encoder: &mut wgpu::CommandEncoder) {
        for (dispatches, [report, parcel], note) in self.steps {
            gpu::encode(encoder, &dispatches, None);
            self.on_gpu.courier().send(encoder, &report, parcel, note);
        }
    }
}
