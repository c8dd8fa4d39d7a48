//! A sketch in a GPU's memory.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use crate::error::Result;
use crate::gpu::memory::UPLOAD_STEP;
use crate::gpu::runtime::{Buffer, Gpu, MAX_WORKGROUPS};
use crate::table::Head;
use crate::threads::locked;
use kernels::ranges::{cut, cut_evenly};
use kernels::sketch::{BAND, Basis, DIRECTIONS, Line, Shape};

pub(crate) struct GpuSketch {
    pub shape: Shape,
    pub ids: Range<usize>,
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub pieces: Vec<SketchPiece>,
    pub rotation: Buffer,
    learnt: Mutex<Arc<GpuLearnt>>,
}

/// Bands whose lines fit one binding.
pub(crate) struct SketchPiece {
    pub bands: Range<usize>,
    pub lines: Buffer,
}

/// Directions and the coefficients along them. They never change once in use, so calls in flight keep a matching pair.
pub(crate) struct GpuLearnt {
    pub directions: Arc<[f32]>,
    pub count: usize,
    /// The table's directions, these, and zeros.
    pub all_directions: Buffer,
    /// For each piece, unless there are no directions.
    pub lines: Vec<Buffer>,
}

impl GpuLearnt {
    /// Buffers for new directions, whose lines are still to be filled.
    pub fn empty(gpu: &Gpu, basis: &Basis, pieces: &[SketchPiece], directions: Vec<f32>) -> GpuLearnt {
        let count = directions.len() / basis.shape.width;
        let mut all = [&basis.directions[..], &directions].concat();
        all.resize(DIRECTIONS * basis.shape.width, 0.0);
        let lines_of = |SketchPiece { bands, .. }: &SketchPiece| {
            let size = bands.len() * count.div_ceil(2) * size_of::<Line>();
            gpu.storage(&format!("learnt lines of bands {bands:?}"), size as u64)
        };
        let lines = pieces.iter().filter(|_| count > 0).map(lines_of).collect();
        GpuLearnt {
            directions: directions.into(),
            count,
            all_directions: gpu.filled("directions", bytemuck::cast_slice(&all)),
            lines,
        }
    }

    /// Queues the writes of lines that the host has worked out.
    pub fn write(&self, gpu: &Gpu, pieces: &[SketchPiece], lines: &[Line]) {
        let pairs = self.count.div_ceil(2);
        for (SketchPiece { bands, .. }, buffer) in pieces.iter().zip(&self.lines) {
            gpu.queue.write_buffer(buffer.raw(), 0, lines[bands.start * pairs..bands.end * pairs].as_flattened());
        }
    }
}

impl GpuSketch {
    /// Its lines are still to be [filled](GpuSketch::fill).
    pub async fn empty(gpu: &Gpu, basis: &Basis, head: &Head) -> Result<Self> {
        let band_bytes = basis.shape.lines() * size_of::<Line>();
        let most = (gpu.max_binding as usize / band_bytes).min(MAX_WORKGROUPS);
        let piece = |bands: Range<usize>| SketchPiece {
            lines: gpu.storage(&format!("sketch bands {bands:?}"), (bands.len() * band_bytes) as u64),
            bands,
        };
        let create = || {
            let pieces: Vec<_> = cut_evenly(0..head.table().rows().div_ceil(BAND), most).map(piece).collect();
            GpuSketch {
                shape: basis.shape,
                ids: head.ids(),
                scale: head.scale(),
                soft_cap: head.soft_cap(),
                rotation: gpu.filled("rotation", bytemuck::cast_slice(&basis.rotation.0)),
                learnt: Mutex::new(Arc::new(GpuLearnt::empty(gpu, basis, &pieces, Vec::new()))),
                pieces,
            }
        };
        gpu.checked(create).await
    }

    /// Runs of at most `most` bands that cover the sketch, each small enough to stage, and their pieces.
    pub fn steps(&self, most: usize) -> Vec<(&SketchPiece, Range<usize>)> {
        let most = most.min((UPLOAD_STEP / 4).div_ceil(self.shape.lines() * size_of::<Line>()));
        self.pieces.iter().flat_map(|piece| cut(piece.bands.clone(), most).map(move |bands| (piece, bands))).collect()
    }

    /// Uploads the lines of a step, from band `first` on.
    pub async fn fill(&self, gpu: &Gpu, piece: &SketchPiece, first: usize, lines: &[Line]) -> Result<()> {
        let offset = (first - piece.bands.start) * self.shape.lines() * size_of::<Line>();
        gpu.checked(|| gpu.queue.write_buffer(piece.lines.raw(), offset as u64, lines.as_flattened())).await?;
        gpu.flush().await
    }

    pub fn learnt(&self) -> Arc<GpuLearnt> {
        locked(&self.learnt).clone()
    }

    #[cfg(all(feature = "web", target_family = "wasm"))]
    pub fn destroy(&self) {
        let learnt = self.learnt();
        let lines = self.pieces.iter().map(|piece| &piece.lines).chain(&learnt.lines);
        lines.chain([&self.rotation, &learnt.all_directions]).for_each(|buffer| buffer.raw().destroy());
    }

    /// The work that fills `learnt` must have been submitted.
    pub fn adopt(&self, learnt: Arc<GpuLearnt>) {
        *locked(&self.learnt) = learnt;
    }
}
