//! Files, and fresh pages, mapped into memory.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;

use memmap2::Mmap;

use super::plane::{Memory, Plane};

struct Mapping(Mmap);

impl Memory for Mapping {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        let advice = memmap2::UncheckedAdvice::DontNeed;
        // SAFETY: this is a shared, read-only mapping of a file, so dropped pages come back with the same bytes.
        let outcome = unsafe { self.0.unchecked_advise_range(advice, range.start, range.len()) };
        if let Err(error) = outcome {
            log::debug!("mapped pages stay resident: {error}");
        }
    }
}

/// Fresh, zeroed pages. They start on a page boundary, and on Linux they are asked to be huge ones.
pub(super) fn allocate(len: usize) -> io::Result<memmap2::MmapMut> {
    let pages = memmap2::MmapMut::map_anon(len)?;
    #[cfg(target_os = "linux")]
    if let Err(error) = pages.advise(memmap2::Advice::HugePage) {
        log::debug!("no huge pages: {error}");
    }
    Ok(pages)
}

impl Plane {
    /// Maps a whole file for reading.
    pub fn map(file: &File) -> io::Result<Plane> {
        // SAFETY: the mapping is only read. No program can stop another from changing the file under it, so
        // `Model::open` documents that model files must stay as they are while in use.
        Ok(Plane::new(Mapping(unsafe { Mmap::map(file) }?)))
    }
}
