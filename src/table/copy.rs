//! Copies of a table in new memory: as it lies, or repacked.

use kernels::ranges::{cut, take};
use kernels::rows::Repacking;

use super::repacked::Repacked;
use super::{Fresh, Plane, Table};
use crate::error::Result;
use crate::progress::Reporter;
use crate::threads::{Grain, Threads};

/// The bytes of a mapped source that are resident at once during a copy.
const COPY_STEP: usize = 4 << 20;

impl Table {
    /// The same table in fresh pages. A mapped source leaves resident memory as it goes.
    pub(crate) fn copied(&self) -> Result<Table> {
        let mut fresh = Fresh::new(self.layout)?;
        self.copy_to(fresh.contents_mut());
        Ok(Table { weights: fresh.into_plane(), ..self.clone() })
    }

    /// The same in other memory, which has just the length of its weights.
    #[cfg_attr(target_vendor = "apple", allow(dead_code))]
    pub(crate) fn copied_into(&self, mut memory: impl AsRef<[u8]> + AsMut<[u8]> + Send + Sync + 'static) -> Table {
        self.copy_to(memory.as_mut());
        Table { weights: Plane::lent(memory), ..self.clone() }
    }

    fn copy_to(&self, memory: &mut [u8]) {
        let steps = memory.chunks_mut(COPY_STEP).zip(self.weights.bytes().chunks(COPY_STEP));
        for (step, (to, from)) in steps.enumerate() {
            to.copy_from_slice(from);
            // Reading a page maps its neighbours too, which may be in the step before.
            self.weights.release(step.saturating_sub(1) * COPY_STEP..step * COPY_STEP + from.len());
        }
    }

    /// Whether its bytes are a file's, which take no memory once they are released.
    pub(crate) fn is_mapped(&self) -> bool {
        self.weights.memory.is_mapped()
    }

    /// If it is repacked, the rows that lie mixed together.
    pub(crate) fn panel_rows(&self) -> Option<usize> {
        self.repacked.as_ref().map(Repacked::panel_rows)
    }

    /// The same table, with a copy that the CPU reads in place of its own bytes. A mapped source leaves resident memory as
    /// it goes. `None` if there is no memory for the copy.
    pub(crate) fn repacked(
        &self,
        repacking: Repacking,
        threads: &Threads,
        reporter: &Reporter,
    ) -> Result<Option<Table>> {
        let (rows, row_bytes, lanes) = (self.rows(), self.layout.row_bytes(), repacking.panel_rows);
        let fresh = Fresh::zeroed(rows.next_multiple_of(lanes) as u64 * row_bytes as u64);
        let Some(mut fresh) = fresh else {
            log::warn!("there is no memory to repack a table of {}, so it stays mapped", self.layout);
            return Ok(None);
        };
        let (mut rest, step_rows) = (fresh.contents_mut(), COPY_STEP.div_ceil(row_bytes).next_multiple_of(lanes));
        for step in cut(0..rows, step_rows) {
            let source = self.view(step.clone()).bytes;
            let claim = |panels: usize| take(&mut rest, panels * lanes * row_bytes);
            threads.share(step.len().div_ceil(lanes), Grain { least: 4, most: 16 }, claim, |panels, out| {
                repacking.repack(&source[panels.start * lanes * row_bytes..], row_bytes, out);
            });
            // Reading a page maps its neighbours too, which may be in the step before.
            self.release(step.start.saturating_sub(step_rows)..step.end);
            reporter.report("repacking", self.bytes_of(step).end, self.layout.bytes())?;
        }
        Ok(Some(Table { repacked: Some(Repacked::new(fresh.into_plane(), repacking)), ..self.clone() }))
    }
}
