//! An f32 table that lives on a GPU, and is changed there.

use std::sync::Arc;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Place, whole};
use super::gather::GpuEmbedding;
use super::resident::Resident;
use super::shader::{Shader, THREADS};
use super::workspace::Workspace;
use crate::cpu::Step;
use crate::error::Result;
use crate::lookup::{Bags, cut};
use crate::table::{Embedding, Table};

pub(crate) struct GpuTrainable {
    pub embedding: GpuEmbedding,
    /// Adam's two, for each piece. Empty before its first step.
    moments: Vec<[wgpu::Buffer; 2]>,
}

impl GpuTrainable {
    /// `table` is plain F32.
    pub async fn new(gpu: &Gpu, table: Table) -> Result<Self> {
        let resident = Arc::new(Resident::upload_at(gpu, &table, 0).await?);
        Ok(GpuTrainable { embedding: GpuEmbedding::new(&Embedding::new(table), resident), moments: Vec::new() })
    }

    /// Makes the memory that a step needs. If it fails, nothing has changed.
    pub async fn prepare(&mut self, gpu: &Gpu, step: Step) -> Result<()> {
        if step.adam.is_some() && self.moments.is_empty() {
            let sizes = self.embedding.table.pieces.iter().map(|piece| piece.binding.size);
            let both = |size| [(); 2].map(|()| gpu.buffer("moments", size, wgpu::BufferUsages::STORAGE));
            self.moments = gpu.checked(|| sizes.map(both).collect()).await?;
        }
        Ok(())
    }

    /// `ids` are distinct and in order. `begun` is set once some rows have changed.
    pub async fn update(
        &self,
        gpu: &Gpu,
        step: Step,
        (ids, gradients): (&[u32], &[f32]),
        begun: &mut bool,
    ) -> Result<()> {
        let Resident { layout, pieces, .. } = &*self.embedding.table;
        let (width, [mean_share, square_share, epsilon]) = (layout.width, step.adam.unwrap_or_default());
        for (index, piece) in pieces.iter().enumerate() {
            let [start, end] =
                [piece.rows.start, piece.rows.end].map(|row| ids.partition_point(|&id| (id as usize) < row));
            for part in cut(start..end, gpu.staged_tokens(Bags::plain(ids), width).min(MAX_WORKGROUPS)) {
                let gradients = &gradients[part.start * width..part.end * width];
                let rows: Vec<_> = ids[part].iter().map(|id| id - piece.rows.start as u32).collect();
                let dispatches = |workspace: &mut Workspace, input: Place<'_>, _: Place<'_>| {
                    let numbers = [step.size, mean_share, square_share, epsilon].map(f32::to_bits);
                    let mut bindings = vec![
                        (0, piece.binding.clone()),
                        (1, workspace.slot(gpu, &[&[width as u32][..], &numbers].concat())),
                        (2, input.window(0, gradients.len() as u64).0),
                        (3, workspace.input(gpu, &rows)),
                    ];
                    bindings.extend(step.adam.iter().flat_map(|_| (4..).zip(self.moments[index].iter().map(whole))));
                    workspace.write(gpu);
                    let shader = Shader::Update { adam: step.adam.is_some() };
                    vec![gpu.dispatch(shader, bindings, [width.div_ceil(THREADS), rows.len()])]
                };
                // The word that comes back shows that the device still works.
                gpu.round_trip(bytemuck::cast_slice(gradients), 1, dispatches, |_| ()).await?;
                *begun = true;
            }
        }
        Ok(())
    }
}
