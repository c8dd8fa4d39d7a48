//! The kernels that `bookend tune` found fastest on an adapter, and the file that keeps them.

use serde::{Deserialize, Serialize};

use super::shader::Decoder;
use super::tuning::Kernel;

/// The kernels are the same from this many tokens on.
pub(crate) const LARGEST_CLASS: usize = 64;

/// The batch that stands for all those that take the same kernel.
pub(crate) fn class_of(batch: usize) -> usize {
    batch.min(LARGEST_CLASS).next_power_of_two()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Winner {
    pub format: String,
    pub width: usize,
    pub batch: usize,
    /// Fastest first. A second follows one that rounds states.
    pub kernels: Vec<Kernel>,
}

/// The winners for a format and a batch, at the nearest width that was tuned. One over twice as far off says little.
pub(super) fn find(winners: &[Winner], decoder: Decoder, batch: usize) -> &[Kernel] {
    let distance = |winner: &&Winner| (winner.width as f64 / decoder.width as f64).log2().abs();
    let alike =
        winners.iter().filter(|winner| winner.format == decoder.format.name() && winner.batch == class_of(batch));
    let nearest = alike.filter(|winner| distance(winner) <= 1.0).min_by(|a, b| distance(a).total_cmp(&distance(b)));
    nearest.map_or(&[], |winner| &winner.kernels)
}

#[cfg(not(target_family = "wasm"))]
pub(crate) use file::{load, path, save};

/// A browser keeps none.
#[cfg(target_family = "wasm")]
pub(crate) fn load(_: &crate::DeviceInfo) -> Vec<Winner> {
    Vec::new()
}

#[cfg(not(target_family = "wasm"))]
mod file {
    use std::io::{ErrorKind, Read};
    use std::path::{Path, PathBuf};

    use super::*;
    use crate::DeviceInfo;
    use crate::error::{Result, ensure, error};

    const SCHEMA: u32 = 1;
    /// Goes up when a projection shader changes so much that its old times say nothing.
    const SHADERS: u32 = 1;
    const MOST_BYTES: u64 = 4 << 20;

    #[derive(Serialize, Deserialize)]
    struct File {
        schema: u32,
        shaders: u32,
        adapter: String,
        backend: String,
        driver: String,
        winners: Vec<Winner>,
    }

    /// Each adapter has a file on each backend.
    pub fn path(adapter: &DeviceInfo) -> Option<PathBuf> {
        let chosen = std::env::var_os("BOOKEND_TUNING_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        let folder = chosen.or_else(|| Some(dirs::data_local_dir()?.join("bookend").join("tuning")))?;
        let name = format!("{} {}", adapter.backend, adapter.name).to_lowercase();
        let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
        Some(folder.join(format!("{:.100}.json", words.join("-"))))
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
        match std::fs::metadata(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            // Opening a pipe would wait for a writer.
            Ok(found) if !found.is_file() => return Err(error!(Io, "it is not an ordinary file")),
            _ => {}
        }
        let mut text = String::new();
        let outcome = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_string(&mut text));
        outcome.map_err(|cause| error!(Io, "{cause}"))?;
        let file: File = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
            .map_err(|cause| error!(Input, "it is damaged: {cause}"))?;
        ensure!((file.schema, file.shaders) == (SCHEMA, SHADERS), Input, "it is for another version of bookend");
        let (found, ours) =
            ([&file.adapter, &file.backend, &file.driver], [&adapter.name, &adapter.backend, &adapter.driver]);
        ensure!(found == ours, Input, "it is stale: it is for {found:?}, and this is {ours:?}");
        for Winner { format, batch, kernels, .. } in &file.winners {
            let format = format.parse()?;
            let is_known = |kernel: &Kernel| kernel.is_candidate(adapter.kind, format, *batch);
            ensure!(
                *batch == class_of(*batch) && kernels.iter().all(is_known),
                Input,
                "it is damaged: {format} at batch {batch} has an unknown kernel"
            );
        }
        Ok(file.winners)
    }

    /// Adds to the winners that are stored, in place of those for the same cases.
    pub fn save(path: &Path, adapter: &DeviceInfo, new: Vec<Winner>) -> Result<()> {
        let mut winners = read(path, adapter).unwrap_or_default();
        let case = |winner: &Winner| (winner.format.clone(), winner.width, winner.batch);
        winners.retain(|old| new.iter().all(|new| case(new) != case(old)));
        winners.extend(new);
        let DeviceInfo { name, backend, driver, .. } = adapter.clone();
        let file = File { schema: SCHEMA, shaders: SHADERS, adapter: name, backend, driver, winners };
        if let Some(folder) = path.parent() {
            std::fs::create_dir_all(folder).map_err(|cause| error!(Io, "cannot make {}: {cause}", folder.display()))?;
        }
        crate::replace::replace(path, &[format!("{:#}\n", serde_json::json!(file)).as_bytes()])
    }
}
