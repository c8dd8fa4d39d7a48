//! A sketch on a GPU, in calls on host memory. The rows are rescored where the head is.

use std::sync::{Arc, Mutex};

use super::recorded::Note;
use super::{FullScan, Screen, Sketch};
use crate::cpu::{Cpu, Sift, Sifted, sketch};
use crate::engine::Counters;
use crate::engine::link::Link;
use crate::engine::parts::HeadPart;
use crate::error::Result;
use crate::gpu::screen::{Courier, GpuSketch};
use crate::gpu::{Gpu, GpuEmbedding, GpuHead};
use crate::lookup::{Bags, Grid};
use crate::sample::Found;
use crate::screen::{BLOCK, Basis};
use crate::simd::with_simd;
use crate::table::{Embedding, Table};

/// The weights that come back from a GPU at once, to be sketched: 4 MiB.
const READ_BACK_WEIGHTS: usize = 1 << 20;

pub(crate) struct OnGpu {
    pub link: Arc<Link>,
    pub(super) sketch: GpuSketch,
    /// Each row's, if the host has the head and so does the learning.
    norms: Vec<f32>,
    pub(super) courier: Mutex<Courier<Note>>,
}

/// Some rows of `table`, which `head` holds, in f32.
async fn read_back(gpu: &Gpu, head: &GpuHead, table: &Table, rows: Vec<usize>) -> Result<Table> {
    let (ids, grid) = (Vec::from_iter(rows.iter().map(|&row| row as u32)), Grid::plain(rows.len(), table.width()));
    let mut weights = vec![0.0f32; grid.tokens * grid.width];
    let reader = GpuEmbedding::new(&Embedding::new(table.clone()), head.table.clone());
    reader.gather(gpu, Bags::plain(&ids), grid, bytemuck::cast_slice_mut(&mut weights)).await?;
    Table::from_f32(weights, grid.tokens, grid.width)
}

impl Screen {
    /// `None` for a part that is all padding. If the GPU has its own copy of the head, the host's pages are let go.
    pub async fn on_gpu(cpu: &Cpu, part: &HeadPart, bits: usize, link: &Arc<Link>) -> Result<Option<Screen>> {
        let Some(head) = Screen::tokens_of(part) else { return Ok(None) };
        let (gpu, table) = (&*link.gpu, head.table());
        // A remote table's rows come back from the GPU, so that they are downloaded once.
        let only_copy = part.on_gpu.as_ref().filter(|_| !table.is_on_host()).map(|(_, end)| end);
        let samples = match only_copy {
            Some(end) => read_back(gpu, end, table, Basis::sampled(table).collect()).await?,
            None => table.clone(),
        };
        let basis = with_simd!(cpu.isa, s => Basis::new(s, &head, &samples, bits));
        let (sketch, mut lines, mut norms) = (GpuSketch::empty(gpu, &basis, &head).await?, Vec::new(), Vec::new());
        let most = if only_copy.is_some() { READ_BACK_WEIGHTS.div_ceil(BLOCK * table.width()) } else { usize::MAX };
        for (piece, blocks) in sketch.steps(most) {
            lines.resize(blocks.len() * basis.shape.lines(), [0; _]);
            if let Some(end) = only_copy {
                let rows = blocks.start * BLOCK..table.rows().min(blocks.end * BLOCK);
                let step = head.slice(head.ids().start + rows.start..head.ids().start + rows.end);
                let step = step.with_table(Some(read_back(gpu, end, table, rows.collect()).await?));
                cpu.encode(&basis, &step, 0, &mut lines);
            } else {
                cpu.encode(&basis, &head, blocks.start, &mut lines);
                match &part.on_gpu {
                    None => norms.extend(sketch::norms(basis.shape, &lines)),
                    Some((_, end)) if end.table.shared => {}
                    Some(_) => table.release(0..table.rows()),
                }
            }
            sketch.fill(gpu, piece, blocks.start, &lines).await?;
        }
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
