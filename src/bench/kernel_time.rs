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

#[cfg(feature = "gpu")]
impl Case {
    /// `None` unless one GPU with timestamps does it all, in dispatches that need nothing from the host between them.
    pub(super) async fn kernel_times(&mut self, ms: f64) -> Result<Option<Samples>> {
        let Some(link) = self.vocabs[0].parts.links.first().cloned() else { return Ok(None) };
        let timer = crate::gpu::timer::Timer::new(&link.gpu).await?;
        if !timer.has_stamps() || self.kernel_time(&link.gpu, &timer).await?.is_none() {
            return Ok(None);
        }
        Samples::take(ms, async || Ok(self.kernel_time(&link.gpu, &timer).await?.unwrap_or(f64::NAN))).await.map(Some)
    }

    async fn kernel_time(
        &mut self,
        gpu: &crate::gpu::Gpu,
        timer: &crate::gpu::timer::Timer<'_>,
    ) -> Result<Option<f64>> {
        use super::Op;
        use super::case::Work;
        use crate::lookup::Grid;
        use crate::{Format, sample::Want};

        let (lookup, turn) = (self.lookup()?, self.turn());
        let vocab = &self.vocabs[turn];
        let placed = if self.op.uses_head() { &vocab.placement().head } else { &vocab.placement().embedding };
        if placed.len() != 1 || placed[0].gpu != Some(0) {
            return Ok(None);
        }
        let embedding = vocab.parts.embedding.first().and_then(|part| part.on_gpu.as_ref());
        let head = vocab.parts.head.first().and_then(|part| Some((part, &part.on_gpu.as_ref()?.1)));
        match (&self.work, embedding, head) {
            (_, Some((_, end)), _) if matches!(self.op, Op::Embed | Op::ChannelFirst | Op::Fused) => {
                let format = if self.op == Op::Fused { Format::F16 } else { Format::F32 };
                let grid = Grid::packed(self.op == Op::ChannelFirst, format, self.batch, self.shape.width);
                timer.gather(end, lookup.rows(), grid).await.map(Some)
            }
            (Work::Project { hidden, .. }, _, Some((_, end))) => timer.project(end, hidden).await.map(Some),
            (Work::Sample { hidden, samplers }, _, Some((part, end))) => {
                let (ids, size) = (part.token_ids(), [part.end.all_rows(), part.end.tokens()]);
                let requests = samplers.iter().map(|sampler| sampler.request(Want::Draw, size, 0));
                let requests = requests.collect::<Result<Vec<_>>>()?;
                let Some(states) = end.states_at_once(gpu, ids.len(), &requests) else { return Ok(None) };
                timer.sample(end, ids, hidden, requests.chunks(states)).await.map(Some)
            }
            _ => Ok(None),
        }
    }
}
