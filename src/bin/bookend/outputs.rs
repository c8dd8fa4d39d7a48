//! Files that the command writes: none replaces an input, and none is left half written.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use atomic_write_file::AtomicWriteFile;

use crate::outcome::Outcome;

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

/// The one file that is being written, for a signal's handler to discard.
static UNFINISHED: Mutex<Option<AtomicWriteFile>> = Mutex::new(None);

fn unfinished() -> MutexGuard<'static, Option<AtomicWriteFile>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A file that neither a failure nor a signal leaves anything of.
pub struct Replacement {
    pub file: File,
}

impl Replacement {
    pub fn start(path: &Path) -> io::Result<Self> {
        static HANDLER: Once = Once::new();
        let discard = || {
            drop(unfinished().take());
            std::process::exit(INTERRUPTED);
        };
        HANDLER.call_once(|| _ = ctrlc::set_handler(discard));
        let started = bookend::bench::start_replacing(path)?;
        let file = started.as_file().try_clone()?;
        *unfinished() = Some(started);
        Ok(Replacement { file })
    }

    pub fn finish(self) -> io::Result<()> {
        unfinished().take().ok_or(io::ErrorKind::Interrupted)?.commit()
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        drop(unfinished().take());
    }
}

pub fn write(path: &Path, text: &str) -> Outcome {
    let write = || {
        let mut output = Replacement::start(path)?;
        output.file.write_all(text.as_bytes())?;
        output.finish()
    };
    Ok(write().map_err(|cause| format!("cannot write {}: {cause}", path.display()))?)
}
