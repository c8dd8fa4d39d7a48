//! Sorting ids, so that each distinct one is dealt with once.

use crate::memory;

/// An id that belongs to no group.
pub(crate) const SKIPPED: u32 = u32::MAX;

pub(crate) struct Groups {
    /// The distinct ids, in order.
    pub ids: Vec<u32>,
    /// For each position, where its id is among those, or [`SKIPPED`].
    pub slots: Vec<u32>,
}

impl Groups {
    pub fn new(ids: &[u32]) -> Self {
        let mut groups = Groups { ids: Vec::new(), slots: memory::filled(SKIPPED, ids.len()) };
        for position in crate::order::order_of(memory::copied(ids)).into_iter().map(|position| position as usize) {
            let id = ids[position];
            if id != SKIPPED {
                let new = (groups.ids.last() != Some(&id)).then_some(id);
                memory::extend(&mut groups.ids, new);
                groups.slots[position] = groups.ids.len() as u32 - 1;
            }
        }
        groups
    }
}
