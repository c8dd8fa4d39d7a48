//! The dispatches of a gather.

use std::ops::Range;
use std::sync::Arc;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Dispatch, Place, whole};
use super::resident::{Resident, cut};
use super::shader::{Decoder, Shader, THREADS};
use super::workspace::Workspace;

use crate::table::Embedding;

pub(crate) struct GpuEmbedding {
    pub table: Arc<Resident>,
    pub(super) ids: Range<usize>,
    last_id: u32,
    scale: f32,
}

impl GpuEmbedding {
    pub fn new(embedding: &Embedding, table: Arc<Resident>) -> Self {
        GpuEmbedding { table, ids: embedding.ids(), last_id: embedding.all_rows() as u32 - 1, scale: embedding.scale() }
    }

    /// What a call on host memory runs.
    pub fn shader(&self) -> Shader {
        shader(self.table.decoder, 0)
    }

    pub fn dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        ids: Place<'_>,
        count: usize,
        rows: Place<'_>,
    ) -> Vec<Dispatch> {
        self.gather_from(&[&self.table]).dispatches(gpu, workspace, ids, count, rows)
    }

    pub fn of_host_ids(&self, gpu: &Gpu, workspace: &mut Workspace, ids: &[u32], rows: Place<'_>) -> Vec<Dispatch> {
        self.gather_from(&[&self.table]).of_host_ids(gpu, workspace, ids, rows)
    }

    fn gather_from<'a>(&self, tables: &'a [&'a Resident]) -> Gather<'a> {
        Gather { tables, first_id: self.ids.start, last_id: self.last_id, scale: self.scale }
    }
}

/// The shader that writes rows from this byte offset on.
pub(super) fn shader(decoder: Decoder, offset: u64) -> Shader {
    // Only the conversion by bits is sure to keep infinities and NaN as they are, and a gather has time for it.
    let decoder = Decoder { native_half: false, ..decoder };
    Shader::Gather { decoder, aligned: decoder.width.is_multiple_of(4) && offset.is_multiple_of(16) }
}

/// A gather from tables of one format and width, whose rows are numbered on from each to the next.
pub(super) struct Gather<'a> {
    pub tables: &'a [&'a Resident],
    /// The id of the first table's first row. An id that no table holds gives zeros.
    pub first_id: usize,
    /// An id past this one also sets a flag.
    pub last_id: u32,
    pub scale: f32,
}

impl Gather<'_> {
    pub fn of_host_ids(&self, gpu: &Gpu, workspace: &mut Workspace, ids: &[u32], rows: Place<'_>) -> Vec<Dispatch> {
        if ids.is_empty() {
            return Vec::new();
        }
        let input = workspace.input(gpu, ids);
        self.dispatches(gpu, workspace, Place { buffer: &input.buffer, offset: input.offset }, ids.len(), rows)
    }

    pub fn dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        ids: Place<'_>,
        count: usize,
        rows: Place<'_>,
    ) -> Vec<Dispatch> {
        let held: usize = self.tables.iter().map(|table| table.layout.rows).sum();
        let (mut dispatches, mut first_id) = (Vec::new(), self.first_id);
        for Resident { layout, decoder, pieces, .. } in self.tables {
            let (width, shader) = (layout.width as u64, shader(*decoder, rows.offset));
            let most_ids = (gpu.window_values() / layout.width).min(MAX_WORKGROUPS * THREADS / decoder.quads());
            for (part, piece) in
                cut(0..count, most_ids).flat_map(|part| pieces.iter().map(move |piece| (part.clone(), piece)))
            {
                let (first, len) = (part.start as u64, part.len() as u64);
                let (ids, first_position) = ids.window(first, len);
                let (rows, first_value) = rows.window(first * width, len * width);
                let params = [
                    piece.first_byte as u32,
                    (first_id + piece.rows.start) as u32,
                    piece.rows.len() as u32,
                    self.first_id as u32,
                    held as u32,
                    self.last_id,
                    first_position,
                    len as u32,
                    first_value,
                    self.scale.to_bits(),
                ];
                let bindings = [
                    (0, piece.binding.clone()),
                    (1, workspace.slot(gpu, &params)),
                    (2, ids),
                    (3, rows),
                    (4, whole(&workspace.status)),
                    (5, piece.side_binding()),
                ];
                dispatches.push(gpu.dispatch(shader, bindings, [(part.len() * decoder.quads()).div_ceil(THREADS), 1]));
            }
            first_id += layout.rows;
        }
        workspace.write(gpu);
        dispatches
    }
}
