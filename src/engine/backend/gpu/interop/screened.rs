//! Screening in the app's encoder.
//!
//! The states are only on the GPU there. So each call also copies its state and its counts to a small buffer, which a
//! later call picks up if it has arrived. Nothing waits for it.

use std::sync::{MutexGuard, PoisonError};

use crate::engine::Counters;
use crate::engine::backend::gpu::HeadOnGpu;
use crate::engine::backend::gpu::sketch::SketchOnGpu;
use crate::engine::parts::{HeadPart, Parts};
use crate::engine::screen::{Cost, Screen};
use crate::error::Result;
use crate::gpu::memory::GpuLearnt;
use crate::gpu::ops::learn::Learning;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::screen::{Report, Screened, report_words};
use crate::gpu::ops::selection::Answers;
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{Courier, Gpu, Recording};
use crate::sample::plan::Screening;
use crate::sample::{Allowed, Request};

/// What the host knew of a state when it was recorded.
pub(crate) struct Note {
    /// All but its rows and whether one passed its bound. `None` if the sketch was resting.
    cost: Option<Cost>,
    /// Directions whose lines are filled in before it.
    learnt: Option<GpuLearnt>,
}

impl SketchOnGpu {
    fn courier(&self) -> MutexGuard<'_, Courier<Note>> {
        self.courier.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl HeadOnGpu {
    /// Takes in the reports that have arrived.
    pub fn collect_reports(&self, parts: &Parts, part: &HeadPart) {
        let Some((screen, on_gpu)) = part.screen.as_ref().zip(self.sketch.as_ref()) else { return };
        let take = |bytes: &[u8], Note { cost, learnt }: Note| {
            let Report { rescored, violated, state } = Report::read(bytes);
            match cost {
                Some(cost) => parts.count(screen.settle(&state, Cost { rows: rescored, violated, ..cost })),
                None => screen.observe_resting(&state),
            }
            if let Some(learnt) = learnt {
                parts.count(Counters { bytes_read: screen.head.table().size(), ..Default::default() });
                on_gpu.sketch.adopt(learnt);
            }
        };
        if let Err(error) = self.link.gpu.checked_now(|| on_gpu.courier().collect(take)) {
            self.link.give_up(error);
        }
    }
}

/// A recorded call that its sketch has a part in.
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

/// The buffer that each state's report goes to.
#[derive(Default)]
pub(super) struct Parcels(Vec<(wgpu::Buffer, Note)>);

impl ScreenedCall<'_> {
    /// Records each state's screening and its report. With no screenings the sketch rests, and the states are only
    /// reported.
    pub fn record(&self, recording: &mut Recording, screenings: &[Screening]) -> Result<Parcels> {
        let ScreenedCall { gpu, screen, on_gpu, head, .. } = *self;
        let (sketch, learnt) = (&on_gpu.sketch, on_gpu.sketch.learnt());
        let mut new = None;
        if let Some(directions) = screen.review(&self.parts.cpu, &learnt.directions) {
            let empty = gpu.checked_now(|| GpuLearnt::empty(gpu, &screen.basis, &sketch.pieces, directions))?;
            let learning = Learning { sketch, head, learnt: new.insert(empty) };
            learning.steps().into_iter().for_each(|step| learning.record(recording, step));
        }
        let (every_row, mut parcels) = (Allowed::all(sketch.ids.clone()), Parcels::default());
        for (state, request) in self.requests.iter().enumerate() {
            let screening = screenings.get(state);
            let allowed = screening.map_or(&every_row, |screening| &screening.allowed);
            let hidden = self.hidden.skip_values(state * head.width());
            let screened = Screened { sketch, learnt: &learnt, head: Some(head), hidden, allowed };
            match screening {
                Some(screening) => {
                    screened.record_answer(recording, head, request, screening.goal, &self.answers.skip_states(state))
                }
                None => drop(screened.record_probe(recording)),
            }
            let parcel = gpu.checked_now(|| on_gpu.courier().parcel(gpu, 4 * report_words(head.width()) as u64))?;
            screened.record_report(recording, &parcel);
            let sketch_bytes = screen.sketch_bytes(allowed, &learnt.directions);
            let cost = screening.map(|screening| Cost {
                sketch_bytes,
                rows: 0,
                violated: false,
                full_scan: screening.full_scan,
            });
            parcels.0.push((parcel, Note { cost, learnt: new.take() }));
        }
        Ok(parcels)
    }

    /// The recording is in the encoder.
    pub fn send(&self, encoder: &mut wgpu::CommandEncoder, parcels: Parcels) {
        parcels.0.into_iter().for_each(|(parcel, note)| self.on_gpu.courier().send(encoder, parcel, note));
    }
}
