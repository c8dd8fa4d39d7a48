//! Screening and learning, with a sketch on a GPU.

use crate::error::Result;
use crate::gpu::memory::{GpuLearnt, GpuSketch};
use crate::gpu::ops::learn::Learning;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::screen::Screened;
use crate::gpu::ops::selection::{Answers, Picked, read_results};
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{Gpu, Recording};
use crate::sample::{Allowed, Goal, Request};

/// A state in host memory, to be screened among some ids.
#[derive(Clone, Copy)]
pub(crate) struct ScreenCall<'a> {
    pub sketch: &'a GpuSketch,
    pub learnt: &'a GpuLearnt,
    pub state: &'a [f32],
    pub allowed: &'a Allowed,
}

impl<'a> ScreenCall<'a> {
    fn sent(self, recording: &mut Recording, head: Option<&'a GpuHead>) -> Screened<'a> {
        let ScreenCall { sketch, learnt, state, allowed } = self;
        Screened { sketch, learnt, head, hidden: Hidden::sent(recording, state), allowed }
    }

    /// Its output is the result.
    pub fn answer_recording(self, head: &'a GpuHead, request: &Request<'_>, goal: Goal) -> Recording {
        let mut recording = head.recording("screen");
        self.sent(&mut recording, Some(head)).record_answer(&mut recording, head, request, goal, &Answers::Results);
        recording
    }

    /// If a row was above its bound, what it has found may be wrong.
    pub async fn answer(self, gpu: &Gpu, head: &'a GpuHead, request: &Request<'_>, goal: Goal) -> Result<Picked> {
        let read = |bytes: &[u8]| read_results(bytes, std::slice::from_ref(request)).remove(0);
        gpu.round_trip(self.answer_recording(head, request, goal), read).await
    }

    /// Its output is a guess and a bound for each row's logit.
    pub fn bounds_recording(self, gpu: &Gpu) -> Recording {
        let mut recording = Recording::new("bound logits", gpu.profile());
        let bounds = recording.output(2 * self.allowed.ids.len());
        self.sent(&mut recording, None).record_bounds(&mut recording, &bounds);
        recording
    }

    /// Hands `take` those, for the host to go on from.
    pub async fn bounds<T>(self, gpu: &Gpu, take: impl FnOnce(&[[u8; 8]]) -> T) -> Result<T> {
        gpu.round_trip(self.bounds_recording(gpu), |bytes| take(bytes.as_chunks().0)).await
    }
}

impl Learning<'_> {
    /// Reads the head once.
    pub async fn run(&self, gpu: &Gpu) -> Result<()> {
        for step in self.steps() {
            let mut recording = self.head.recording("learn");
            self.record(&mut recording, step);
            gpu.round_trip(recording, |_| ()).await?;
        }
        Ok(())
    }
}
