//! Screening in the app's encoder.
//!
//! The states are only on the GPU there. So each call also copies its states and their counts to a small buffer, which a
//! later call picks up if it has arrived. Nothing waits for it.

use std::sync::Arc;

use super::on_gpu::{Note, SketchOnGpu, as_rescored};
use super::part::{Admission, Screen, Sketch};
use crate::counters::Counters;
use crate::cpu::Cpu;
use crate::error::Result;
use crate::gpu::ops::answers::Answers;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::selection::Picked;
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::Recording;
use crate::gpu::screen::GpuLearnt;
use crate::gpu::screen::learn::Learning;
use crate::gpu::screen::record::{Report, Screened};
use crate::sample::{Allowed, Found, Request};
use crate::threads::locked;

/// A recorded call's draws, on a GPU that has the head.
pub(crate) struct RecordedDraws<'a> {
    pub head: &'a GpuHead,
    pub hidden: &'a Hidden,
    pub requests: &'a [Request<'a>],
    pub answers: &'a Answers,
}

/// The buffer that a call's report is copied to.
pub(crate) struct PendingReport<'a> {
    sketch: &'a SketchOnGpu,
    buffer: wgpu::Buffer,
    note: Note,
}

impl PendingReport<'_> {
    /// The recording is in the encoder.
    pub fn map_on_submit(self, encoder: &mut wgpu::CommandEncoder) {
        locked(&self.sketch.reports).map_on_submit(encoder, self.buffer, self.note);
    }
}

impl Screen {
    /// Records the sketch's share of a call: any learning that is due, the screening unless it is backed off, and the report.
    pub fn record(
        &self,
        cpu: &Cpu,
        recording: &mut Recording,
        draws: RecordedDraws<'_>,
        admission: &Admission,
    ) -> Result<Option<PendingReport<'_>>> {
        let RecordedDraws { head, hidden, requests, answers } = draws;
        let Sketch::Gpu(on_gpu) = &self.sketch else { return Ok(None) };
        let (gpu, sketch) = (&*on_gpu.device.link.gpu, &*on_gpu.sketch);
        let allowed = match admission {
            Admission::Screen(allowed) => allowed,
            Admission::BackedOff => &Allowed::all(sketch.ids.clone()),
            Admission::Refused => return Ok(None),
        };
        let (mut note, learnt) = (Note { read: None, learnt: None }, sketch.learnt());
        let new = locked(&self.learner).review(cpu.isa, &self.basis, &learnt.directions);
        if let Some((new, head)) = new.zip(on_gpu.device.rows.as_ref()) {
            let learnt = gpu.checked_now(|| GpuLearnt::empty(gpu, &self.basis, &sketch.pieces, new))?;
            Learning { sketch, head, learnt: &learnt }.record(recording);
            note.learnt = Some(Arc::new(learnt));
        }
        let screened = Screened {
            sketch,
            learnt: &learnt,
            head: Some(head),
            hidden: hidden.clone(),
            states: requests.len(),
            allowed,
        };
        if let Admission::Screen(_) = admission {
            screened.record_answers(recording, head, requests, answers);
            note.read = Some(self.read(allowed));
        } else {
            screened.record_probe(recording);
        }
        let buffer = gpu.checked_now(|| locked(&on_gpu.reports).buffer(gpu, 4 * screened.report_words() as u64))?;
        screened.record_report(recording, &buffer);
        Ok(Some(PendingReport { sketch: on_gpu, buffer, note }))
    }

    /// Takes in the reports that have arrived, and gives their work.
    pub fn collect_reports(&self) -> Counters {
        let mut work = Counters::default();
        let Sketch::Gpu(on_gpu) = &self.sketch else { return work };
        let take = |bytes: &[u8], Note { read, learnt }: Note| {
            let Report { tallies, hidden } = Report::read(bytes, self.basis.shape.width);
            let answers = tallies.into_iter().map(|screened| as_rescored(Picked { found: Found::default(), screened }));
            match read {
                Some(read) => work = work.plus(self.count(&hidden, &Vec::from_iter(answers), read)),
                None => self.observe_skipped(&hidden),
            }
            if let Some(learnt) = learnt {
                on_gpu.sketch.adopt(learnt);
                work = work.plus(self.has_learnt());
            }
        };
        let link = &on_gpu.device.link;
        if let Err(error) = link.gpu.checked_now(|| locked(&on_gpu.reports).collect(take)) {
            link.give_up(error);
        }
        work
    }
}
