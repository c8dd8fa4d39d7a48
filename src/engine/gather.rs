//! A gather over a vocabulary's parts, into host memory.

use kernels::gather::Source;

use super::parts::{EmbeddingPart, Parts};
use super::together::Job;
use crate::cpu::Cpu;
use crate::error::Result;
use crate::gpu::serve::EmbeddingOnGpu;
use crate::lookup::{Bags, Grid, Groups, STAGED_VALUES};
use kernels::ranges::cut;

/// By default, distinct rows are gathered once where they come back from a GPU, and at most this share are distinct.
const DISTINCT_SHARE: f32 = 0.5;
/// And where that saves this many values.
const SAVED_VALUES: usize = 1 << 16;

struct Gather<'a> {
    cpu: &'a Cpu,
    part: &'a EmbeddingPart,
    bags: Bags<'a>,
    grid: Grid,
    out: &'a mut [u8],
}

impl EmbeddingPart {
    /// Its GPU, if that serves rows that are wanted on the host.
    fn serving_gpu(&self) -> Option<&EmbeddingOnGpu> {
        self.gpu.as_ref().filter(|gpu| !self.prefers_cpu && gpu.works())
    }
}

impl Job for Gather<'_> {
    fn has_gpu(&self) -> bool {
        self.part.serving_gpu().is_some()
    }

    async fn on_gpu(&mut self) -> Result<bool> {
        let Some(gpu) = self.part.serving_gpu() else { return Ok(false) };
        gpu.gather(self.bags, self.grid, self.out).await
    }

    fn on_cpu(&mut self) -> Result<()> {
        self.cpu.gather(self.part.end.source(), self.bags, self.grid, self.out);
        Ok(())
    }
}

impl Parts {
    /// The model has an embedding, and `out` holds `grid`.
    pub async fn gather(&self, bags: Bags<'_>, grid: Grid, out: &mut [u8], deduplicate: Option<bool>) -> Result<()> {
        let (cpu, part) = (&*self.cpu, &self.embedding[0]);
        let is_direct = self.embedding.len() == 1 && part.serving_gpu().is_none_or(|gpu| gpu.is_direct(bags));
        let could_save = part.serving_gpu().is_some() && bags.ids.len() * grid.width > SAVED_VALUES;
        if is_direct && !deduplicate.unwrap_or(could_save) {
            return self.run(&mut [Gather { cpu, part, bags, grid, out }]).await;
        }
        for tokens in cut(0..bags.tokens(), STAGED_VALUES / (bags.ways * grid.width)) {
            let (bags, grid) = (bags.part(tokens.clone()), grid.part(tokens));
            let Groups { ids, slots } = Groups::new(bags.ids);
            // What would come back without it is a vector for each token, which may be in 16 bits.
            let saves = (4 * ids.len()) as f32 <= DISTINCT_SHARE * (grid.tokens * grid.value_bytes()) as f32;
            if is_direct && !deduplicate.unwrap_or(saves) {
                self.run(&mut [Gather { cpu, part, bags, grid, out }]).await?;
                continue;
            }
            let mut scratch = cpu.scratch();
            let staged = scratch.floats(ids.len() * grid.width)?;
            self.gather_sorted(&ids, grid.width, staged).await?;
            cpu.gather(Source::floats(staged, grid.width), Bags { ids: &slots, ..bags }, grid, out);
        }
        Ok(())
    }

    /// The first and last parts also take the ids that none holds, and give zeros for them.
    async fn gather_sorted(&self, mut ids: &[u32], width: usize, mut rows: &mut [f32]) -> Result<()> {
        let mut jobs = Vec::new();
        for (index, part) in self.embedding.iter().enumerate() {
            let is_last = index + 1 == self.embedding.len();
            let count = ids.partition_point(|&id| is_last || (id as usize) < part.end.ids().end);
            if let (Some(ids @ [_, ..]), Some(rows)) = (ids.split_off(..count), rows.split_off_mut(..count * width)) {
                let (bags, grid, out) = (Bags::plain(ids), Grid::plain(count, width), bytemuck::cast_slice_mut(rows));
                jobs.push(Gather { cpu: &self.cpu, part, bags, grid, out });
            }
        }
        self.run(&mut jobs).await
    }
}
