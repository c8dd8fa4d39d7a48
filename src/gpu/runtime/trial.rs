//! Finding out by trial whether a device runs anything, and what the faster shader variants need.

use super::{Gpu, Program, Recording, THREADS};
use crate::error::Result;

/// Those of `unpack2x16float` and of subgroups.
pub(crate) fn trials() -> [Program; 2] {
    ["measure/trial_half", "measure/trial_subgroup"].map(|entry| Program::new(entry).constant("THREADS", THREADS))
}

impl Gpu {
    /// The same device, with the abilities that it has shown.
    pub async fn tried(mut self) -> Result<Gpu> {
        let [half, subgroup] = trials();
        self.abilities.native_half = self.passes(half).await?;
        // Some shader compilers refuse subgroup operations that their adapter lists.
        self.abilities.subgroups = self.info.subgroups && self.passes(subgroup).await.unwrap_or(false);
        Ok(self)
    }

    /// Whether every thread of a trial turns its zero into a one.
    async fn passes(&self, trial: Program) -> Result<bool> {
        let mut recording = Recording::new(trial.label(), self.profile());
        let words = recording.output(THREADS).binding(4 * THREADS as u64);
        recording.clear(words.clone());
        recording.dispatch(trial, [(3, words)], [1, 1]);
        self.round_trip(recording, |bytes| bytes.chunks(4).all(|word| word == [1, 0, 0, 0])).await
    }
}
