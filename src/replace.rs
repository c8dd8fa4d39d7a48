//! Writing a file so that it appears whole or not at all.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

use crate::error::{Result, error};

/// Writes `parts`, one after another. A link is replaced too, as what it points to may be a model in the Hub's cache.
pub fn replace(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let write = || {
        let mut file = start_replacing(path)?;
        parts.iter().try_for_each(|bytes| file.write_all(bytes))?;
        file.commit()
    };
    write().map_err(|cause| error!(Io, "cannot write {}", path.display()).because(cause))
}

/// A file that nothing is left of unless it is committed. On Linux it has no name until then, so that holds for a killed
/// process too.
///
/// # Errors
/// If the folder cannot be written to, or something other than a file or a link is at `path`.
pub fn start_replacing(path: &Path) -> io::Result<AtomicWriteFile> {
    let existing = fs::symlink_metadata(path).ok().filter(|existing| !existing.is_symlink());
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let options = &mut AtomicWriteFile::options();
    // A link's own mode would let everyone write.
    #[cfg(unix)]
    atomic_write_file::unix::OpenOptionsExt::preserve_mode(options, existing.is_some());
    options.open(path)
}
