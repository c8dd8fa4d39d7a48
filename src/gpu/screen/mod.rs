//! A sketch in a GPU's memory, and learning there.

mod courier;
mod dispatches;
mod host;

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use courier::Courier;
use dispatches::Screening;
pub(crate) use dispatches::{Report, Screened, report_words};
use wgpu::BufferUsages;

use super::device::{Gpu, MAX_WORKGROUPS};
use super::dispatch::{Dispatch, Place, whole};
use super::project::GpuHead;
use super::resident::{UPLOAD_STEP, cut_evenly};
use super::shader::{Shader, THREADS};
use super::workspace::{Scratch, Workspace};
use crate::error::{Result, ensure};
use crate::lookup::cut;
use crate::screen::{BLOCK, Basis, DIRECTIONS, Line, Shape, TABLE_DIRECTIONS};
use crate::simd::GROUP;
use crate::table::Head;

const USAGE: BufferUsages = BufferUsages::STORAGE.union(BufferUsages::COPY_DST);
/// The most rows whose products with new directions are held at once.
const SLAB_ROWS: usize = 1 << 16;

pub(crate) struct GpuSketch {
    shape: Shape,
    ids: Range<usize>,
    scale: f32,
    soft_cap: Option<f32>,
    /// The blocks of each piece, and their lines.
    pieces: Vec<(Range<usize>, wgpu::Buffer)>,
    rotation: wgpu::Buffer,
    learnt: Mutex<Arc<GpuLearnt>>,
}

/// Directions and the coefficients along them. They never change once in use, so calls in flight keep a matching pair.
pub(crate) struct GpuLearnt {
    pub directions: Vec<f32>,
    count: usize,
    /// The table's directions, these, and zeros.
    all_directions: wgpu::Buffer,
    /// For each piece, unless there are no directions.
    lines: Vec<wgpu::Buffer>,
}

fn room_for(gpu: &Gpu, basis: &Basis, pieces: &[(Range<usize>, wgpu::Buffer)], directions: Vec<f32>) -> GpuLearnt {
    let (count, mut all) = (directions.len() / basis.shape.width, [&basis.directions[..], &directions].concat());
    all.resize(DIRECTIONS * basis.shape.width, 0.0);
    let sizes = pieces.iter().map(|(blocks, _)| (blocks.len() * count.div_ceil(2) * size_of::<Line>()) as u64);
    let lines = sizes.filter(|&size| size > 0).map(|size| gpu.buffer("learnt lines", size, USAGE)).collect();
    GpuLearnt { directions, count, all_directions: gpu.filled("directions", bytemuck::cast_slice(&all)), lines }
}

impl GpuSketch {
    /// Fails unless everything but the sketch itself fits one binding each.
    pub fn check_fits(gpu: &Gpu, head: &Head) -> Result<()> {
        let (rows, width) = (head.table().rows(), head.table().width());
        let values = (4 * rows).max(DIRECTIONS * width.next_multiple_of(GROUP)).max(report_words(width));
        ensure!(
            values <= gpu.window_values(),
            Unsupported,
            "screening {rows} x {width} needs bindings of over {} bytes, and those of {} have {}",
            4 * values,
            gpu.info.name,
            gpu.max_binding
        );
        Ok(())
    }

    /// Its lines are still to be [filled](GpuSketch::fill).
    pub async fn empty(gpu: &Gpu, basis: &Basis, head: &Head) -> Result<Self> {
        GpuSketch::check_fits(gpu, head)?;
        let (shape, block_bytes) = (basis.shape, basis.shape.lines() * size_of::<Line>());
        let most = (gpu.max_binding as usize / block_bytes).min(MAX_WORKGROUPS);
        let create = || {
            let piece = |blocks: Range<usize>| {
                (blocks.clone(), gpu.buffer("sketch", (blocks.len() * block_bytes) as u64, USAGE))
            };
            let pieces: Vec<_> = cut_evenly(0..head.table().rows().div_ceil(BLOCK), most).map(piece).collect();
            GpuSketch {
                shape,
                ids: head.ids(),
                scale: head.scale(),
                soft_cap: head.soft_cap(),
                rotation: gpu.filled("rotation", bytemuck::cast_slice(&basis.rotation.0)),
                learnt: Mutex::new(Arc::new(room_for(gpu, basis, &pieces, Vec::new()))),
                pieces,
            }
        };
        gpu.checked(create).await
    }

    /// Runs of at most `most` blocks that cover the sketch, each small enough to stage, and their pieces.
    pub fn steps(&self, most: usize) -> Vec<(usize, Range<usize>)> {
        let most = most.min((UPLOAD_STEP / 4).div_ceil(self.shape.lines() * size_of::<Line>()));
        let steps = self.pieces.iter().map(|(blocks, _)| cut(blocks.clone(), most)).enumerate();
        steps.flat_map(|(piece, steps)| steps.map(move |blocks| (piece, blocks))).collect()
    }

    /// Uploads the lines of a step, from block `first` on.
    pub async fn fill(&self, gpu: &Gpu, piece: usize, first: usize, lines: &[Line]) -> Result<()> {
        let (blocks, buffer) = &self.pieces[piece];
        let offset = (first - blocks.start) * self.shape.lines() * size_of::<Line>();
        gpu.checked(|| gpu.queue.write_buffer(buffer, offset as u64, lines.as_flattened())).await?;
        gpu.flush().await
    }

    pub fn learnt(&self) -> Arc<GpuLearnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The work that fills `learnt` must have been submitted.
    pub fn adopt(&self, learnt: GpuLearnt) {
        *self.learnt.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(learnt);
    }

    /// Buffers for new directions, whose lines are still to be filled.
    pub fn room_for(&self, gpu: &Gpu, basis: &Basis, directions: Vec<f32>) -> GpuLearnt {
        room_for(gpu, basis, &self.pieces, directions)
    }

    /// Queues the writes of lines that the host has worked out.
    pub fn write(&self, gpu: &Gpu, learnt: &GpuLearnt, lines: &[Line]) {
        let pairs = learnt.count.div_ceil(2);
        for ((blocks, _), buffer) in self.pieces.iter().zip(&learnt.lines) {
            gpu.queue.write_buffer(buffer, 0, lines[blocks.start * pairs..blocks.end * pairs].as_flattened());
        }
    }

    /// Each piece's runs of rows, small enough for one submission to work out their coefficients.
    pub fn learning_steps(&self, gpu: &Gpu, head: &GpuHead) -> Vec<(usize, Range<usize>)> {
        let most = SLAB_ROWS.min(gpu.window_values() / DIRECTIONS).min(head.rows_in_time(gpu, DIRECTIONS));
        let rows = self.pieces.iter().map(|(blocks, _)| blocks.start * BLOCK..self.ids.len().min(blocks.end * BLOCK));
        rows.enumerate().flat_map(|(piece, rows)| cut(rows, most).map(move |rows| (piece, rows))).collect()
    }

    pub fn learning_dispatches(
        &self,
        gpu: &Gpu,
        workspace: &mut Workspace,
        (head, learnt): (&GpuHead, &GpuLearnt),
        (piece, rows): (usize, Range<usize>),
    ) -> Vec<Dispatch> {
        let products = workspace.scratch(gpu, Scratch::Scores, learnt.count * rows.len() * 4);
        let directions =
            Place { buffer: &learnt.all_directions, offset: (TABLE_DIRECTIONS * self.shape.width * 4) as u64 };
        let out = Place::start(&products.buffer);
        let mut dispatches =
            head.plain().dispatches(gpu, workspace, directions.into(), learnt.count, (rows.clone(), None), out);
        let (blocks, lines) = &self.pieces[piece];
        let params = Screening {
            piece_start: (rows.start - blocks.start * BLOCK) as u32,
            piece_rows: rows.len() as u32,
            learnt: learnt.count as u32,
            ..Default::default()
        };
        let bindings =
            [(0, whole(lines)), (1, whole(&learnt.lines[piece])), (2, products), params.slot(gpu, workspace)];
        let workgroups = [rows.len().div_ceil(THREADS), learnt.count.div_ceil(2)];
        dispatches.push(gpu.dispatch(Shader::Coefficients(self.shape), bindings, workgroups));
        workspace.write(gpu);
        dispatches
    }
}
