//! Writing a file so that it appears whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::error::{Result, error};

/// Writes `parts`, one after another. A link is replaced too, as what it points to may be a model in the Hub's cache.
pub fn replace(path: &Path, parts: &[&[u8]]) -> Result<()> {
    let write = || {
        let mut replacement = Replacement::start(path)?;
        parts.iter().try_for_each(|bytes| replacement.file.write_all(bytes))?;
        replacement.finish()
    };
    write().map_err(|cause| error!(Io, "cannot write {}", path.display()).because(cause))
}

/// A file that is being written, and that nothing is left of unless it is finished.
pub struct Replacement {
    /// To write to.
    pub file: File,
    /// On Linux it has no name until it is whole, so that even a killed process leaves nothing.
    partial: Option<TempPath>,
    path: PathBuf,
}

/// Makes something under a new hidden name in the folder of `path`.
fn beside<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<(T, TempPath)> {
    Ok(tempfile::Builder::new().prefix(".bookend-").make_in(path.parent().unwrap_or(path), make)?.into_parts())
}

impl Replacement {
    /// # Errors
    /// If the folder cannot be written to, or something other than a file or a link is at `path`.
    pub fn start(path: &Path) -> io::Result<Self> {
        let (path, existing) = (std::path::absolute(path)?, fs::symlink_metadata(path).ok());
        let existing = existing.filter(|existing| !existing.is_symlink());
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is not an ordinary file"));
        }
        let (file, partial) = match unnamed::create(path.parent().unwrap_or(&path)) {
            Some(file) => (file, None),
            None => beside(&path, |name| File::create_new(name)).map(|(file, name)| (file, Some(name)))?,
        };
        if let Some(existing) = existing {
            file.set_permissions(existing.permissions())?;
        }
        Ok(Replacement { file, partial, path })
    }

    /// What a process that ends now should remove first.
    pub fn partial(&self) -> Option<&Path> {
        self.partial.as_deref()
    }

    /// # Errors
    /// If the file cannot be put in place. What was there then stays.
    pub fn finish(self) -> io::Result<()> {
        let Replacement { file, partial, path } = self;
        file.sync_all()?;
        let partial =
            partial.map_or_else(|| beside(&path, |name| unnamed::link(&file, name)).map(|made| made.1), Ok)?;
        drop(file);
        partial.persist(path).map_err(|failure| failure.error)
    }
}

#[cfg(target_os = "linux")]
mod unnamed {
    use std::fs::File;
    use std::os::fd::AsRawFd;
    use std::path::Path;

    use rustix::fs::{AtFlags, CWD, Mode, OFlags};

    const DESCRIPTORS: &str = "/proc/self/fd";

    /// `None` where the file system has no such files.
    pub fn create(folder: &Path) -> Option<File> {
        let file = rustix::fs::open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(0o666));
        file.ok().filter(|_| Path::new(DESCRIPTORS).exists()).map(File::from)
    }

    pub fn link(file: &File, name: &Path) -> std::io::Result<()> {
        Ok(rustix::fs::linkat(CWD, format!("{DESCRIPTORS}/{}", file.as_raw_fd()), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod unnamed {
    use std::fs::File;
    use std::path::Path;

    pub fn create(_: &Path) -> Option<File> {
        None
    }

    pub fn link(_: &File, _: &Path) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}
