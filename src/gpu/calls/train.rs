//! Summing gradients on a GPU, and an f32 table that lives and is changed there.

use std::sync::Arc;

use crate::error::Result;
use crate::gpu::memory::{Piece, Resident};
use crate::gpu::ops::gather::{Gather, staged_tokens};
use crate::gpu::ops::train::{self, Update};
use crate::gpu::runtime::{Buffer, Gpu, MAX_WORKGROUPS};
use crate::lookup::{Bags, Groups, Step, Terms};
use crate::table::{Embedding, Table};
use kernels::ranges::cut;

/// Adds each term to its row of `sums`. If it fails, it has changed none.
pub(crate) async fn add_terms(gpu: &Gpu, terms: Terms<'_>, sums: &mut [&mut [f32]]) -> Result<()> {
    let groups = Groups::new(terms.slots);
    if groups.ids.is_empty() {
        return Ok(());
    }
    let earlier: Vec<_> = groups.ids.iter().map(|&slot| &*sums[slot as usize]).collect();
    let recording = train::sum(gpu.profile(), terms, &groups, &earlier.concat());
    // Unmapping can still fail, so the sums change only afterwards.
    let found = gpu.round_trip(recording, bytemuck::pod_collect_to_vec::<u8, f32>).await?;
    for (&slot, row) in groups.ids.iter().zip(found.chunks_exact(terms.grid.width)) {
        sums[slot as usize].copy_from_slice(row);
    }
    Ok(())
}

pub(crate) struct GpuTrainable {
    pub rows: Gather,
    /// Adam's two, for each piece. Empty before its first step.
    moments: Vec<[Buffer; 2]>,
}

impl GpuTrainable {
    /// `table` is plain F32.
    pub async fn new(gpu: &Gpu, table: Table) -> Result<Self> {
        let mut resident = Resident::upload_at(gpu, &table, 0).await?;
        // They would keep the host's copy alive, and go out of date with the first step.
        resident.known.clear();
        Ok(GpuTrainable { rows: Gather::of(&Embedding::new(table), Arc::new(resident)), moments: Vec::new() })
    }

    /// Makes the memory that a step needs. If it fails, nothing has changed.
    pub async fn prepare(&mut self, gpu: &Gpu, step: Step) -> Result<()> {
        if step.adam.is_some() && self.moments.is_empty() {
            let both = |Piece { rows, binding, .. }: &Piece| {
                ["means", "squares"].map(|name| gpu.storage(&format!("Adam's {name} of rows {rows:?}"), binding.size))
            };
            self.moments = gpu.checked(|| self.rows.tables[0].pieces.iter().map(both).collect()).await?;
        }
        Ok(())
    }

    /// `ids` are distinct and in order. `begun` is set once some rows have changed.
    pub async fn update(&self, gpu: &Gpu, step: Step, ids: &[u32], gradients: &[f32], begun: &mut bool) -> Result<()> {
        let table = &self.rows.tables[0];
        let width = table.layout.width;
        let most = staged_tokens(gpu.profile(), Bags::plain(ids), width).min(MAX_WORKGROUPS);
        for (index, piece) in table.pieces.iter().enumerate() {
            let [start, end] =
                [piece.rows.start, piece.rows.end].map(|row| ids.partition_point(|&id| (id as usize) < row));
            let moments = if step.adam.is_some() { &self.moments[index][..] } else { &[] };
            for part in cut(start..end, most) {
                let gradients = &gradients[part.start * width..part.end * width];
                let update = Update { piece, moments, step, ids: &ids[part], gradients };
                gpu.round_trip(update.recording(gpu.profile()), |_| ()).await?;
                *begun = true;
            }
        }
        Ok(())
    }
}
