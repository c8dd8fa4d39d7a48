//! Tables of weights, and the two ends of a model that are made from them.

mod compress;
mod copy;
mod doubt;
mod ends;
mod fresh;
#[cfg(not(target_family = "wasm"))]
mod mapping;
#[cfg(all(feature = "gpu", not(target_family = "wasm")))]
mod pages;
mod plane;
mod rearrange;
mod remote;
#[cfg(all(feature = "web", target_family = "wasm"))]
mod remote_passes;
mod repacked;
#[cfg(not(target_family = "wasm"))]
mod save;
mod scales;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use doubt::{Doubt, Unknown};
pub use ends::{Embedding, Head};
pub(crate) use fresh::Fresh;
pub(crate) use kernels::rows::{Layout, MAX_ROWS, Rows};
#[cfg(all(feature = "gpu", not(target_family = "wasm")))]
pub(crate) use pages::{Pages, page_size};
pub(crate) use plane::Plane;
#[cfg(all(feature = "web", target_family = "wasm"))]
pub(crate) use remote::{Pending, Source};
use repacked::Repacked;
#[cfg(not(target_family = "wasm"))]
pub(crate) use save::save;

use crate::error::{Result, ensure};
use kernels::format::Format;

/// `rows` x `width` weights in one [`Format`], row after row. Clones share the bytes.
#[derive(Clone)]
pub struct Table {
    layout: Layout,
    weights: Plane,
    scales: Option<Arc<Scales>>,
    /// The row of the scales' own table that this one starts at.
    first_scaled: usize,
    name: Option<String>,
    /// Only a vocabulary's own parts have this.
    repacked: Option<Repacked>,
}

/// A factor, and perhaps an offset, for each block of weights.
pub(crate) struct Scales {
    pub factors: Table,
    pub offsets: Option<Table>,
    /// The rows and the columns of a block.
    pub block: [usize; 2],
}

impl Table {
    /// Makes a table over the app's own bytes, without copying them. They may have any alignment.
    ///
    /// `bytes` can be a `Vec<u8>`, an `Arc<[u8]>`, a `&'static [u8]`, or a type of the app's that lends part of a
    /// mapping. It must lend the same bytes every time.
    ///
    /// ```
    /// use bookend::{Format, Table};
    ///
    /// let table = Table::from_bytes(vec![0u8; 10 * 34], Format::Q8_0, 10, 32)?;
    /// assert_eq!(table.size(), 340);
    /// # Ok::<(), bookend::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the length does not match the shape, or the shape is empty, past a limit or not whole blocks.
    pub fn from_bytes(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        format: Format,
        rows: usize,
        width: usize,
    ) -> Result<Self> {
        Table::over(Plane::lent(bytes), Layout::new(format, rows as u64, width as u64)?)
    }

    /// Makes an F32 table over the app's own floats, without copying them.
    ///
    /// # Errors
    /// As for [`Table::from_bytes`].
    pub fn from_f32(weights: impl AsRef<[f32]> + Send + Sync + 'static, rows: usize, width: usize) -> Result<Self> {
        struct AsBytes<T>(T);
        impl<T: AsRef<[f32]>> AsRef<[u8]> for AsBytes<T> {
            fn as_ref(&self) -> &[u8] {
                bytemuck::cast_slice(self.0.as_ref())
            }
        }
        Table::from_bytes(AsBytes(weights), Format::F32, rows, width)
    }

    pub(crate) fn over(weights: Plane, layout: Layout) -> Result<Self> {
        let (found, expected) = (weights.len(), layout.bytes());
        ensure!(found == expected, Input, "a table of {layout} takes {expected} bytes, but there are {found}");
        Ok(Table { layout, weights, scales: None, first_scaled: 0, name: None, repacked: None })
    }

    pub(crate) fn named(self, name: &str) -> Self {
        Table { name: Some(name.into()), ..self }
    }

    /// The number of rows: one for each token id.
    pub fn rows(&self) -> usize {
        self.layout.rows
    }

    /// The weights in a row.
    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// How the weights are stored.
    pub fn format(&self) -> Format {
        self.layout.format
    }

    /// The bytes that the table takes, with its scales.
    pub fn size(&self) -> u64 {
        self.layout.bytes()
            + self.scales.as_deref().map_or(0, |scales| scales.size(self.first_scaled..self.first_scaled + self.rows()))
    }

    /// The tensor's name, if the table came from a file.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// Whether the two are the same bytes in memory, read the same way.
    pub(crate) fn is(&self, other: &Table) -> bool {
        self.layout == other.layout && self.weights.is(&other.weights) && self.scaled_like(other)
    }

    /// Whether the two hold the same weights in the same format.
    pub(crate) fn equals(&self, other: &Table) -> bool {
        self.layout == other.layout && self.scaled_like(other) && self.weights.equals(&other.weights)
    }

    /// Fails if a file that it is mapped from has been written to.
    pub(crate) fn check_unchanged(&self) -> Result<()> {
        // Scales are mostly in the file of their weights, but those may have been copied.
        let scales = self.scales.as_deref().map(|scales| &scales.factors.weights);
        let elsewhere = scales.filter(|scales| !Arc::ptr_eq(&scales.memory, &self.weights.memory));
        [&self.weights].into_iter().chain(elsewhere).try_for_each(|plane| plane.memory.check_unchanged())
    }

    fn scaled_like(&self, other: &Table) -> bool {
        self.scales == other.scales && self.first_scaled == other.first_scaled
    }

    /// Some of the rows, over the same bytes.
    pub(crate) fn slice(&self, rows: Range<usize>) -> Table {
        Table {
            layout: Layout { rows: rows.len(), ..self.layout },
            weights: self.weights.part(self.bytes_of(rows.clone())),
            first_scaled: self.first_scaled + rows.start,
            repacked: self.repacked.as_ref().map(|repacked| repacked.slice(rows.start)),
            ..self.clone()
        }
    }

    fn bytes_of(&self, rows: Range<usize>) -> Range<u64> {
        let row_bytes = self.layout.row_bytes() as u64;
        rows.start as u64 * row_bytes..rows.end as u64 * row_bytes
    }

    /// Asks the system to start reading a row of a mapped file, unless a repacked copy is read in its place.
    pub(crate) fn prefetch(&self, row: usize) {
        let row_bytes = self.layout.row_bytes();
        if self.repacked.is_none() {
            self.weights.prefetch(row * row_bytes..(row + 1) * row_bytes);
        }
    }

    /// Lets rows of a mapped file leave resident memory until they are next read.
    pub(crate) fn release(&self, rows: Range<usize>) {
        let row_bytes = self.layout.row_bytes();
        self.weights.release(rows.start * row_bytes..rows.end * row_bytes);
    }

    pub(crate) fn view(&self, rows: Range<usize>) -> Rows<'_> {
        let row_bytes = self.layout.row_bytes();
        let bytes = &self.weights.bytes()[rows.start * row_bytes..rows.end * row_bytes];
        let scales = self.scales.as_deref().map(|scales| scales.view(self.first_scaled + rows.start));
        let repacked = self.repacked.as_ref().map(|repacked| repacked.view(rows.start));
        Rows::new(Layout { rows: rows.len(), ..self.layout }, bytes, scales, repacked)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Table({})", self.layout)
    }
}
