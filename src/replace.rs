//! Writing a file so that it appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use crate::error::{Result, error};

/// Writes `parts`, one after another. A link is replaced too, as what it points to may be a model in the Hub's cache.
pub fn replace(path: &Path, parts: &[&[u8]]) -> Result<()> {
    write(path, parts).map_err(|cause| error!(Io, "cannot write {}", path.display()).because(cause))
}

fn write(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let (path, existing) = (std::path::absolute(path)?, fs::symlink_metadata(path).ok());
    let existing = existing.filter(|existing| !existing.is_symlink());
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let folder = path.parent().unwrap_or(&path);
    let mut partial = tempfile::Builder::new().prefix(".bookend-").make_in(folder, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        partial.as_file().set_permissions(existing.permissions())?;
    }
    parts.iter().try_for_each(|bytes| partial.write_all(bytes))?;
    partial.as_file().sync_all()?;
    partial.into_temp_path().persist(path).map_err(|failure| failure.error)
}
