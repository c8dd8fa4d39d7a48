//! Files on the local disk.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use super::{Store, locate};
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::table::Plane;

pub(super) struct Folder {
    path: PathBuf,
    /// The file that the caller named, whose name need not be Unicode.
    named: Option<OsString>,
}

impl Folder {
    /// The folder that is `path` or holds it, and the file's name. Links are not resolved: a Hub cache keeps the
    /// files of a model side by side only as links.
    pub fn around(path: &Path, is_folder: bool) -> Result<(Box<dyn Store>, Option<String>)> {
        if is_folder {
            return Ok((Box::new(Folder { path: snapshot(path).unwrap_or_else(|| path.into()), named: None }), None));
        }
        let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let named = path.file_name();
        let name: Option<String> = named.map(|name| name.to_string_lossy().into());
        // The tokenizer is in the folder above.
        let graph = named
            .and_then(|name| name.to_str())
            .filter(|name| locate::is_onnx(name) && parent.ends_with(locate::ONNX_FOLDER));
        if let (Some(name), Some(above)) = (graph, parent.parent()) {
            return Ok((
                Box::new(Folder { path: above.into(), named: None }),
                Some(format!("{}{name}", locate::ONNX_FOLDER)),
            ));
        }
        Ok((Box::new(Folder { path: parent.into(), named: named.map(Into::into) }), name))
    }

    fn join(&self, name: &str) -> PathBuf {
        match &self.named {
            Some(named) if named.to_string_lossy() == name => self.path.join(named),
            _ => self.path.join(name),
        }
    }
}

/// The current snapshot, if `path` is a model's folder in a Hub cache.
fn snapshot(path: &Path) -> Option<PathBuf> {
    let commit = fs::read_to_string(path.join("refs/main")).ok()?;
    Some(path.join("snapshots").join(commit.trim())).filter(|snapshot| snapshot.is_dir())
}

impl Store for Folder {
    fn list(&self) -> Result<Vec<String>> {
        let entries = fs::read_dir(&self.path).map_err(|cause| Error::from_cause(ErrorKind::Io, cause))?;
        let mut names: Vec<_> = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }

    fn list_local(&self) -> Vec<String> {
        self.list().unwrap_or_default()
    }

    fn is_local(&self, name: &str) -> bool {
        self.join(name).symlink_metadata().is_ok()
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.is_local(name).then(|| self.join(name))
    }

    fn open(&self, name: &str) -> Result<Option<Plane>> {
        self.is_local(name).then(|| map(&self.join(name))).transpose()
    }
}

pub(super) fn map(path: &Path) -> Result<Plane> {
    // Opening a pipe would wait for a writer.
    let found = fs::metadata(path).map_err(|cause| Error::from_cause(ErrorKind::Io, cause))?;
    ensure!(found.is_file(), Io, "it is not a regular file, so it cannot be mapped");
    Plane::map(path).map_err(|cause| Error::from_cause(ErrorKind::Io, cause))
}
