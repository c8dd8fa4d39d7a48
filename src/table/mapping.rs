//! Files mapped into memory.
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

    fn is_mapped(&self) -> bool {
        true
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

    #[cfg(windows)]
    fn release(&self, range: std::ops::Range<usize>) {
        let bytes = &self.0[range];
        // SAFETY: the range is mapped. Unlocking pages that are not locked only takes them out of the working set, and
        // reports an error.
        unsafe { windows_sys::Win32::System::Memory::VirtualUnlock(bytes.as_ptr().cast(), bytes.len()) };
    }

    #[cfg(unix)]
    fn prefetch(&self, range: std::ops::Range<usize>) {
        if let Err(error) = self.0.advise_range(memmap2::Advice::WillNeed, range.start, range.len()) {
            log::debug!("mapped pages are not read ahead: {error}");
        }
    }
}

impl Plane {
    /// Maps a whole file for reading.
    pub fn map(file: &File) -> io::Result<Plane> {
        // SAFETY: the mapping is only read. No program can stop another from changing the file under it, so
        // `Model::open` documents that model files must stay as they are while in use.
        Ok(Plane::new(Mapping(unsafe { Mmap::map(file) }?)))
    }
}
