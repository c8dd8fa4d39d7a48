//! Filling in a sketch's lines for new directions, from the head.

use std::ops::Range;

use super::record::{Screening, sketching};
use super::sketch::{GpuLearnt, GpuSketch};
use crate::error::Result;
use crate::gpu::ops::project::{GpuHead, Taken};
use crate::gpu::runtime::{Gpu, Program, Recording, Scratch, THREADS};
use kernels::ranges::cut;
use kernels::sketch::{BAND, DIRECTIONS, Shape, TABLE_DIRECTIONS};

/// The most rows whose products with new directions are held at once.
const SLAB_ROWS: usize = 1 << 16;

pub(crate) fn program(shape: Shape) -> Program {
    sketching(Program::new("screen/coefficients"), shape)
}

pub(crate) struct Learning<'a> {
    pub sketch: &'a GpuSketch,
    /// Its kernels round nothing.
    pub head: &'a GpuHead,
    pub learnt: &'a GpuLearnt,
}

/// Rows of one piece of the sketch, few enough for one submission.
struct Step {
    piece: usize,
    rows: Range<usize>,
}

impl Learning<'_> {
    /// A round trip for each step.
    pub async fn run(&self, gpu: &Gpu) -> Result<()> {
        for step in self.steps() {
            let mut recording = self.head.recording("learn");
            self.record_step(&mut recording, step);
            gpu.round_trip(recording, |_| ()).await?;
        }
        Ok(())
    }

    pub fn record(&self, recording: &mut Recording) {
        self.steps().into_iter().for_each(|step| self.record_step(recording, step));
    }

    fn steps(&self) -> Vec<Step> {
        let fitting = self.head.profile.window_values() / DIRECTIONS;
        let most = SLAB_ROWS.min(fitting).min(self.head.rows_in_time(DIRECTIONS));
        let mut steps = Vec::new();
        for (index, piece) in self.sketch.pieces.iter().enumerate() {
            let rows = piece.bands.start * BAND..self.sketch.ids.len().min(piece.bands.end * BAND);
            steps.extend(cut(rows, most).map(|rows| Step { piece: index, rows }));
        }
        steps
    }

    fn record_step(&self, recording: &mut Recording, Step { piece, rows }: Step) {
        let Learning { sketch, head, learnt } = self;
        let products = recording.scratch(Scratch::Values, learnt.count * rows.len() * 4);
        let directions = learnt.all_directions.start().skip_bytes((TABLE_DIRECTIONS * head.width() * 4) as u64);
        let plain = GpuHead { bias: Vec::new(), scale: 1.0, soft_cap: None, ..(*head).clone() };
        plain.record_logits(recording, &directions.into(), learnt.count, &Taken::rows(rows.clone()), &products.start);
        let screening = Screening {
            piece_start: (rows.start - sketch.pieces[piece].bands.start * BAND) as u32,
            piece_rows: rows.len() as u32,
            learnt: learnt.count as u32,
            ..Default::default()
        };
        let bindings = [
            (0, sketch.pieces[piece].lines.whole()),
            (1, learnt.lines[piece].whole()),
            (2, products),
            (7, recording.parameters(screening)),
        ];
        recording.dispatch(program(sketch.shape), bindings, [rows.len().div_ceil(THREADS), learnt.count.div_ceil(2)]);
    }
}
