//! New memory for a table or a sketch, which a GPU can share.
#![cfg_attr(windows, allow(unsafe_code))]

use super::Layout;
use super::plane::{Memory, Plane};
use crate::error::{Result, error};

/// DX12 places a buffer in whole blocks of this size.
const BLOCK: usize = 64 << 10;

/// Zeroed pages, in whole blocks from a page boundary on.
pub(crate) struct Fresh {
    pages: Allocation,
    len: usize,
}

impl Fresh {
    pub fn zeroed(bytes: u64) -> Option<Self> {
        let len = usize::try_from(bytes).ok()?;
        Some(Fresh { pages: allocate(len.checked_next_multiple_of(BLOCK)?)?, len })
    }

    pub(super) fn new(layout: Layout) -> Result<Self> {
        Fresh::zeroed(layout.bytes()).ok_or_else(|| error!(Unsupported, "there is no memory for a table of {layout}"))
    }

    pub fn contents(&self) -> &[u8] {
        &self.pages[..self.len]
    }

    pub fn contents_mut(&mut self) -> &mut [u8] {
        &mut self.pages[..self.len]
    }

    pub(super) fn into_plane(self) -> Plane {
        let len = self.len;
        Plane::new(self).part(0..len as u64)
    }
}

impl Memory for Fresh {
    fn bytes(&self) -> &[u8] {
        &self.pages
    }

    fn is_fresh(&self) -> bool {
        true
    }
}

#[cfg(unix)]
type Allocation = memmap2::MmapMut;

#[cfg(unix)]
fn allocate(len: usize) -> Option<Allocation> {
    let pages = memmap2::MmapMut::map_anon(len).ok()?;
    #[cfg(target_os = "linux")]
    if let Err(error) = pages.advise(memmap2::Advice::HugePage) {
        log::debug!("no huge pages: {error}");
    }
    Some(pages)
}

#[cfg(not(any(unix, windows)))]
type Allocation = Vec<u8>;

#[cfg(not(any(unix, windows)))]
fn allocate(len: usize) -> Option<Allocation> {
    bytemuck::try_zeroed_vec(len).ok()
}

#[cfg(windows)]
use virtual_alloc::{Allocation, allocate};

/// DX12 opens a heap on a region from `VirtualAlloc`, which memmap2's anonymous mappings are not.
#[cfg(windows)]
mod virtual_alloc {
    use std::ops::{Deref, DerefMut};
    use std::ptr::NonNull;

    use windows_sys::Win32::System::Memory::{
        MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
    };

    pub struct Allocation(NonNull<[u8]>);

    // SAFETY: it owns its bytes, as a `Box<[u8]>` does.
    unsafe impl Send for Allocation {}
    // SAFETY: as above.
    unsafe impl Sync for Allocation {}

    pub fn allocate(len: usize) -> Option<Allocation> {
        // SAFETY: with no address given, this touches no memory that is in use.
        let start = unsafe { VirtualAlloc(std::ptr::null(), len, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE) };
        Some(Allocation(NonNull::slice_from_raw_parts(NonNull::new(start.cast())?, len)))
    }

    impl Deref for Allocation {
        type Target = [u8];

        fn deref(&self) -> &[u8] {
            // SAFETY: the pages are committed, start as zeros and are ours until the drop.
            unsafe { self.0.as_ref() }
        }
    }

    impl DerefMut for Allocation {
        fn deref_mut(&mut self) -> &mut [u8] {
            // SAFETY: as above, and `self` is borrowed uniquely.
            unsafe { self.0.as_mut() }
        }
    }

    impl Drop for Allocation {
        fn drop(&mut self) {
            // SAFETY: this is the address that `VirtualAlloc` gave, and nothing borrows the pages any more.
            unsafe { VirtualFree(self.0.as_ptr().cast(), 0, MEM_RELEASE) };
        }
    }
}
