//! Screening and learning from host memory, each as submissions of its own.

use super::{GpuLearnt, GpuSketch, Report, Screened, report_words};
use crate::error::Result;
use crate::gpu::device::Gpu;
use crate::gpu::dispatch::Place;
use crate::gpu::project::GpuHead;
use crate::gpu::sample::{Answers, read_results, result_stride};
use crate::sample::{Allowed, Found, Request};
use crate::screen::Goal;

impl GpuSketch {
    /// Answers a request in one submission.
    pub async fn answer(
        &self,
        gpu: &Gpu,
        (head, learnt): (&GpuHead, &GpuLearnt),
        state: &[f32],
        asked: (&Request<'_>, Goal, &Allowed),
    ) -> Result<(Found, Report)> {
        let stride = result_stride(self.ids.len(), std::slice::from_ref(asked.0));
        gpu.round_trip(
            bytemuck::cast_slice(state),
            stride + report_words(state.len()),
            |workspace, input, output| {
                let report = Place { offset: 4 * stride as u64, ..output };
                let screened = Screened { gpu, sketch: self, learnt, hidden: input.into(), report };
                screened.answer(workspace, head, asked, Answers::Results(output))
            },
            |bytes| (read_results(bytes, stride).next().unwrap_or_default(), Report::read(&bytes[4 * stride..])),
        )
        .await
    }

    /// Hands `take` a guess and a bound for each row's logit, for the host to go on from.
    pub async fn bounds<T>(
        &self,
        gpu: &Gpu,
        learnt: &GpuLearnt,
        (state, allowed): (&[f32], &Allowed),
        take: impl FnOnce(&[[u8; 8]]) -> T,
    ) -> Result<T> {
        gpu.round_trip(
            bytemuck::cast_slice(state),
            2 * self.ids.len(),
            |workspace, input, output| {
                let report = workspace.report(gpu, state.len());
                let screened =
                    Screened { gpu, sketch: self, learnt, hidden: input.into(), report: Place::start(&report) };
                screened.scan(workspace, allowed, output.buffer, false)
            },
            |bytes| take(bytes.as_chunks().0),
        )
        .await
    }

    /// Reads the head once, to fill in the lines of new directions.
    pub async fn learn(&self, gpu: &Gpu, head: &GpuHead, learnt: &GpuLearnt) -> Result<()> {
        for step in self.learning_steps(gpu, head) {
            // A trip needs a word to bring back.
            let dispatches = |workspace: &mut _, _: Place<'_>, _: Place<'_>| {
                self.learning_dispatches(gpu, workspace, (head, learnt), step)
            };
            gpu.round_trip(&[], 1, dispatches, |_| ()).await?;
        }
        Ok(())
    }
}
