//! The backward pass of a gather.

use kernels::Isa;
use kernels::vectors::largest;

use crate::engine::setup::Engine;
use crate::error::{Result, ensure};
use crate::lookup::{Grid, Groups, Lookup, RowLayout, Terms, check_ids};
use crate::memory;
use crate::table::Layout;
use kernels::format::Format;

/// The gradient of the rows that a gather used.
#[derive(Clone, Debug, PartialEq)]
pub struct SparseGradient {
    ids: Vec<u32>,
    rows: Vec<f32>,
    width: usize,
}

impl SparseGradient {
    /// The distinct rows of the table that have a gradient, in order.
    pub fn ids(&self) -> &[u32] {
        &self.ids
    }

    /// Their gradients, as `[id][width]`.
    pub fn rows(&self) -> &[f32] {
        &self.rows
    }

    /// The same, to scale or clip.
    pub fn rows_mut(&mut self) -> &mut [f32] {
        &mut self.rows
    }

    /// Drops the rows that `keep` refuses, so that a step leaves them as they are.
    pub fn retain(&mut self, mut keep: impl FnMut(u32) -> bool) {
        let (width, mut kept) = (self.width, 0);
        for at in 0..self.ids.len() {
            if keep(self.ids[at]) {
                self.ids[kept] = self.ids[at];
                self.rows.copy_within(at * width..(at + 1) * width, kept * width);
                kept += 1;
            }
        }
        self.ids.truncate(kept);
        self.rows.truncate(kept * width);
    }

    /// Fails unless it is finite, and suits a table.
    pub(super) fn check(&self, table: Layout) -> Result<()> {
        ensure!(
            self.width == table.width,
            Input,
            "the gradient is {} wide, but the table is {}",
            self.width,
            table.width
        );
        check_ids(&self.ids, "table", table.rows)?;
        for (id, row) in self.ids.iter().zip(self.rows.chunks_exact(self.width)) {
            ensure!(largest(Isa::best(), row).is_finite(), Input, "the gradient of row {id} is not finite");
        }
        Ok(())
    }
}

/// The gradients of a lookup's vectors, checked against a table's shape.
pub(super) struct Backward<'a> {
    lookup: &'a Lookup,
    gradients: &'a [f32],
    grid: Grid,
    /// The rows that it gathered, if they were multiplied.
    pub factors: Option<Vec<f32>>,
}

impl<'a> Backward<'a> {
    pub fn new(lookup: &'a Lookup, gradients: &'a [f32], layout: RowLayout, [rows, width]: [usize; 2]) -> Result<Self> {
        Layout::new(Format::F32, rows as u64, width as u64)?;
        lookup.check(rows)?;
        let grid = layout.grid(("gradients", gradients.len()), Format::F32, lookup.tokens(), width)?;
        Ok(Backward { lookup, gradients, grid, factors: None })
    }

    fn without_table(self) -> Result<Self> {
        let remedy = "use TrainableTable's calls, or Hashing::summed";
        ensure!(!self.lookup.bags().multiplies, Input, "the gradient of a product of rows needs those rows; {remedy}");
        Ok(self)
    }

    pub async fn sparse(&self, engine: &Engine) -> Result<SparseGradient> {
        let (Groups { ids, slots }, width) = (Groups::new(&self.lookup.rows_with_gradient()?), self.grid.width);
        let mut rows = memory::filled(0.0, ids.len() * width)?;
        self.add(engine, &slots, &mut memory::collected(rows.chunks_exact_mut(width))?).await;
        Ok(SparseGradient { ids, rows, width })
    }

    /// `dense` has the table's shape.
    pub async fn dense(&self, engine: &Engine, dense: &mut [f32]) -> Result<()> {
        let Groups { ids, slots } = Groups::new(&self.lookup.rows_with_gradient()?);
        self.add(engine, &slots, &mut rows_of(dense, self.grid.width, &ids)?).await;
        Ok(())
    }

    async fn add(&self, engine: &Engine, slots: &[u32], sums: &mut [&mut [f32]]) {
        let (ways, factors) = (self.lookup.bags().ways, self.factors.as_deref());
        let terms = Terms { gradients: self.gradients, grid: self.grid, slots, ways, factors };
        let done = match engine.training_gpu() {
            Some(gpu) => gpu.add_terms(terms, sums).await,
            None => 0,
        };
        if done < self.grid.tokens {
            engine.cpu.add_terms(terms.part(done..self.grid.tokens), sums);
        }
    }
}

/// The rows of some distinct ids, which are in order.
pub(super) fn rows_of<'a>(table: &'a mut [f32], width: usize, ids: &[u32]) -> Result<Vec<&'a mut [f32]>> {
    let (mut rows, mut next) = (table.chunks_exact_mut(width), 0);
    let mut found = memory::with_capacity(ids.len())?;
    found.extend(ids.iter().filter_map(|&id| rows.nth((id - std::mem::replace(&mut next, id + 1)) as usize)));
    Ok(found)
}

impl Engine {
    /// The backward pass of a gather from a table of `[rows, width]`: from the gradients of the tokens' vectors to that
    /// of each distinct row. A row's terms are added in the order of their tokens, so the result never varies. An
    /// embedding's scale is the caller's to apply.
    ///
    /// It runs on a GPU that was asked for, with the CPU behind it, and otherwise on the CPU.
    ///
    /// ```
    /// # use bookend::*;
    /// let (engine, lookup) = (Engine::new(Options::default())?, Lookup::new(&[7, 0, 7, 2]).padding(0));
    /// let gradient = engine.sparse_gradient(&lookup, &[1.0, 2.0, 3.0, 5.0], RowLayout::TOKEN_FIRST, [10, 1])?;
    /// assert_eq!((gradient.ids(), gradient.rows()), (&[2, 7][..], &[5.0, 4.0][..]));
    /// # Ok::<(), bookend::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an id or a length does not suit the shape, or the lookup multiplies rows.
    #[cfg(not(target_family = "wasm"))]
    pub fn sparse_gradient(
        &self,
        lookup: &Lookup,
        gradients: &[f32],
        layout: RowLayout,
        shape: [usize; 2],
    ) -> Result<SparseGradient> {
        pollster::block_on(self.sparse_gradient_async(lookup, gradients, layout, shape))
    }

    /// Sums gradients where a caller cannot block.
    ///
    /// # Errors
    /// As for `Engine::sparse_gradient`.
    pub async fn sparse_gradient_async(
        &self,
        lookup: &Lookup,
        gradients: &[f32],
        layout: RowLayout,
        shape: [usize; 2],
    ) -> Result<SparseGradient> {
        Backward::new(lookup, gradients, layout, shape)?.without_table()?.sparse(self).await
    }

    /// The same, added into `dense`, which is `[rows][width]`. No other row of it is touched.
    ///
    /// # Errors
    /// As for [`Engine::sparse_gradient`]. Nothing is changed then.
    #[cfg(not(target_family = "wasm"))]
    pub fn add_gradient(
        &self,
        lookup: &Lookup,
        gradients: &[f32],
        layout: RowLayout,
        shape: [usize; 2],
        dense: &mut [f32],
    ) -> Result<()> {
        pollster::block_on(self.add_gradient_async(lookup, gradients, layout, shape, dense))
    }

    /// Adds gradients where a caller cannot block.
    ///
    /// # Errors
    /// As for `Engine::add_gradient`.
    pub async fn add_gradient_async(
        &self,
        lookup: &Lookup,
        gradients: &[f32],
        layout: RowLayout,
        shape: [usize; 2],
        dense: &mut [f32],
    ) -> Result<()> {
        let backward = Backward::new(lookup, gradients, layout, shape)?.without_table()?;
        RowLayout::TOKEN_FIRST.grid(("dense", dense.len()), Format::F32, shape[0], shape[1])?;
        backward.dense(self, dense).await
    }
}
