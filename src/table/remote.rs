//! Tables whose bytes are not in host memory, and come a few rows at a time. A browser's are.

use std::any::Any;
use std::ops::Range;
use std::pin::Pin;

use super::plane::Memory;
use super::{Plane, Table};
use crate::error::{Result, ensure};
use kernels::ranges::cut;

/// The weights that are in memory at once: at most 8 MiB.
const STEP_WEIGHTS: usize = 2 << 20;

/// A read in progress. A browser's stays on its thread.
#[cfg(target_family = "wasm")]
pub(crate) type Pending<'a> = Pin<Box<dyn Future<Output = Result<Vec<u8>>> + 'a>>;
#[cfg(not(target_family = "wasm"))]
pub(crate) type Pending<'a> = Pin<Box<dyn Future<Output = Result<Vec<u8>>> + Send + 'a>>;

/// A file that is read in parts.
pub(crate) trait Source: Send + Sync {
    /// The bytes of `part`. The rest of `whole` is likely to be wanted next, in order.
    fn read(&self, part: Range<u64>, whole: Range<u64>) -> Pending<'_>;
}

/// Where a plane's bytes come from.
#[cfg_attr(not(target_family = "wasm"), allow(dead_code))]
pub(super) enum Origin {
    File(Box<dyn Source>),
    /// The rows of a table in a file, compressed as they come, with this scale on the whole table.
    Compressed(Table, f32),
}

impl Memory for Origin {
    fn bytes(&self) -> &[u8] {
        &[]
    }

    fn is_on_host(&self) -> bool {
        false
    }
}

impl Plane {
    pub(super) fn origin(&self) -> Option<&Origin> {
        (&*self.memory as &dyn Any).downcast_ref()
    }

    /// Part of its bytes, in host memory.
    pub async fn fetch(&self, part: Range<u64>) -> Result<Plane> {
        let Some(Origin::File(source)) = self.origin() else { return Ok(self.part(part)) };
        let (start, len) = (self.range.start + part.start, part.end - part.start);
        let bytes = source.read(start..start + len, self.range.clone()).await?;
        ensure!(bytes.len() as u64 == len, Io, "{} bytes came from offset {start}, not {len}", bytes.len());
        Ok(Plane::lent(bytes))
    }
}

impl Table {
    /// Whether the CPU can read it.
    pub(crate) fn is_on_host(&self) -> bool {
        self.weights.is_on_host()
    }

    /// Cuts rows into runs to [fetch](Table::fetch). All but the last are whole 4-byte words.
    pub(crate) fn steps(&self, rows: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<> {
        cut(rows, (STEP_WEIGHTS / self.width()).next_multiple_of(4))
    }

    /// Some rows, in host memory, with their scales.
    pub(crate) async fn fetch(&self, rows: Range<usize>) -> Result<Table> {
        let Some(Origin::Compressed(source, scale)) = self.weights.origin() else {
            return self.fetch_as_stored(rows).await;
        };
        let first = (self.weights.range.start / self.layout.row_bytes() as u64) as usize + rows.start;
        let stored = source.fetch_as_stored(first..first + rows.len()).await?;
        let compressed =
            stored.compress_from(self.format(), *scale, &crate::threads::Threads::Caller, &Default::default());
        compressed.map_err(|error| error.within(format_args!("counting from row {first}")))
    }

    async fn fetch_as_stored(&self, rows: Range<usize>) -> Result<Table> {
        Ok(Table { weights: self.weights.fetch(self.bytes_of(rows.clone())).await?, ..self.slice(rows) })
    }
}
