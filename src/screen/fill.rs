//! Filling a sketch on a GPU with lines that the CPU makes.

use std::sync::Arc;

use kernels::sketch::{BAND, Basis};

use super::on_host::{encode, report};
use crate::cpu::Cpu;
use crate::error::Result;
use crate::gpu::ops::gather::Gather;
use crate::gpu::ops::project::GpuHead;
use crate::gpu::runtime::Gpu;
use crate::gpu::screen::GpuSketch;
use crate::lookup::{Bags, Grid};
use crate::progress::Reporter;
use crate::table::{Head, Table};

/// The weights that come back from a GPU at once, to be sketched: 4 MiB.
const READ_BACK_WEIGHTS: usize = 1 << 20;

/// Some of the rows that a GPU holds, in f32.
pub(super) async fn read_back(gpu: &Gpu, held: &GpuHead, rows: impl Iterator<Item = usize>) -> Result<Table> {
    let ids: Vec<_> = rows.map(|row| row as u32).collect();
    let grid = Grid::plain(ids.len(), held.width());
    let mut weights = vec![0.0f32; grid.tokens * grid.width];
    let reader = Gather::by_number(vec![held.table.clone()], 1.0);
    reader.run(gpu, Bags::plain(&ids), grid, bytemuck::cast_slice_mut(&mut weights)).await?;
    Table::from_f32(weights, grid.tokens, grid.width)
}

#[derive(Clone)]
pub(super) struct Filler {
    pub gpu: Arc<Gpu>,
    pub head: Head,
    /// The head's rows, if the GPU has them.
    pub held: Option<GpuHead>,
    pub basis: Arc<Basis>,
    pub sketch: Arc<GpuSketch>,
}

impl Filler {
    /// If the GPU holds its own copy of the head, the host's pages are let go.
    pub async fn fill(&self, cpu: &Cpu, reporter: &Reporter) -> Result<()> {
        let Filler { gpu, head, held, basis, sketch } = self;
        let table = head.table();
        // A remote table's rows come back from the GPU, so that they are downloaded once.
        let only_copy = held.as_ref().filter(|_| !table.is_on_host());
        let most = if only_copy.is_some() { READ_BACK_WEIGHTS.div_ceil(BAND * table.width()) } else { usize::MAX };
        let mut lines = Vec::new();
        for (piece, bands) in sketch.steps(most) {
            lines.resize(bands.len() * basis.shape.lines(), [0; _]);
            if let Some(held) = only_copy {
                let rows = bands.start * BAND..table.rows().min(bands.end * BAND);
                let step = head.slice(head.ids().start + rows.start..head.ids().start + rows.end);
                encode(cpu, basis, &step.with_table(Some(read_back(gpu, held, rows).await?)), 0, &mut lines);
            } else {
                encode(cpu, basis, head, bands.start, &mut lines);
                if held.as_ref().is_some_and(|held| !held.table.shared) {
                    table.release(0..table.rows());
                }
            }
            sketch.fill(gpu, piece, bands.start, &lines).await?;
            report(reporter, head, bands.end)?;
        }
        Ok(())
    }
}
