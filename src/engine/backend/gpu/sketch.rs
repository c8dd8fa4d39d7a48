//! A part's sketch on a GPU: making it, and teaching it new directions.

use std::sync::Mutex;

use super::HeadOnGpu;
use super::interop::screened::Note;
use super::proofs::{Use, run_all};
use crate::cpu::{Cpu, Sift, Sifted, sketch};
use crate::engine::screen::Screen;
use crate::error::Result;
use crate::gpu::memory::{GpuLearnt, GpuSketch};
use crate::gpu::ops::gather::Gather;
use crate::gpu::ops::learn::Learning;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::runtime::{Courier, Gpu};
use crate::lookup::{Bags, Grid};
use crate::screen::{BLOCK, Basis};
use crate::simd::with_simd;
use crate::table::{Head, Table};

/// The weights that come back from a GPU at once, to be sketched: 4 MiB.
const READ_BACK_WEIGHTS: usize = 1 << 20;

pub(super) struct SketchOnGpu {
    pub sketch: GpuSketch,
    /// Each row's, if the host has the head and so does the learning.
    norms: Vec<f32>,
    pub courier: Mutex<Courier<Note>>,
}

/// Some of the rows that a GPU holds, in f32.
async fn read_back(gpu: &Gpu, held: &GpuHead, rows: impl Iterator<Item = usize>) -> Result<Table> {
    let ids: Vec<_> = rows.map(|row| row as u32).collect();
    let grid = Grid::plain(ids.len(), held.width());
    let mut weights = vec![0.0f32; grid.tokens * grid.width];
    let reader = Gather::by_number(vec![held.table.clone()], 1.0);
    reader.run(gpu, Bags::plain(&ids), grid, bytemuck::cast_slice_mut(&mut weights)).await?;
    Table::from_f32(weights, grid.tokens, grid.width)
}

/// `head` has no padding. If the GPU holds its own copy of that, the host's pages are let go.
pub(super) async fn make(
    cpu: &Cpu,
    gpu: &Gpu,
    head: Head,
    held: Option<&GpuHead>,
    bits: usize,
) -> Result<(Screen, SketchOnGpu)> {
    let table = head.table();
    // A remote table's rows come back from the GPU, so that they are downloaded once.
    let only_copy = held.filter(|_| !table.is_on_host());
    let samples = match only_copy {
        Some(held) => read_back(gpu, held, Basis::sampled(table)).await?,
        None => table.clone(),
    };
    let basis = with_simd!(cpu.isa, s => Basis::new(s, &head, &samples, bits));
    let sketch = GpuSketch::empty(gpu, &basis, &head).await?;
    let (mut lines, mut norms) = (Vec::new(), Vec::new());
    let most = if only_copy.is_some() { READ_BACK_WEIGHTS.div_ceil(BLOCK * table.width()) } else { usize::MAX };
    for (piece, blocks) in sketch.steps(most) {
        lines.resize(blocks.len() * basis.shape.lines(), [0; _]);
        if let Some(held) = only_copy {
            let rows = blocks.start * BLOCK..table.rows().min(blocks.end * BLOCK);
            let step = head.slice(head.ids().start + rows.start..head.ids().start + rows.end);
            cpu.encode(&basis, &step.with_table(Some(read_back(gpu, held, rows).await?)), 0, &mut lines);
        } else {
            cpu.encode(&basis, &head, blocks.start, &mut lines);
            match held {
                None => norms.extend(sketch::norms(basis.shape, &lines)),
                Some(held) if held.table.shared => {}
                Some(_) => table.release(0..table.rows()),
            }
        }
        sketch.fill(gpu, piece, blocks.start, &lines).await?;
    }
    Ok((Screen::new(head, basis, None), SketchOnGpu { sketch, norms, courier: Mutex::default() }))
}

/// Rescores on the host, from the GPU's guess and bound for each row.
pub(super) fn sift_on_host(cpu: &Cpu, sift: &Sift<'_>, pairs: &[[u8; 8]]) -> Sifted {
    cpu.sift(sift, |blocks, [guesses, bounds]| {
        let outputs = guesses.as_flattened_mut().iter_mut().zip(bounds.as_flattened_mut());
        for ((guess, bound), &pair) in outputs.zip(&pairs[blocks.start * BLOCK..]) {
            [*guess, *bound] = bytemuck::must_cast(pair);
        }
    })
}

impl HeadOnGpu {
    /// Learns new directions if it is time, and says whether it did.
    pub async fn adapt(&self, cpu: &Cpu, screen: &Screen) -> Result<bool> {
        let Some(on_gpu) = &self.sketch else { return Ok(false) };
        let Some(directions) = screen.review(cpu, &on_gpu.sketch.learnt().directions) else { return Ok(false) };
        Ok(self.link.kept(self.learn(cpu, screen, on_gpu, directions).await)?.unwrap_or(false))
    }

    async fn learn(&self, cpu: &Cpu, screen: &Screen, on_gpu: &SketchOnGpu, directions: Vec<f32>) -> Result<bool> {
        let (gpu, sketch) = (&*self.link.gpu, &on_gpu.sketch);
        let learnt = gpu.checked(|| GpuLearnt::empty(gpu, &screen.basis, &sketch.pieces, directions)).await?;
        if let Some(head) = &self.rows {
            if !self.proofs.allow(&self.link, head, Use::Logits, learnt.count.min(head.slab_tokens())).await? {
                return Ok(false);
            }
            Learning { sketch, head, learnt: &learnt }.run(gpu).await?;
        } else {
            let lines = cpu.learn(&screen.head, &on_gpu.norms, learnt.directions.clone()).lines;
            gpu.checked(|| learnt.write(gpu, &sketch.pieces, &lines)).await?;
        }
        run_all(gpu, self.proofs.known.screen_trials(gpu, sketch, &learnt, None)?).await?;
        sketch.adopt(learnt);
        Ok(true)
    }
}
