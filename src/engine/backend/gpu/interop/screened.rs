//! Screening in the app's encoder.
//!
//! The states are only on the GPU there. So each call also copies its states and their counts to a small buffer, which a
//! later call picks up if it has arrived. Nothing waits for it.

use std::sync::Arc;

use crate::cpu::Sifted;
use crate::engine::backend::gpu::HeadOnGpu;
use crate::engine::backend::gpu::sketch::{Lesson, SketchOnGpu};
use crate::engine::parts::{HeadPart, Parts};
use crate::engine::screen::{Cost, Screen, locked};
use crate::error::Result;
use crate::gpu::ops::learn::Learning;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::screen::{Report, Screened};
use crate::gpu::ops::selection::{Answers, Tally};
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{Gpu, Recording};
use crate::sample::plan::{Pause, Plan};
use crate::sample::{Allowed, Request};

/// What the host knew of some states when they were recorded.
pub(crate) struct Note {
    /// `None` if the sketch was resting.
    cost: Option<Cost>,
    /// The lesson that has a step in the same encoder. If that is dropped, the lesson never ends, and a later one replaces it.
    lesson: Option<Arc<Lesson>>,
}

impl HeadOnGpu {
    /// Takes in the reports that have arrived.
    pub fn collect_reports(&self, parts: &Parts, part: &HeadPart) {
        let Some((screen, on_gpu)) = part.screen.as_ref().zip(self.sketch.as_ref()) else { return };
        let take = |bytes: &[u8], Note { cost, lesson }: Note| {
            let Report { tallies, hidden } = Report::read(bytes, screen.basis.shape.width);
            let sifted = |&Tally { rescored, is_in_doubt, violated }: &Tally| Sifted {
                found: (!is_in_doubt).then(Default::default),
                rescored,
                violated,
            };
            match cost {
                Some(cost) => parts.count(screen.settle(&hidden, &Vec::from_iter(tallies.iter().map(sifted)), cost)),
                None => screen.observe_passed_over(&hidden, Pause::Rest),
            }
            if let Some(lesson) = lesson.filter(|lesson| lesson.finish_step()) {
                on_gpu.sketch.adopt(lesson.learnt.clone());
                parts.count(screen.has_learnt());
            }
        };
        if let Err(error) = self.link.gpu.checked_now(|| locked(&on_gpu.courier).collect(take)) {
            self.link.give_up(error);
        }
    }
}

/// A recorded call on a head that has a sketch.
pub(super) struct ScreenedCall<'a> {
    pub gpu: &'a Gpu,
    pub parts: &'a Parts,
    pub screen: &'a Screen,
    pub on_gpu: &'a SketchOnGpu,
    pub head: &'a GpuHead,
    pub hidden: &'a Hidden,
    pub requests: &'a [Request<'a>],
    pub answers: &'a Answers,
}

/// The buffer that a call's report goes to.
pub(super) struct Parcel(wgpu::Buffer, Note);

impl ScreenedCall<'_> {
    /// Records the sketch's share of a plan: a step of learning, the screening unless it rests, and the report.
    pub fn record(&self, recording: &mut Recording, plan: &Plan) -> Result<Option<Parcel>> {
        let ScreenedCall { gpu, screen, on_gpu, head, requests, .. } = *self;
        let (sketch, learnt) = (&*on_gpu.sketch, on_gpu.sketch.learnt());
        let allowed = match plan {
            Plan::Screen(allowed) => allowed,
            Plan::Scan { pause: Some(Pause::Rest), .. } => &Allowed::all(sketch.ids.clone()),
            Plan::Scan { .. } => return Ok(None),
        };
        let mut note = Note { cost: None, lesson: None };
        if let Some(((lesson, step), head)) =
            on_gpu.next_step(&self.parts.cpu, gpu, screen)?.zip(on_gpu.exact_rows.as_ref())
        {
            Learning { sketch, head, learnt: &note.lesson.insert(lesson).learnt }.record(recording, step);
        }
        let (hidden, states) = (self.hidden.clone(), requests.len());
        let screened = Screened { sketch, learnt: &learnt, head: Some(head), hidden, states, allowed };
        if let Plan::Screen(_) = plan {
            screened.record_answers(recording, head, requests, self.answers);
            let bytes = screen.sketch_bytes(allowed, &learnt.directions);
            note.cost = Some(Cost { allowed_rows: allowed.count, bytes, seconds: None });
        } else {
            screened.record_probe(recording);
        }
        let buffer = gpu.checked_now(|| locked(&on_gpu.courier).parcel(gpu, 4 * screened.report_words() as u64))?;
        screened.record_report(recording, &buffer);
        Ok(Some(Parcel(buffer, note)))
    }

    /// The recording is in the encoder.
    pub fn send(&self, encoder: &mut wgpu::CommandEncoder, Parcel(buffer, note): Parcel) {
        locked(&self.on_gpu.courier).send(encoder, buffer, note);
    }
}
