//! The whole pages around a table's rows, for a GPU to read in place.

use std::ops::Range;

use super::fresh::Fresh;
use super::{Plane, Table};
use crate::error::Result;

/// The bytes of a mapped source that are resident at once during a copy.
const COPY_STEP: usize = 4 << 20;

pub(crate) fn page_size() -> usize {
    #[cfg(unix)]
    return rustix::param::page_size();
    #[cfg(not(unix))]
    4096
}

/// A range of addresses that stays mapped and readable while this value or a clone lives.
///
/// Its ends may hold other data than the table's, which only a driver may touch: no reference covers them.
#[derive(Clone)]
pub(crate) struct Pages {
    addresses: Range<usize>,
    /// Where the rows start in them.
    pub lead: usize,
    #[cfg_attr(not(windows), expect(dead_code, reason = "it keeps the pages mapped"))]
    owner: Plane,
}

impl Pages {
    pub fn start(&self) -> *mut std::ffi::c_void {
        std::ptr::with_exposed_provenance_mut(self.addresses.start)
    }

    pub fn len(&self) -> usize {
        self.addresses.len()
    }

    /// The start of the allocation, if it is one of our own that holds a table and nothing else.
    #[cfg(windows)]
    pub fn allocation(&self) -> Option<*const std::ffi::c_void> {
        self.owner.memory.is_fresh().then(|| self.owner.memory.bytes().as_ptr().cast())
    }
}

impl Table {
    /// The rows, widened to multiples of `alignment` at both ends, if all of that is sure to be mapped.
    pub(crate) fn pages(&self, rows: Range<usize>, alignment: usize) -> Option<Pages> {
        let around = |bytes: &[u8], alignment: usize| {
            let start = bytes.as_ptr().expose_provenance();
            start - start % alignment..(start + bytes.len()).next_multiple_of(alignment)
        };
        let (memory, row_bytes) = (self.weights.memory.bytes(), self.layout.row_bytes());
        let bytes = &memory[self.weights.range.clone()][rows.start * row_bytes..rows.end * row_bytes];
        let (mapped, addresses) = (around(memory, page_size()), around(bytes, alignment));
        let lead = bytes.as_ptr().addr() - addresses.start;
        (mapped.start <= addresses.start && addresses.end <= mapped.end).then(|| Pages {
            addresses,
            lead,
            owner: self.weights.clone(),
        })
    }

    /// Whether its bytes are in pages of our own, so that [`Table::copied`] would give a driver nothing easier.
    pub(crate) fn is_fresh(&self) -> bool {
        self.weights.memory.is_fresh()
    }

    /// The same table in fresh pages. A mapped source leaves resident memory as it goes.
    pub(crate) fn copied(&self) -> Result<Table> {
        let mut fresh = Fresh::new(self.layout)?;
        let steps = fresh.contents_mut().chunks_mut(COPY_STEP).zip(self.weights.bytes().chunks(COPY_STEP));
        for (step, (to, from)) in steps.enumerate() {
            to.copy_from_slice(from);
            // Reading a page maps its neighbours too, which may be in the step before.
            self.weights.release(step.saturating_sub(1) * COPY_STEP..step * COPY_STEP + from.len());
        }
        Ok(Table { weights: fresh.into_plane(), ..self.clone() })
    }
}
