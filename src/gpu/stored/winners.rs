//! The kernels that `bookend tune` found fastest on an adapter.

use serde::{Deserialize, Serialize};

use crate::gpu::memory::Decoder;
use crate::gpu::ops::defaults;
use crate::gpu::ops::kernel::{Kernel, Kernels, class_of};
use crate::gpu::runtime::Profile;
use kernels::format::Format;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Winner<K = Kernel> {
    pub format: String,
    pub width: usize,
    pub batch: usize,
    /// Fastest first. A second follows one that rounds states.
    pub kernels: Vec<K>,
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
        let suits =
            |kernel: &Kernel| kernel.runs_with(self.profile.abilities) && !(self.exact && kernel.rounds(format));
        nearest.kernels.iter().copied().find(suits)
    }

    /// The winners, and the defaults where there are none.
    pub fn kernels(self, decoder: Decoder) -> Kernels {
        Kernels::by_class(|batch| {
            self.tuned(decoder.format, decoder.width, batch)
                .unwrap_or_else(|| defaults::kernel(self.profile, decoder, batch, self.exact))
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
    use crate::gpu::ops::candidates;

    #[derive(Serialize, Deserialize)]
    struct Tuning<K> {
        winners: Vec<Winner<K>>,
    }

    impl<K> Default for Tuning<K> {
        fn default() -> Self {
            Tuning { winners: Vec::new() }
        }
    }

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum StoredKernel {
        Known(Kernel),
        /// From another release.
        Other {
            #[serde(rename = "shader")]
            _name: String,
        },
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

    /// A kernel that is no candidate any more is left out, and so is a winner that has no other.
    fn read(path: &Path, adapter: &DeviceInfo) -> Result<Vec<Winner>> {
        let Tuning { winners: stored } = file::read(path, adapter)?;
        let mut winners = Vec::new();
        for Winner { format: name, width, batch, kernels } in stored {
            let format = name.parse()?;
            let known = kernels.into_iter().filter_map(|kernel| match kernel {
                StoredKernel::Known(kernel) => Some(kernel),
                StoredKernel::Other { .. } => None,
            });
            let mut kernels: Vec<_> = known.collect();
            ensure!(
                batch == class_of(batch) && kernels.iter().all(has_possible_sizes),
                Input,
                "it is damaged: {format} at batch {batch} has a size that is no power of two"
            );
            kernels.retain(|&kernel| candidates::include(kernel, adapter.kind, format, batch));
            if !kernels.is_empty() {
                winners.push(Winner { format: name, width, batch, kernels });
            }
        }
        Ok(winners)
    }

    fn has_possible_sizes(kernel: &Kernel) -> bool {
        let sizes = match *kernel {
            Kernel::Stream { lanes, teams, rows, tokens, .. } => [lanes, teams, rows, tokens],
            Kernel::Tiled { row_threads, token_threads, rows, tokens, .. } => {
                [row_threads, token_threads, rows, tokens]
            }
            Kernel::Matrices(matrices) => [matrices.side, matrices.threads, 1, 1],
        };
        sizes.into_iter().all(usize::is_power_of_two)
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
