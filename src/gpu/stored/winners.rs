//! The kernels that `bookend tune` found fastest on an adapter.

use serde::{Deserialize, Serialize};

use crate::format::Format;
use crate::gpu::memory::Decoder;
use crate::gpu::ops::kernel::{Kernel, Kernels, class_of};
use crate::gpu::runtime::Profile;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Winner {
    pub format: String,
    pub width: usize,
    pub batch: usize,
    /// Fastest first. A second follows one that rounds states.
    pub kernels: Vec<Kernel>,
}

/// What a device may choose among.
#[derive(Clone, Copy)]
pub(crate) struct Choice<'a> {
    pub winners: &'a [Winner],
    pub profile: Profile,
    /// Whether states must stay f32.
    pub exact: bool,
}

impl Choice<'_> {
    /// The best winner that can run, at the nearest width that was tuned. One over twice as far off says little.
    pub fn tuned(self, format: Format, width: usize, batch: usize) -> Option<Kernel> {
        let distance = |winner: &&Winner| (winner.width as f64 / width as f64).log2().abs();
        let alike =
            self.winners.iter().filter(|winner| winner.format == format.name() && winner.batch == class_of(batch));
        let nearest =
            alike.filter(|winner| distance(winner) <= 1.0).min_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        let suits = |kernel: &Kernel| kernel.runs_with(self.profile.abilities) && !(self.exact && kernel.rounds());
        nearest.kernels.iter().copied().find(suits)
    }

    /// The winners, and the defaults where there are none.
    pub fn kernels(self, decoder: Decoder) -> Kernels {
        Kernels::by_class(|batch| {
            self.tuned(decoder.format, decoder.width, batch)
                .unwrap_or_else(|| Kernel::choose(self.profile, decoder, batch))
        })
    }
}

#[cfg(not(target_family = "wasm"))]
pub(crate) use on_disk::{load, path, save};

#[cfg(target_family = "wasm")]
pub(crate) fn load(_: &crate::DeviceInfo) -> Vec<Winner> {
    Vec::new()
}

#[cfg(not(target_family = "wasm"))]
mod on_disk {
    use std::path::{Path, PathBuf};

    use super::super::file;
    use super::*;
    use crate::DeviceInfo;
    use crate::error::{Result, ensure};

    #[derive(Default, Serialize, Deserialize)]
    struct Tuning {
        winners: Vec<Winner>,
    }

    pub fn path(adapter: &DeviceInfo) -> Option<PathBuf> {
        file::path(adapter, "json")
    }

    /// Empty if there is no file. One that is stale or damaged is ignored, with a warning.
    pub fn load(adapter: &DeviceInfo) -> Vec<Winner> {
        let Some(path) = path(adapter) else { return Vec::new() };
        read(&path, adapter).unwrap_or_else(|error| {
            log::warn!("the tuning in {} is ignored: {error}; run `bookend tune` again, or delete it", path.display());
            Vec::new()
        })
    }

    fn read(path: &Path, adapter: &DeviceInfo) -> Result<Vec<Winner>> {
        let Tuning { winners } = file::read(path, adapter)?;
        for Winner { format, batch, kernels, .. } in &winners {
            let format = format.parse()?;
            let is_known = |kernel: &Kernel| kernel.is_candidate(adapter.kind, format, *batch);
            ensure!(
                *batch == class_of(*batch) && kernels.iter().all(is_known),
                Input,
                "it is damaged: {format} at batch {batch} has an unknown kernel"
            );
        }
        Ok(winners)
    }

    /// Adds to the winners that are stored, in place of those for the same cases.
    pub fn save(path: &Path, adapter: &DeviceInfo, new: Vec<Winner>) -> Result<()> {
        let mut winners = read(path, adapter).unwrap_or_default();
        let case = |winner: &Winner| (winner.format.clone(), winner.width, winner.batch);
        winners.retain(|old| new.iter().all(|new| case(new) != case(old)));
        winners.extend(new);
        file::write(path, adapter, Tuning { winners })
    }
}
