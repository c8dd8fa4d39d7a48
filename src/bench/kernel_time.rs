//! The time of a case's shaders alone, by the GPU's clock.

use super::case::Case;
use super::clock::Samples;
use crate::error::Result;

#[cfg(not(feature = "gpu"))]
impl Case {
    pub(super) async fn kernel_times(&mut self, _ms: f64) -> Result<Option<Samples>> {
        Ok(None)
    }
}

#[cfg(all(feature = "gpu", not(target_family = "wasm")))]
pub(super) use on_gpu::projection_ms;

#[cfg(feature = "gpu")]
mod on_gpu {
    use super::super::Op;
    use super::super::case::Work;
    use super::*;
    use crate::Format;
    use crate::gpu::ops::project::GpuHead;
    use crate::gpu::runtime::Timer;
    use crate::lookup::Grid;
    use crate::sample::{Allowed, Want};

    pub async fn projection_ms(timer: &Timer<'_>, head: &GpuHead, hidden: &[f32]) -> Result<f64> {
        let mut total = 0.0;
        for submission in head.submissions(hidden.len() / head.width()) {
            total += timer.time(head.logits_recording(hidden, &submission)).await?;
        }
        Ok(total)
    }

    impl Case {
        /// `None` unless one GPU with sound timestamps does it all, in dispatches that need nothing from the host
        /// between them.
        pub(in crate::bench) async fn kernel_times(&mut self, ms: f64) -> Result<Option<Samples>> {
            let Some(link) = self.vocabs[0].parts().links.each.first().cloned() else { return Ok(None) };
            let timer = Timer::new(&link.gpu).await?;
            if !timer.has_stamps() || self.kernel_time(&timer).await?.is_none() || !timer.has_stamps() {
                return Ok(None);
            }
            let samples = Samples::take(ms, async || Ok(self.kernel_time(&timer).await?.unwrap_or(f64::NAN))).await?;
            Ok(timer.has_stamps().then_some(samples))
        }

        async fn kernel_time(&mut self, timer: &Timer<'_>) -> Result<Option<f64>> {
            let (lookup, turn) = (self.lookup()?, self.turn());
            let vocab = &self.vocabs[turn];
            let placed = if self.op.uses_head() { &vocab.placement().head } else { &vocab.placement().embedding };
            if placed.len() != 1 || placed[0].gpu != Some(0) {
                return Ok(None);
            }
            let embedding = vocab.parts().embedding.first().and_then(|part| part.gpu.as_ref());
            let head = vocab.parts().head.first().and_then(|part| Some((part, part.gpu.as_ref()?)));
            match (&self.work, embedding, head) {
                (_, Some(embedding), _) if matches!(self.op, Op::Embed | Op::ChannelFirst | Op::Fused) => {
                    let format = if self.op == Op::Fused { Format::F16 } else { Format::F32 };
                    let grid = Grid::packed(self.op == Op::ChannelFirst, format, self.batch, self.shape.width);
                    timer.time(embedding.rows.recording(timer.gpu.profile(), lookup.bags(), grid)).await.map(Some)
                }
                (Work::Project { hidden, .. }, _, Some((_, head))) => {
                    projection_ms(timer, &head.for_logits, hidden).await.map(Some)
                }
                (Work::Sample { hidden, samplers }, _, Some((part, head))) if part.screen.is_none() => {
                    let head = &head.rows;
                    let head_rows = [part.end.all_rows(), part.end.tokens()];
                    let requests = samplers.iter().map(|sampler| sampler.request(Want::Draw, head_rows, 0));
                    let requests = requests.collect::<Result<Vec<_>>>()?;
                    let (allowed, mut total) = (Allowed::all(part.end.token_ids()), 0.0);
                    let Some(states) = head.states_at_once(allowed.count, &requests) else { return Ok(None) };
                    for (hidden, requests) in hidden.chunks(states * head.width()).zip(requests.chunks(states)) {
                        total += timer.time(head.scan_recording(hidden, &allowed, requests)).await?;
                    }
                    Ok(Some(total))
                }
                _ => Ok(None),
            }
        }
    }
}
