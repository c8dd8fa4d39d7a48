//! Statuses, the last error, and checked views of the caller's pointers.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::error::{ErrorKind, Result, ensure, error};

/// How a call ended. More values may be added.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BookendStatus {
    /// It worked.
    Ok = 0,
    /// An argument is wrong.
    Input = 1,
    /// A file could not be found, read or downloaded.
    Io = 2,
    /// A model's files are damaged.
    Model = 3,
    /// The request is past a limit, or in a format that bookend does not read, or memory ran out.
    Unsupported = 4,
    /// A device could not be had.
    Device = 5,
    /// A bug in bookend.
    Internal = 6,
    /// The progress callback cancelled it.
    Cancelled = 7,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The message of this thread's last failure, or an empty one. It lasts until the thread's next failure.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_last_error() -> *const c_char {
    LAST_ERROR.try_with(|message| message.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn bookend_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Runs the body of a function, and turns its error or its panic into a status.
pub(super) fn guarded(call: impl FnOnce() -> Result<()>) -> BookendStatus {
    let (status, message) = match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => return BookendStatus::Ok,
        Ok(Err(error)) => {
            let status = match error.kind() {
                ErrorKind::Input => BookendStatus::Input,
                ErrorKind::Io => BookendStatus::Io,
                ErrorKind::Model => BookendStatus::Model,
                ErrorKind::Device => BookendStatus::Device,
                ErrorKind::Cancelled => BookendStatus::Cancelled,
                _ => BookendStatus::Unsupported,
            };
            (status, error.to_string())
        }
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            (BookendStatus::Internal, format!("bookend panicked: {}", text.unwrap_or("no message")))
        }
    };
    _ = LAST_ERROR.try_with(|last| last.replace(c_text(&message)));
    status
}

pub(super) fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

pub(super) fn given<T>(name: &str, handle: Option<T>) -> Result<T> {
    handle.ok_or_else(|| error!(Input, "`{name}` is null"))
}

/// Drops a handle. Nothing can be done about a panic there but to stop it.
pub(super) fn free<T>(handle: Option<Box<T>>) {
    _ = catch_unwind(AssertUnwindSafe(|| drop(handle)));
}

/// The length of an array of `shape`, if one can be at that address.
fn length<T>(name: &str, start: *const T, shape: [usize; 2]) -> Result<usize> {
    let len = shape[0].checked_mul(shape[1]).filter(|&len| len <= isize::MAX as usize / size_of::<T>());
    let len = len.ok_or_else(|| error!(Input, "`{name}` would have {} x {} values", shape[0], shape[1]))?;
    ensure!(len == 0 || !start.is_null(), Input, "`{name}` is null");
    ensure!(start.is_aligned(), Input, "`{name}` is not aligned to {} bytes", align_of::<T>());
    Ok(len)
}

/// # Safety
/// Unless null, `start` points to an array of `shape`, which nothing changes during `'a`.
pub(super) unsafe fn array<'a, T>(name: &str, start: *const T, shape: [usize; 2]) -> Result<&'a [T]> {
    // SAFETY: the pointer is aligned and not null, and the rest is the caller's duty.
    length(name, start, shape).map(|len| if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, len) } })
}

/// Room for results, which C may have left uninitialised. It stays untouched until a call has passed its checks.
pub(super) struct Output<'a, T>(&'a mut [MaybeUninit<T>]);

impl<'a, T: Copy + bytemuck::Zeroable> Output<'a, T> {
    /// Zeroes it, for a call that writes in place.
    pub fn zeroed(self) -> &'a mut [T] {
        self.0.fill(MaybeUninit::new(T::zeroed()));
        // SAFETY: every value has just been written.
        unsafe { self.0.assume_init_mut() }
    }

    /// Fills it from its start, and leaves zeros after the values.
    pub fn write(self, values: impl IntoIterator<Item = T>) {
        self.zeroed().iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
    }
}

/// # Safety
/// Unless null, `start` points to room for `shape`, which nothing else uses during `'a`.
pub(super) unsafe fn output<'a, T>(name: &str, start: *mut T, shape: [usize; 2]) -> Result<Output<'a, T>> {
    let len = length(name, start, shape)?;
    // SAFETY: the pointer is aligned and not null, and the rest is the caller's duty.
    Ok(Output(if len == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(start.cast(), len) } }))
}

/// # Safety
/// Unless null, `start` points to text that ends with a zero, which nothing changes during `'a`.
pub(super) unsafe fn text<'a>(name: &str, start: *const c_char) -> Result<&'a str> {
    ensure!(!start.is_null(), Input, "`{name}` is null");
    // SAFETY: the pointer is not null, and the rest is the caller's duty.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| error!(Input, "`{name}` is not UTF-8"))
}

#[cfg(test)]
#[test]
fn a_panic_becomes_a_status_and_a_message() {
    assert_eq!(guarded(|| panic!("row {}\0", 7)), BookendStatus::Internal);
    // SAFETY: the message lasts until this thread's next failure.
    assert_eq!(unsafe { text("message", bookend_last_error()) }.unwrap(), "bookend panicked: row 7\\0");
}
