//! Sorting ids, so that each distinct one is dealt with once.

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
        let mut order: Vec<_> = ids.iter().copied().zip(0..).filter(|&(id, _): &(u32, usize)| id != SKIPPED).collect();
        order.sort_unstable_by_key(|&(id, _)| id);
        let mut groups = Groups { ids: Vec::new(), slots: vec![SKIPPED; ids.len()] };
        for run in order.chunk_by(|a, b| a.0 == b.0) {
            run.iter().for_each(|&(_, position)| groups.slots[position] = groups.ids.len() as u32);
            groups.ids.push(run[0].0);
        }
        groups
    }
}
