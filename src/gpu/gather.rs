//! The dispatches of a gather.

use std::sync::Arc;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Dispatch, Place, whole};
use super::resident::{Resident, cut};
use super::shader::{Decoder, Shader, THREADS};
use super::workspace::Workspace;
use crate::error::Result;
use crate::table::Embedding;

pub(crate) struct GpuEmbedding {
    pub table: Arc<Resident>,
    scale: f32,
}

impl GpuEmbedding {
    pub async fn new(gpu: &Gpu, embedding: &Embedding, table: Arc<Resident>) -> Result<Self> {
        let embedding = GpuEmbedding { table, scale: embedding.scale() };
        gpu.checked(|| gpu.pipelines.get(&gpu.device, embedding.shader(0))).await?;
        Ok(embedding)
    }

    /// The shader that writes rows from this byte offset on.
    fn shader(&self, offset: u64) -> Shader {
        // Only the conversion by bits is sure to keep infinities and NaN as they are, and a gather has time for it.
        let decoder = Decoder { native_half: false, ..self.table.decoder };
        Shader::Gather { decoder, aligned: decoder.width.is_multiple_of(4) && offset.is_multiple_of(16) }
    }

    pub fn dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        ids: Place<'_>,
        count: usize,
        rows: Place<'_>,
    ) -> Vec<Dispatch> {
        let Resident { layout, decoder, pieces } = &*self.table;
        let width = layout.width as u64;
        let shader = self.shader(rows.offset);
        let most_ids = (gpu.window_values() / layout.width).min(MAX_WORKGROUPS * THREADS / decoder.quads());
        let mut dispatches = Vec::new();
        for part in cut(0..count, most_ids) {
            let (first, len) = (part.start as u64, part.len() as u64);
            for piece in pieces {
                let (ids, first_id) = ids.window(first, len);
                let (rows, first_value) = rows.window(first * width, len * width);
                let params = [
                    piece.first_byte as u32,
                    piece.rows.start as u32,
                    piece.rows.len() as u32,
                    layout.rows as u32 - 1,
                    first_id,
                    len as u32,
                    first_value,
                    self.scale.to_bits(),
                ];
                let params = workspace.slot(gpu, &params);
                let bindings = [
                    (0, piece.binding()),
                    (1, params),
                    (2, ids),
                    (3, rows),
                    (4, whole(&workspace.status)),
                    (5, piece.side_binding()),
                ];
                dispatches.push(gpu.dispatch(shader, bindings, [(part.len() * decoder.quads()).div_ceil(THREADS), 1]));
            }
        }
        workspace.write(gpu);
        dispatches
    }
}
