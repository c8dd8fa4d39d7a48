//! Files mapped into memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use memmap2::Mmap;

use super::plane::{Memory, Plane};
use crate::error::{Result, ensure};

struct Mapping {
    bytes: Mmap,
    /// It is kept open, so that a file which replaces it under its name is not taken for a change.
    file: File,
    path: PathBuf,
    version: Version,
}

/// What a write to a file changes.
#[derive(PartialEq)]
struct Version {
    len: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(file: &File) -> io::Result<Self> {
        file.metadata().map(|found| Version { len: found.len(), modified: found.modified().ok() })
    }
}

impl Memory for Mapping {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn check_unchanged(&self) -> Result<()> {
        let is_same = Version::of(&self.file).is_ok_and(|now| now == self.version);
        ensure!(is_same, Io, "{} has changed since it was opened; open the model again", self.path.display());
        Ok(())
    }

    fn is_mapped(&self) -> bool {
        true
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: this is a shared, read-only mapping of a file, so dropped pages come back with the same bytes.
        let outcome = unsafe { self.bytes.unchecked_advise_range(advice, range.start, range.len()) };
        if let Err(error) = outcome {
            log::debug!("mapped pages stay resident: {error}");
        }
    }

    #[cfg(windows)]
    fn release(&self, range: std::ops::Range<usize>) {
        let bytes = &self.bytes[range];
        // SAFETY: the range is mapped. Unlocking pages that are not locked only takes them out of the working set, and
        // reports an error.
        unsafe { windows_sys::Win32::System::Memory::VirtualUnlock(bytes.as_ptr().cast(), bytes.len()) };
    }

    #[cfg(unix)]
    fn prefetch(&self, range: std::ops::Range<usize>) {
        if let Err(error) = self.bytes.advise_range(memmap2::Advice::WillNeed, range.start, range.len()) {
            log::debug!("mapped pages are not read ahead: {error}");
        }
    }
}

impl Plane {
    /// Maps a whole file for reading.
    pub fn map(path: &Path) -> io::Result<Plane> {
        let file = File::open(path)?;
        let version = Version::of(&file)?;
        // SAFETY: the mapping is only read. No program can stop another from changing the file under it. Each call
        // first checks that none has, and `Model::open` documents that a change during a call is not caught.
        let bytes = unsafe { Mmap::map(&file) }?;
        Ok(Plane::new(Mapping { bytes, file, path: path.into(), version }))
    }
}
