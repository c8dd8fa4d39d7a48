//! Reading the head for its rows' coefficients along new directions, a slice at a time.

use super::Cpu;
use super::rounding::Rounded;
use crate::memory;
use crate::screen::{BLOCK, Line, coefficient_line, length, lesson_slices};
use crate::simd::with_simd;
use crate::table::{Head, Table};

/// Exact products of a batch take about this many times as long as rounded ones.
const EXACT_COST: usize = 3;

/// Directions that were learnt, and each block's lines of coefficients along them.
#[derive(Default)]
pub(crate) struct Learnt {
    pub directions: Vec<f32>,
    pub lines: Vec<Line>,
    /// The most that a kernel's rounding changed a direction by.
    pub error: f32,
}

pub(crate) struct Lesson {
    pub learnt: Learnt,
    exact: bool,
    rows_done: usize,
}

impl Lesson {
    /// Unless `exact`, the directions move a little, to where the fast kernels' rounding leaves them alone.
    pub fn new(cpu: &Cpu, table: &Table, mut directions: Vec<f32>, exact: bool) -> Self {
        for direction in directions.chunks_exact_mut(table.width()).filter(|_| !exact && table.format().may_round()) {
            with_simd!(cpu.isa, s => {
                for values in direction.as_chunks_mut().0 {
                    let Rounded { levels, step, .. } = Rounded::new(s, values, None);
                    *values = levels.map(|level| f32::from(level) * step);
                }
                let norm = length(s, direction);
                direction.iter_mut().for_each(|value| *value /= norm);
            });
        }
        Lesson { learnt: Learnt { directions, ..Learnt::default() }, exact, rows_done: 0 }
    }

    /// Reads the next slice, and says whether that was the last.
    pub fn advance(&mut self, cpu: &Cpu, table: &Table, norms: &[f32]) -> bool {
        let Learnt { directions, lines, error } = &mut self.learnt;
        let count = directions.len() / table.width();
        let slices = lesson_slices(count) * if self.exact && table.format().may_round() { EXACT_COST } else { 1 };
        let end = table.rows().min(self.rows_done + table.rows().div_ceil(slices).next_multiple_of(BLOCK));
        let rows = std::mem::replace(&mut self.rows_done, end)..end;

        let mut scratch = cpu.scratch();
        let mut products = Vec::from_iter(scratch.floats(count * rows.len()).chunks_exact_mut(rows.len()));
        let errors =
            cpu.project_rows((&Head::new(table.slice(rows.clone())), None), directions, &mut products, self.exact);
        *error = errors.into_iter().fold(*error, f32::max);
        let lacking = table.rows().div_ceil(BLOCK) * count.div_ceil(2) - lines.len();
        memory::reserve(lines, lacking);
        for (first, norms) in (0..).step_by(BLOCK).zip(norms[rows].chunks(BLOCK)) {
            let block = Vec::from_iter(products.iter().map(|products| &products[first..]));
            lines.extend(block.chunks(2).map(|pair| coefficient_line(pair, norms)));
        }
        end == table.rows()
    }
}
