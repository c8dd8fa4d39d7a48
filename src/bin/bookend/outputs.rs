//! Files that the command writes: none replaces an input, and none is left half written.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, Once, PoisonError};

use bookend::bench::Replacement;

use crate::Outcome;

/// The status of a process that Ctrl-C has ended.
const INTERRUPTED: i32 = 130;

/// Refuses an output that is one of the inputs, by any path or link.
pub fn check_apart(out: &Path, inputs: impl IntoIterator<Item = impl AsRef<Path>>) -> Outcome {
    // Comparing opens both, and opening a pipe would wait.
    let is_out =
        |input: &Path| out.is_file() && input.is_file() && same_file::is_same_file(out, input).unwrap_or(false);
    match inputs.into_iter().find(|input| is_out(input.as_ref())) {
        Some(input) => {
            Err(format!("the output {} would replace the input {}", out.display(), input.as_ref().display()).into())
        }
        None => Ok(()),
    }
}

/// Starts a file that a signal leaves nothing of.
pub fn start(path: &Path) -> io::Result<Replacement> {
    static PARTIAL: Mutex<Option<PathBuf>> = Mutex::new(None);
    static HANDLER: Once = Once::new();
    let partial = || PARTIAL.lock().unwrap_or_else(PoisonError::into_inner);
    let replacement = Replacement::start(path)?;
    if let Some(name) = replacement.partial() {
        *partial() = Some(name.into());
        let clean_up = move || {
            _ = partial().as_ref().map(std::fs::remove_file);
            std::process::exit(INTERRUPTED);
        };
        HANDLER.call_once(|| _ = ctrlc::set_handler(clean_up));
    }
    Ok(replacement)
}

pub fn write(path: &Path, text: &str) -> Outcome {
    let written =
        start(path).and_then(|mut output| output.file.write_all(text.as_bytes()).and_then(|()| output.finish()));
    Ok(written.map_err(|cause| format!("cannot write {}: {cause}", path.display()))?)
}
