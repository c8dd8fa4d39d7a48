//! Building a sketch on all threads, and one that stays in host memory.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::Cpu;
use super::scan::Scan;
use super::threads::{Grain, take};
use crate::error::{Result, error};
use crate::screen::{BLOCK, Basis, Line, NORM, Probe, Shape, coefficient_line, floats};
use crate::simd::with_simd;
use crate::table::{Fresh, Head};

/// Weights in a task of encoding, about a millisecond.
const TASK_WEIGHTS: usize = 1 << 19;
/// The rows whose products with new directions are held at once.
const SLAB_ROWS: usize = 1 << 15;

/// Directions that were learnt, and each block's lines of coefficients along them.
#[derive(Default)]
pub(crate) struct Learnt {
    pub directions: Vec<f32>,
    pub lines: Vec<Line>,
}

pub(crate) struct HostSketch {
    shape: Shape,
    lines: Fresh,
    learnt: Mutex<Arc<Learnt>>,
}

impl HostSketch {
    pub fn new(cpu: &Cpu, basis: &Basis, head: &Head) -> Result<Self> {
        let bytes = head.table().rows().next_multiple_of(BLOCK) as u64 * basis.shape.row_bytes(0);
        let mut lines = Fresh::zeroed(bytes)
            .ok_or_else(|| error!(Unsupported, "there is no memory for a sketch of {bytes} bytes"))?;
        cpu.encode(basis, head, 0, lines.contents_mut().as_chunks_mut().0);
        Ok(HostSketch { shape: basis.shape, lines, learnt: Mutex::default() })
    }

    pub fn learnt(&self) -> Arc<Learnt> {
        self.learnt.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn learn(&self, cpu: &Cpu, head: &Head, directions: Vec<f32>) {
        let learnt = cpu.learn(head, &norms(self.shape, self.lines.contents().as_chunks().0), directions);
        *self.learnt.lock().unwrap_or_else(PoisonError::into_inner) = Arc::new(learnt);
    }

    /// Fills in a guess and a bound for each logit of some blocks. `mask` has a word for every block.
    pub fn scan(
        &self,
        (cpu, head): (&Cpu, &Head),
        (learnt, probe): (&Learnt, &Probe),
        (blocks, mask): (Range<usize>, Option<&[u32]>),
        [guesses, bounds]: [&mut [[f32; BLOCK]]; 2],
    ) {
        let (shape, pairs) = (self.shape, (learnt.directions.len() / self.shape.width).div_ceil(2));
        let lines = &self.lines.contents().as_chunks().0[blocks.start * shape.lines()..blocks.end * shape.lines()];
        let learnt = &learnt.lines[blocks.start * pairs..blocks.end * pairs];
        let scan = Scan { head, shape, lines, learnt, mask: mask.map(|mask| &mask[blocks]), probe };
        with_simd!(cpu.isa, s => scan.run(s, guesses, bounds));
    }
}

/// The norm of each row of some blocks.
pub(crate) fn norms(shape: Shape, lines: &[Line]) -> Vec<f32> {
    lines.chunks_exact(shape.lines()).flat_map(|block| floats(&block[shape.code_lines() + NORM])).collect()
}

impl Cpu {
    /// Fills whole blocks of a head's sketch, from block `first` on.
    pub fn encode(&self, basis: &Basis, head: &Head, first: usize, mut lines: &mut [Line]) {
        let (each, least) = (basis.shape.lines(), TASK_WEIGHTS.div_ceil(BLOCK * basis.shape.width));
        let (blocks, claim) = (lines.len() / each, |len| take(&mut lines, len * each));
        self.threads.share(blocks, Grain { least, most: 8 * least }, claim, |range, lines| {
            with_simd!(self.isa, s => basis.encode(s, head, first + range.start, lines));
        });
    }

    /// Reads the head once, for its rows' coefficients along some directions.
    pub fn learn(&self, head: &Head, norms: &[f32], directions: Vec<f32>) -> Learnt {
        let (table, mut lines) = (head.table(), Vec::new());
        let count = directions.len() / table.width();
        let mut products = vec![0.0; count * SLAB_ROWS.min(table.rows())];
        lines.reserve_exact(norms.len() / BLOCK * count.div_ceil(2));
        for (start, norms) in (0..).step_by(SLAB_ROWS).zip(norms.chunks(SLAB_ROWS)) {
            let rows = start..table.rows().min(start + SLAB_ROWS);
            let mut products: Vec<_> = products.chunks_exact_mut(rows.len()).take(count).collect();
            self.project(&Head::new(table.slice(rows)), &directions, &mut products, true);
            for (first, norms) in (0..).step_by(BLOCK).zip(norms.chunks(BLOCK)) {
                let block: Vec<_> = products.iter().map(|products| &products[first..]).collect();
                lines.extend(block.chunks(2).map(|pair| coefficient_line(pair, norms)));
            }
        }
        Learnt { directions, lines }
    }
}
