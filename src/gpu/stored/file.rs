//! An adapter's JSON files in the tuning folder.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::device::DeviceInfo;
use crate::error::{Result, ensure, error};

const SCHEMA: u32 = 1;
/// Goes up when a projection shader changes so much that its old times say nothing.
const SHADERS: u32 = 1;
const MOST_BYTES: u64 = 4 << 20;

/// The keys that say what a file is for, and beside them those of `T`.
#[derive(Serialize, Deserialize)]
struct File<T> {
    schema: u32,
    shaders: u32,
    adapter: String,
    backend: String,
    driver: String,
    #[serde(flatten)]
    contents: T,
}

/// Each adapter has its own files on each backend. `None` if there is no folder for them.
pub(super) fn path(adapter: &DeviceInfo, extension: &str) -> Option<PathBuf> {
    let chosen = std::env::var_os("BOOKEND_TUNING_DIR").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    let folder = chosen.or_else(|| Some(dirs::data_local_dir()?.join("bookend").join("tuning")))?;
    let name = format!("{} {}", adapter.backend, adapter.name).to_lowercase();
    let words: Vec<_> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    Some(folder.join(format!("{:.100}.{extension}", words.join("-"))))
}

/// The default if there is no file.
pub(super) fn read<T: DeserializeOwned + Default>(path: &Path, adapter: &DeviceInfo) -> Result<T> {
    match std::fs::metadata(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(T::default()),
        // Opening a pipe would wait for a writer.
        Ok(found) if !found.is_file() => return Err(error!(Io, "it is not an ordinary file")),
        _ => {}
    }
    let mut text = String::new();
    let outcome = std::fs::File::open(path).and_then(|file| file.take(MOST_BYTES).read_to_string(&mut text));
    outcome.map_err(|cause| error!(Io, "it cannot be read").because(cause))?;
    let file: File<T> = serde_json::from_str(text.trim_start_matches('\u{FEFF}'))
        .map_err(|cause| error!(Input, "it is damaged").because(cause))?;
    ensure!((file.schema, file.shaders) == (SCHEMA, SHADERS), Input, "it is for another version of bookend");
    let found = [&file.adapter, &file.backend, &file.driver];
    let ours = [&adapter.name, &adapter.backend, &adapter.driver];
    ensure!(found == ours, Input, "it is stale: it is for {found:?}, and this is {ours:?}");
    Ok(file.contents)
}

pub(super) fn write(path: &Path, adapter: &DeviceInfo, contents: impl Serialize) -> Result<()> {
    let DeviceInfo { name, backend, driver, .. } = adapter.clone();
    let file = File { schema: SCHEMA, shaders: SHADERS, adapter: name, backend, driver, contents };
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)
            .map_err(|cause| error!(Io, "cannot make {}", folder.display()).because(cause))?;
    }
    crate::replace::replace(path, &[format!("{:#}\n", serde_json::json!(file)).as_bytes()])
}
