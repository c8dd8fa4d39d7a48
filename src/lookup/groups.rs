//! Sorting ids, so that each distinct one is dealt with once.

use kernels::train::SKIPPED;

pub(crate) struct Groups {
    /// The distinct ids, in order.
    pub ids: Vec<u32>,
    /// For each position, where its id is among those, or [`SKIPPED`].
    pub slots: Vec<u32>,
}

impl Groups {
    pub fn new(ids: &[u32]) -> Self {
        let mut sorted = Vec::from_iter(ids.iter().copied().zip(0..));
        sorted.sort_unstable();
        let mut groups = Groups { ids: Vec::new(), slots: vec![SKIPPED; ids.len()] };
        for (id, position) in sorted.into_iter().filter(|&(id, _)| id != SKIPPED) {
            if groups.ids.last() != Some(&id) {
                groups.ids.push(id);
            }
            groups.slots[position] = groups.ids.len() as u32 - 1;
        }
        groups
    }
}
