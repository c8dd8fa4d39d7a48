//! A sketch on a GPU, in calls on host memory. The rows are rescored where the head is.

use std::sync::{Arc, Mutex};

use super::recorded::Note;
use super::{FullScan, Screen, Sketch};
use crate::cpu::{Cpu, Sift, Sifted, sketch};
use crate::engine::Counters;
use crate::engine::link::Link;
use crate::engine::parts::HeadPart;
use crate::error::Result;
use crate::gpu::GpuHead;
use crate::gpu::screen::{Courier, GpuSketch};
use crate::sample::Found;
use crate::screen::{BLOCK, Line};

pub(crate) struct OnGpu {
    pub link: Arc<Link>,
    pub(super) sketch: GpuSketch,
    /// Each row's, if the host has the head and so does the learning.
    norms: Vec<f32>,
    pub(super) courier: Mutex<Courier<Note>>,
}

impl Screen {
    /// `None` for a part that is all padding. If the GPU has its own copy of the head, the host's pages are let go.
    pub async fn on_gpu(cpu: &Cpu, part: &HeadPart, bits: usize, link: &Arc<Link>) -> Result<Option<Screen>> {
        let Some((head, basis)) = Screen::basis(cpu, part, bits) else { return Ok(None) };
        let (table, mut norms) = (head.table(), Vec::new());
        let encode = |first: usize, lines: &mut [Line]| {
            cpu.encode(&basis, &head, first, lines);
            match &part.on_gpu {
                None => norms.extend(sketch::norms(basis.shape, lines)),
                Some((_, end)) if end.table.shared => {}
                Some(_) => table.release(0..table.rows()),
            }
        };
        let sketch = GpuSketch::new(&link.gpu, &basis, &head, encode).await?;
        let sketch = Sketch::Gpu(Box::new(OnGpu { link: link.clone(), sketch, norms, courier: Mutex::default() }));
        Ok(Some(Screen { head, basis, learner: Mutex::default(), sketch }))
    }

    /// Screens a state wholly on the GPU, which takes the full scan by itself where it must.
    pub async fn answer_on_gpu(
        &self,
        on_gpu: &OnGpu,
        head: &GpuHead,
        sift: &Sift<'_>,
        full_scan: FullScan,
    ) -> Result<(Found, Counters)> {
        let (learnt, asked) = (on_gpu.sketch.learnt(), (sift.request, sift.goal, sift.allowed));
        let (found, report) = on_gpu.sketch.answer(&on_gpu.link.gpu, (head, &learnt), sift.state, asked).await?;
        let scan_bytes = self.scan_bytes(sift.allowed, learnt.directions.len());
        Ok((found, self.settle(sift.state, scan_bytes, (report.rescored, report.violated), full_scan)))
    }

    /// Scans the sketch on the GPU, and rescores on the host.
    pub async fn sift_from_gpu(
        &self,
        cpu: &Cpu,
        on_gpu: &OnGpu,
        sift: &Sift<'_>,
        full_scan: FullScan,
    ) -> Result<(Sifted, Counters)> {
        let learnt = on_gpu.sketch.learnt();
        let take = |pairs: &[[u8; 8]]| {
            cpu.sift(sift, |blocks, [guesses, bounds]| {
                let outputs = guesses.as_flattened_mut().iter_mut().zip(bounds.as_flattened_mut());
                for ((guess, bound), &pair) in outputs.zip(&pairs[blocks.start * BLOCK..]) {
                    [*guess, *bound] = bytemuck::must_cast(pair);
                }
            })
        };
        let sifted = on_gpu.sketch.bounds(&on_gpu.link.gpu, &learnt, (sift.state, sift.allowed), take).await?;
        let work = self.settle_sifted(sift, full_scan, self.scan_bytes(sift.allowed, learnt.directions.len()), &sifted);
        Ok((sifted, work))
    }

    pub(super) async fn adapt_on_gpu(&self, cpu: &Cpu, on_gpu: &OnGpu, part: &HeadPart) -> Option<()> {
        let OnGpu { link, sketch, norms, .. } = on_gpu;
        let directions = self.review(cpu, &sketch.learnt().directions).filter(|_| link.fault().is_none())?;
        let learn = async {
            let learnt = link.gpu.checked(|| sketch.room_for(&link.gpu, &self.basis, directions.clone())).await?;
            if let Some((_, head)) = &part.on_gpu {
                sketch.learn(&link.gpu, head, &learnt).await?;
            } else {
                let lines = cpu.learn(&self.head, norms, directions.clone()).lines;
                link.gpu.checked(|| sketch.write(&link.gpu, &learnt, &lines)).await?;
            }
            Ok(learnt)
        };
        link.kept(learn.await).map(|learnt| sketch.adopt(learnt))
    }
}
