//! A table that learns.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::gradient::{Backward, SparseGradient, rows_of};
use super::optimizer::Optimizer;
use crate::device::DeviceInfo;
use crate::engine::setup::Engine;
use crate::error::{Result, error};
use crate::gpu::serve::TrainableOnGpu;
use crate::lookup::{Bags, Grid, Lookup, RowLayout, Step, Value};
use crate::memory;
use crate::table::{Embedding, Layout, Table};
use kernels::format::Format;
use kernels::gather::Source;

/// An f32 table that an optimiser changes, from [`Engine::trainable`].
///
/// It has one copy, on one device. If that is a GPU and it is lost, every later call that needs its rows is an error:
/// save the table from time to time.
///
/// ```
/// # use bookend::*;
/// let mut table = Engine::new(Options::default())?.trainable(&Table::from_f32([1.0; 6], 3, 2)?)?;
/// let (lookup, mut rows) = (Lookup::new(&[2]), [0.0; 2]);
/// let gradient = table.gradient(&lookup, &[1.0, -2.0], RowLayout::TOKEN_FIRST)?;
/// table.step(&gradient, Optimizer::sgd(0.5))?;
/// table.embed_into(&lookup, RowLayout::TOKEN_FIRST, &mut rows)?;
/// assert_eq!(rows, [0.5, 2.0]);
/// # Ok::<(), bookend::Error>(())
/// ```
pub struct TrainableTable {
    engine: Engine,
    layout: Layout,
    store: Store,
    adam_steps: u64,
}

enum Store {
    /// Adam's moments are kept only for the rows that have had a gradient.
    Host {
        weights: Vec<f32>,
        moments: HashMap<u32, Vec<f32>>,
    },
    Gpu(TrainableOnGpu),
}

fn zeros(layout: Layout) -> Result<Vec<f32>> {
    let weights = layout.rows.checked_mul(layout.width).and_then(|len| bytemuck::try_zeroed_vec(len).ok());
    weights.ok_or_else(|| error!(Unsupported, "there is no memory for a table of {layout}"))
}

impl Engine {
    /// Copies a table of any format into a trainable one in f32. It lives on a GPU that was asked for, by device or by
    /// the embedding's placement, and otherwise on the host.
    ///
    /// # Errors
    /// If there is no memory for it, it is past the GPU's budget, or a placement that was asked for cannot be had.
    #[cfg(not(target_family = "wasm"))]
    pub fn trainable(&self, table: &Table) -> Result<TrainableTable> {
        pollster::block_on(self.trainable_async(table))
    }

    /// Makes a trainable table where a caller cannot block.
    ///
    /// # Errors
    /// As for `Engine::trainable`.
    pub async fn trainable_async(&self, table: &Table) -> Result<TrainableTable> {
        // This refuses a table that lacks its scales.
        let (source, layout) = (Embedding::new(table.clone()), Layout { format: Format::F32, ..table.layout() });
        crate::Model::from_tables(Some(source.clone()), None)?;
        source.check()?;
        self.check_trainable(layout)?;
        let (mut weights, ids) = (zeros(layout)?, memory::collected(0..layout.rows as u32)?);
        let (grid, out) = (Grid::plain(layout.rows, layout.width), bytemuck::cast_slice_mut(&mut weights));
        self.cpu.gather(source.source(), Bags::plain(&ids), grid, out);
        let made = |store| TrainableTable { engine: self.clone(), layout, store, adam_steps: 0 };
        if let Some(gpu) = self.training_gpu() {
            let table = Table::from_f32(weights, layout.rows, layout.width)?;
            return Ok(made(Store::Gpu(gpu.trainable(table, self.options.gpu_budget).await?)));
        }
        Ok(made(Store::Host { weights, moments: HashMap::new() }))
    }

    fn check_trainable(&self, layout: Layout) -> Result<()> {
        use crate::Tier;
        let (tier, is_on_gpu) =
            (self.options.wishes().embedding, self.training_device().kind != crate::DeviceKind::Cpu);
        match (tier, self.options.gpu_budget) {
            (Some(Tier::Shared), _) => Err(error!(Device, "a trainable table cannot have the shared placement")),
            (Some(Tier::Device), _) if !is_on_gpu => {
                Err(error!(Device, "a trainable table cannot have the device placement, as the device is the CPU"))
            }
            (_, Some(budget)) if is_on_gpu && layout.bytes() > budget => Err(error!(
                Device,
                "a trainable table of {layout} takes {} bytes, past the GPU budget of {budget}",
                layout.bytes()
            )),
            _ => Ok(()),
        }
    }
}

impl TrainableTable {
    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The weights in a row.
    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// The device that holds it.
    pub fn device(&self) -> DeviceInfo {
        self.engine.training_device()
    }

    /// Gathers as [`Vocabulary::embed_into`](crate::Vocabulary::embed_into) does.
    ///
    /// # Errors
    /// If an id or a length is wrong, and then nothing is written; or if its GPU has failed.
    #[cfg(not(target_family = "wasm"))]
    pub fn embed_into<T: Value>(&self, lookup: &Lookup, layout: RowLayout, out: &mut [T]) -> Result<()> {
        pollster::block_on(self.embed_into_async(lookup, layout, out))
    }

    /// The gradient of the rows that a lookup used, as [`Engine::sparse_gradient`] gives it. The lookup may multiply rows.
    ///
    /// # Errors
    /// If an id or a length is wrong, or rows are needed and its GPU has failed.
    #[cfg(not(target_family = "wasm"))]
    pub fn gradient(&self, lookup: &Lookup, gradients: &[f32], layout: RowLayout) -> Result<SparseGradient> {
        pollster::block_on(self.gradient_async(lookup, gradients, layout))
    }

    /// Moves the rows that have a gradient, and no others. On a GPU, the first Adam step allocates twice the table.
    ///
    /// # Errors
    /// If the gradient does not suit the table or is not finite, or a setting is out of range, and then nothing is
    /// changed; or if its GPU fails.
    #[cfg(not(target_family = "wasm"))]
    pub fn step(&mut self, gradient: &SparseGradient, optimizer: Optimizer) -> Result<()> {
        pollster::block_on(self.step_async(gradient, optimizer))
    }

    /// An ordinary table with the weights as they are now, to make a [`Model`](crate::Model) of.
    ///
    /// # Errors
    /// If there is no memory for the copy, or its GPU has failed.
    #[cfg(not(target_family = "wasm"))]
    pub fn freeze(&self) -> Result<Table> {
        pollster::block_on(self.freeze_async())
    }

    /// Saves the weights as [`Table::save`] does. Adam's moments are not saved.
    ///
    /// # Errors
    /// As for [`Table::save`], or if its GPU has failed.
    #[cfg(not(target_family = "wasm"))]
    pub fn save(&self, path: impl AsRef<std::path::Path>, tensor: &str) -> Result<()> {
        match &self.store {
            Store::Host { weights, .. } => {
                crate::table::save(path.as_ref(), tensor, self.layout, bytemuck::cast_slice(weights))
            }
            Store::Gpu(_) => self.freeze()?.save(path, tensor),
        }
    }

    /// Gathers where a caller cannot block.
    ///
    /// # Errors
    /// As for `TrainableTable::embed_into`.
    pub async fn embed_into_async<T: Value>(&self, lookup: &Lookup, layout: RowLayout, out: &mut [T]) -> Result<()> {
        let grid = layout.grid(("out", out.len()), T::FORMAT, lookup.tokens(), self.width())?;
        lookup.check(self.rows())?;
        self.gather(lookup.bags(), grid, bytemuck::cast_slice_mut(out)).await
    }

    /// Sums gradients where a caller cannot block.
    ///
    /// # Errors
    /// As for `TrainableTable::gradient`.
    pub async fn gradient_async(
        &self,
        lookup: &Lookup,
        gradients: &[f32],
        layout: RowLayout,
    ) -> Result<SparseGradient> {
        let mut backward = Backward::new(lookup, gradients, layout, [self.rows(), self.width()])?;
        if lookup.bags().multiplies {
            backward.factors = Some(self.plain_rows(lookup.rows()).await?);
        }
        backward.sparse(&self.engine).await
    }

    /// Takes a step where a caller cannot block. On a GPU, a future that is dropped half way leaves the table failed.
    ///
    /// # Errors
    /// As for `TrainableTable::step`.
    pub async fn step_async(&mut self, gradient: &SparseGradient, optimizer: Optimizer) -> Result<()> {
        let step = optimizer.step(self.adam_steps)?;
        gradient.check(self.layout)?;
        match &mut self.store {
            Store::Host { weights, moments } => {
                step_on_host(&self.engine, step, gradient, (weights, self.layout.width), moments)?
            }
            Store::Gpu(table) => table.step(step, gradient.ids(), gradient.rows()).await?,
        }
        self.adam_steps += u64::from(step.adam.is_some());
        Ok(())
    }

    /// Copies the weights where a caller cannot block.
    ///
    /// # Errors
    /// As for `TrainableTable::freeze`.
    pub async fn freeze_async(&self) -> Result<Table> {
        Table::from_f32(self.plain_rows(&memory::collected(0..self.rows() as u32)?).await?, self.rows(), self.width())
    }

    async fn plain_rows(&self, ids: &[u32]) -> Result<Vec<f32>> {
        let mut rows = zeros(Layout { rows: ids.len(), ..self.layout })?;
        self.gather(Bags::plain(ids), Grid::plain(ids.len(), self.width()), bytemuck::cast_slice_mut(&mut rows))
            .await?;
        Ok(rows)
    }

    async fn gather(&self, bags: Bags<'_>, grid: Grid, out: &mut [u8]) -> Result<()> {
        match &self.store {
            Store::Host { weights, .. } => {
                self.engine.cpu.gather(Source::floats(weights, self.width()), bags, grid, out)
            }
            Store::Gpu(table) => table.gather(bags, grid, out).await?,
        }
        Ok(())
    }
}

fn step_on_host(
    engine: &Engine,
    step: Step,
    gradient: &SparseGradient,
    (weights, width): (&mut [f32], usize),
    moments: &mut HashMap<u32, Vec<f32>>,
) -> Result<()> {
    let ids = gradient.ids();
    // Every allocation comes before the first change. A moment of zero is the same as none.
    if step.adam.is_some() {
        moments.try_reserve(ids.len()).map_err(|_| memory::lacking(ids.len() * size_of::<(u32, Vec<f32>)>()))?;
        for &id in ids {
            if let Entry::Vacant(entry) = moments.entry(id) {
                entry.insert(memory::filled(0.0, 2 * width)?);
            }
        }
    }
    let (mut taken, mut rows) = (memory::filled(Vec::new(), ids.len())?, Vec::new());
    let weights = rows_of(weights, width, ids)?;
    memory::reserve(&mut rows, ids.len())?;
    let mut swap = |taken: &mut [Vec<f32>]| {
        for (id, taken) in ids.iter().zip(taken).filter(|_| step.adam.is_some()) {
            moments.entry(*id).and_modify(|kept| std::mem::swap(kept, taken));
        }
    };
    swap(&mut taken);
    rows.extend(weights.into_iter().zip(&mut taken).map(|(row, moments)| [row, &mut moments[..]]));
    engine.cpu.update(step, &mut rows, gradient.rows(), width);
    swap(&mut taken);
    Ok(())
}

impl std::fmt::Debug for TrainableTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TrainableTable({} on {})", self.layout, self.device())
    }
}
