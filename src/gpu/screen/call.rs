//! Screening from host memory, with a sketch on a GPU.

use super::record::Screened;
use super::sketch::{GpuLearnt, GpuSketch};
use crate::error::Result;
use crate::gpu::ops::answers::Answers;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::ops::selection::{Picked, read_results};
use crate::gpu::ops::stage::Hidden;
use crate::gpu::runtime::{Gpu, Recording};
use crate::sample::{Allowed, Request};

/// Some states in host memory, to be screened among some ids.
#[derive(Clone, Copy)]
pub(crate) struct ScreenCall<'a> {
    pub sketch: &'a GpuSketch,
    pub learnt: &'a GpuLearnt,
    pub hidden: &'a [f32],
    pub allowed: &'a Allowed,
}

impl<'a> ScreenCall<'a> {
    fn sent(self, recording: &mut Recording, head: Option<&'a GpuHead>) -> Screened<'a> {
        let ScreenCall { sketch, learnt, hidden, allowed } = self;
        Screened { sketch, learnt, head, hidden: Hidden::sent(recording, hidden), states: self.states(), allowed }
    }

    fn states(self) -> usize {
        self.hidden.len() / self.sketch.shape.width
    }

    /// Its output is the results.
    pub fn answer_recording(self, head: &'a GpuHead, requests: &[Request<'_>]) -> Recording {
        let mut recording = head.recording("screen");
        self.sent(&mut recording, Some(head)).record_answers(&mut recording, head, requests, &Answers::Results);
        recording
    }

    pub async fn answer(self, gpu: &Gpu, head: &'a GpuHead, requests: &[Request<'_>]) -> Result<Vec<Picked>> {
        gpu.round_trip(self.answer_recording(head, requests), |bytes| read_results(bytes, requests)).await
    }

    /// Its output is a guess and a bound for the logit of each state and row.
    pub fn bounds_recording(self, gpu: &Gpu) -> Recording {
        let mut recording = Recording::new("bound logits", gpu.profile());
        let bounds = recording.output(2 * self.states() * self.allowed.ids.len());
        self.sent(&mut recording, None).record_bounds(&mut recording, &bounds);
        recording
    }

    /// Hands `take` those, for the host to go on from.
    pub async fn bounds<T>(self, gpu: &Gpu, take: impl FnOnce(&[[u8; 8]]) -> T) -> Result<T> {
        gpu.round_trip(self.bounds_recording(gpu), |bytes| take(bytes.as_chunks().0)).await
    }
}
