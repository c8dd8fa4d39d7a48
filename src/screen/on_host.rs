//! Making a sketch's lines on the CPU, and a sketch that stays in host memory.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use kernels::ranges::{cut, take};
use kernels::sketch::{BAND, Basis, Bounds, Line, Probe, Scan, coefficient_line, snap_to_levels};

use super::build::TASK;
use crate::cpu::{Cpu, Rescorer};
use crate::error::Result;
use crate::memory;
use crate::progress::Reporter;
use crate::table::{Fresh, Head, Table};
use crate::threads::{Grain, locked};

/// Weights in a task of encoding, about a tenth of a millisecond.
const TASK_WEIGHTS: usize = 1 << 16;
/// Weights between two reports of progress.
const STEP_WEIGHTS: usize = 1 << 22;
/// The rows whose products with new directions are held at once.
const SLAB_ROWS: usize = 256 * BAND;

/// Fills whole bands of a head's sketch, from band `first` on.
pub(super) fn encode(cpu: &Cpu, basis: &Basis, head: &Head, first: usize, mut lines: &mut [Line]) {
    let (table, each) = (head.table(), basis.shape.lines());
    let least = TASK_WEIGHTS.div_ceil(BAND * basis.shape.width);
    let bands = lines.len() / each;
    let claim = |len| take(&mut lines, len * each);
    cpu.threads.share(bands, Grain { least, most: 32 * least }, claim, |range, lines| {
        basis.encode(cpu.isa, &table.view(0..table.rows()), head.bias(), first + range.start, lines);
    });
}

/// Reports that a head's sketch has this many bands.
pub(super) fn report(reporter: &Reporter, head: &Head, bands: usize) -> Result<()> {
    reporter.report(TASK, head.bytes_of_rows(head.table().rows().min(bands * BAND)), head.table().size())
}

/// Directions that were learnt, and each band's lines of coefficients along them.
#[derive(Default)]
pub(super) struct Learnt {
    pub directions: Arc<[f32]>,
    pub lines: Vec<Line>,
    /// The most that a kernel's rounding changed a direction by.
    error: f32,
}

impl Learnt {
    /// Reads the table once. Unless `exact`, the directions move a little, to where the fast kernels' rounding leaves them
    /// alone, and are then not quite orthogonal.
    pub fn new(cpu: &Cpu, table: &Table, norms: &[f32], mut directions: Vec<f32>, exact: bool) -> Result<Self> {
        if !exact && table.format().may_round() {
            directions.chunks_exact_mut(table.width()).for_each(|direction| snap_to_levels(cpu.isa, direction));
        }
        let count = directions.len() / table.width();
        let mut lines = memory::with_capacity(table.rows().div_ceil(BAND) * count.div_ceil(2))?;
        let (mut scratch, mut error) = (cpu.scratch(), 0.0);
        for rows in cut(0..table.rows(), SLAB_ROWS) {
            let mut products = Vec::from_iter(scratch.floats(count * rows.len())?.chunks_exact_mut(rows.len()));
            let errors = cpu.project(&Head::new(table.slice(rows.clone())), &directions, &mut products, exact);
            error = errors.into_iter().fold(error, f32::max);
            for (first, norms) in (0..).step_by(BAND).zip(norms[rows].chunks(BAND)) {
                let band = Vec::from_iter(products.iter().map(|products| &products[first..]));
                lines.extend(band.chunks(2).map(|pair| coefficient_line(pair, norms)));
            }
        }
        Ok(Learnt { directions: directions.into(), lines, error })
    }
}

pub(super) struct HostSketch {
    lines: Fresh,
    learnt: Mutex<Arc<Learnt>>,
}

impl HostSketch {
    pub fn new(cpu: &Cpu, head: &Head, basis: &Basis, reporter: &Reporter) -> Result<Self> {
        let (bands, each) = (head.table().rows().div_ceil(BAND), basis.shape.lines());
        let bytes = bands.saturating_mul(each * size_of::<Line>());
        let mut lines = Fresh::zeroed(bytes as u64).ok_or_else(|| memory::lacking(bytes))?;
        let mut rest = lines.contents_mut().as_chunks_mut().0;
        for step in cut(0..bands, STEP_WEIGHTS.div_ceil(BAND * basis.shape.width)) {
            encode(cpu, basis, head, step.start, take(&mut rest, step.len() * each));
            report(reporter, head, step.end)?;
        }
        Ok(HostSketch { lines, learnt: Mutex::default() })
    }

    pub fn learnt(&self) -> Arc<Learnt> {
        locked(&self.learnt).clone()
    }

    pub fn adopt(&self, learnt: Learnt) {
        *locked(&self.learnt) = Arc::new(learnt);
    }

    /// A function that fills in the bounds of some bands. `None` if a state is too small or too large to bound.
    pub fn bounder(
        &self,
        cpu: &Cpu,
        basis: &Basis,
        rescorer: &Rescorer<'_>,
    ) -> Option<impl Fn(Range<usize>, &mut [Bounds<'_>]) + Sync> {
        let (isa, shape, learnt) = (cpu.isa, basis.shape, self.learnt());
        let probe = |state| basis.probe(isa, &learnt.directions, learnt.error, state);
        let probes: Vec<Probe> =
            rescorer.distinct_states().chunks_exact(shape.width).map(probe).collect::<Option<_>>()?;
        let learnt_lines = (learnt.directions.len() / shape.width).div_ceil(2);
        let lines = self.lines.contents().as_chunks().0;
        Some(move |bands: Range<usize>, bounds: &mut [Bounds<'_>]| {
            let scan = Scan {
                scale: rescorer.head.scale(),
                soft_cap: rescorer.head.soft_cap(),
                shape,
                lines: &lines[bands.start * shape.lines()..bands.end * shape.lines()],
                learnt: &learnt.lines[bands.start * learnt_lines..bands.end * learnt_lines],
                mask: rescorer.allowed.mask.as_deref().map(|mask| &mask[bands]),
            };
            scan.run(isa, &probes, bounds);
        })
    }
}
