//! A reference-counted range of host bytes.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::error::Result;

/// The host memory behind a [`Plane`].
pub(super) trait Memory: Any + Send + Sync {
    fn bytes(&self) -> &[u8];

    /// False for a [remote](super::remote) file.
    fn is_on_host(&self) -> bool {
        true
    }

    /// Lets the system take a range out of this process's resident memory. It still reads the same afterwards.
    fn release(&self, _range: Range<usize>) {}

    /// Says that a range will be read soon.
    fn prefetch(&self, _range: Range<usize>) {}

    /// Fails if it is a mapped file that has been written to.
    fn check_unchanged(&self) -> Result<()> {
        Ok(())
    }

    /// Whether it is a mapped file.
    fn is_mapped(&self) -> bool {
        false
    }

    /// Whether it is all of one allocation of fresh pages.
    fn is_fresh(&self) -> bool {
        false
    }
}

struct Lent<T>(T);

impl<T: AsRef<[u8]> + Send + Sync + 'static> Memory for Lent<T> {
    fn bytes(&self) -> &[u8] {
        self.0.as_ref()
    }
}

/// Part of a mapped file, of memory that we or the app allocated, or of a [remote](super::remote) file.
#[derive(Clone)]
pub(crate) struct Plane {
    pub(super) memory: Arc<dyn Memory>,
    pub(super) range: Range<u64>,
}

impl Plane {
    pub(super) fn new(memory: impl Memory + 'static) -> Self {
        Plane { range: 0..memory.bytes().len() as u64, memory: Arc::new(memory) }
    }

    pub fn lent(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Plane::new(Lent(bytes))
    }

    pub fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    pub fn is_on_host(&self) -> bool {
        self.memory.is_on_host()
    }

    /// It must be on the host.
    pub fn bytes(&self) -> &[u8] {
        &self.memory.bytes()[self.within(0..self.len() as usize)]
    }

    fn within(&self, range: Range<usize>) -> Range<usize> {
        self.range.start as usize + range.start..self.range.start as usize + range.end
    }

    /// Whether the two are the same place.
    pub fn is(&self, other: &Plane) -> bool {
        if self.is_on_host() && other.is_on_host() {
            std::ptr::eq(self.bytes(), other.bytes())
        } else {
            Arc::ptr_eq(&self.memory, &other.memory) && self.range == other.range
        }
    }

    /// The `len` bytes at `offset`, if the plane holds them.
    pub fn slice(&self, offset: u64, len: u64) -> Option<Plane> {
        offset.checked_add(len).filter(|&end| end <= self.len()).map(|end| self.part(offset..end))
    }

    pub(super) fn part(&self, range: Range<u64>) -> Plane {
        Plane { memory: self.memory.clone(), range: self.range.start + range.start..self.range.start + range.end }
    }

    pub(super) fn prefetch(&self, range: Range<usize>) {
        self.memory.prefetch(self.within(range));
    }

    /// Lets a range of a mapped file leave resident memory until it is next read.
    pub fn release(&self, range: Range<usize>) {
        self.memory.release(self.within(range));
    }

    /// Compares the bytes, and leaves none of a mapped file resident. Remote bytes count as different.
    pub fn equals(&self, other: &Plane) -> bool {
        const STEP: usize = 4 << 20;
        if !self.is_on_host() || !other.is_on_host() {
            return false;
        }
        let (ours, theirs) = (self.bytes(), other.bytes());
        ours.len() == theirs.len()
            && (0..ours.len()).step_by(STEP).all(|start| {
                let range = start..ours.len().min(start + STEP);
                let same = ours[range.clone()] == theirs[range.clone()];
                self.release(range.clone());
                other.release(range);
                same
            })
    }
}
