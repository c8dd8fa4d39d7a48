//! Making a part's sketch on a GPU.

use std::sync::Arc;

#[cfg(not(target_family = "wasm"))]
use super::proofs::run_all;
use super::sketch::SketchOnGpu;
use crate::cpu::Cpu;
use crate::engine::Engine;
use crate::engine::background::Errand;
use crate::engine::screen::{Manner, Screen};
use crate::error::Result;
use crate::gpu::calls::proof::{KnownLogits, Trial};
use crate::gpu::memory::GpuSketch;
use crate::gpu::ops::gather::Gather;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::runtime::Gpu;
use crate::lookup::{Bags, Grid};
use crate::screen::{BLOCK, Basis};
use crate::simd::with_simd;
use crate::table::{Head, Table};

/// The weights that come back from a GPU at once, to be sketched: 4 MiB.
const READ_BACK_WEIGHTS: usize = 1 << 20;

/// Some of the rows that a GPU holds, in f32.
async fn read_back(gpu: &Gpu, held: &GpuHead, rows: impl Iterator<Item = usize>) -> Result<Table> {
    let ids: Vec<_> = rows.map(|row| row as u32).collect();
    let grid = Grid::plain(ids.len(), held.width());
    let mut weights = vec![0.0f32; grid.tokens * grid.width];
    let reader = Gather::by_number(vec![held.table.clone()], 1.0);
    reader.run(gpu, Bags::plain(&ids), grid, bytemuck::cast_slice_mut(&mut weights)).await?;
    Table::from_f32(weights, grid.tokens, grid.width)
}

/// What fills a sketch's lines.
#[derive(Clone)]
struct Filler {
    cpu: Arc<Cpu>,
    gpu: Arc<Gpu>,
    head: Head,
    held: Option<GpuHead>,
    basis: Arc<Basis>,
    sketch: Arc<GpuSketch>,
}

impl Filler {
    /// Says whether it got to the end. If the GPU holds its own copy of the head, the host's pages are let go.
    async fn fill(&self, is_wanted: impl Fn() -> bool) -> Result<bool> {
        let (Filler { cpu, gpu, head, held, basis, sketch }, table) = (self, self.head.table());
        // A remote table's rows come back from the GPU, so that they are downloaded once.
        let only_copy = held.as_ref().filter(|_| !table.is_on_host());
        let most = if only_copy.is_some() { READ_BACK_WEIGHTS.div_ceil(BLOCK * table.width()) } else { usize::MAX };
        let mut lines = Vec::new();
        for (piece, blocks) in sketch.steps(most) {
            if !is_wanted() {
                return Ok(false);
            }
            lines.resize(blocks.len() * basis.shape.lines(), [0; _]);
            if let Some(held) = only_copy {
                let rows = blocks.start * BLOCK..table.rows().min(blocks.end * BLOCK);
                let step = head.slice(head.ids().start + rows.start..head.ids().start + rows.end);
                cpu.encode(basis, &step.with_table(Some(read_back(gpu, held, rows).await?)), 0, &mut lines);
            } else {
                cpu.encode(basis, head, blocks.start, &mut lines);
                if held.as_ref().is_some_and(|held| !held.table.shared) {
                    table.release(0..table.rows());
                }
            }
            sketch.fill(gpu, piece, blocks.start, &lines).await?;
        }
        Ok(true)
    }

    /// Fills it and runs its trials on another thread, if there may be one. A failure leaves the head unscreened.
    #[cfg(not(target_family = "wasm"))]
    fn in_background(&self, trials: Vec<Trial>) -> Option<Errand<bool>> {
        let filler = self.clone();
        Errand::start(&self.cpu.threads, move |is_wanted| {
            let work =
                async { Ok(filler.fill(is_wanted).await? && run_all(&filler.gpu, trials).await.map(|()| true)?) };
            let outcome: Result<bool> = pollster::block_on(work);
            outcome.inspect_err(|error| log::warn!("the head is not screened: {error}")).unwrap_or(false)
        })
    }

    #[cfg(target_family = "wasm")]
    fn in_background(&self, _: Vec<Trial>) -> Option<Errand<bool>> {
        None
    }
}

/// A part of the head that is to have a sketch on a GPU.
pub(super) struct Sketching<'a> {
    pub engine: &'a Engine,
    pub gpu: &'a Arc<Gpu>,
    /// It has no padding.
    pub head: Head,
    pub exact_rows: Option<GpuHead>,
    pub known: &'a KnownLogits,
    pub bits: usize,
}

impl Sketching<'_> {
    /// Adds to `trials` those that the load must run.
    pub async fn make(self, trials: &mut Vec<Trial>) -> Result<(Screen, SketchOnGpu)> {
        let Sketching { engine: Engine { cpu, options, .. }, gpu, head, exact_rows: held, known, bits } = self;
        let (table, manner) = (head.table(), Manner::new(options, &head));
        let samples = match held.as_ref().filter(|_| !table.is_on_host()) {
            Some(only_copy) => read_back(gpu, only_copy, Basis::sampled(table)).await?,
            None => table.clone(),
        };
        let basis = Arc::new(with_simd!(cpu.isa, s => Basis::new(s, &head, &samples, bits)));
        let sketch = Arc::new(GpuSketch::empty(gpu, &basis, &head).await?);
        let norms = if held.is_none() { cpu.norms(table) } else { Vec::new() };

        let own_trials = || known.screen_trials(gpu, &sketch, &sketch.learnt(), held.as_ref());
        let filler =
            Filler { cpu: cpu.clone(), gpu: gpu.clone(), head, held: held.clone(), basis, sketch: sketch.clone() };
        let filling = if manner.builds_at_load { None } else { filler.in_background(own_trials()?) };
        if filling.is_none() {
            filler.fill(|| true).await?;
            trials.extend(own_trials()?);
        }
        let (lesson, courier) = Default::default();
        let on_gpu = SketchOnGpu { filling, sketch, exact_rows: held, lesson, courier };
        Ok((Screen::new(filler.head, filler.basis, manner, norms), on_gpu))
    }
}
