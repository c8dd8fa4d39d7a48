//! Hearing of long tasks, and cancelling them.

use std::cell::Cell;
use std::ffi::{CString, c_char, c_void};

use super::boundary::{BookendStatus, given, guarded};
use super::options::BookendOptions;
use super::vocabulary::BookendVocabulary;
use crate::Progress;

/// Hears that `done` of `total` bytes of a task are done. It returns true to go on, and false to cancel. `task` is text
/// for people, which lasts until it returns.
pub type BookendProgress =
    Option<unsafe extern "C" fn(context: *mut c_void, task: *const c_char, done: u64, total: u64) -> bool>;

struct Listener {
    callback: BookendProgress,
    context: *mut c_void,
}

// SAFETY: the header says that the callback may be called with its context from any thread.
unsafe impl Send for Listener {}
// SAFETY: the same.
unsafe impl Sync for Listener {}

thread_local! {
    /// The answer to this thread's last report, which is asked for right after it.
    static CANCELS: Cell<bool> = const { Cell::new(false) };
}

impl Listener {
    fn hear(&self, Progress { task, done, total }: Progress<'_>) {
        let task = CString::new(task).unwrap_or_default();
        // SAFETY: the caller's duty, by the header.
        CANCELS
            .set(self.callback.is_some_and(|callback| !unsafe { callback(self.context, task.as_ptr(), done, total) }));
    }
}

/// Has `callback` hear of downloads, compression and loading inside `bookend_open` and `bookend_load`, and of the sketch
/// inside `bookend_finish_sketch`. It may be called from any thread, until the vocabulary is freed. A call that it
/// cancels returns `BOOKEND_STATUS_CANCELLED`, and leaves nothing but the part of a download that the next one resumes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bookend_options_progress(
    options: Option<&mut BookendOptions>,
    callback: BookendProgress,
    context: *mut c_void,
) -> BookendStatus {
    guarded(|| {
        let (options, listener) = (given("options", options)?, Listener { callback, context });
        options.engine =
            options.engine.clone().progress(move |progress| listener.hear(progress)).cancel_when(|| CANCELS.take());
        Ok(())
    })
}

/// Finishes the head's sketch, if that is still being built. Sampling never needs this, and works after it is cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn bookend_finish_sketch(vocabulary: Option<&BookendVocabulary>) -> BookendStatus {
    guarded(|| given("vocabulary", vocabulary)?.vocab.finish_sketch())
}

#[cfg(test)]
#[test]
fn a_callback_that_returns_false_cancels_the_call() {
    unsafe extern "C" fn go_on_once(calls: *mut c_void, _: *const c_char, _: u64, _: u64) -> bool {
        // SAFETY: the context is the test's counter.
        let calls = unsafe { &mut *calls.cast::<u32>() };
        *calls += 1;
        *calls == 1
    }
    let model = CString::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/families/llama")).unwrap();
    let (mut options, mut calls, mut out) = (BookendOptions::default(), 0u32, std::mem::MaybeUninit::uninit());
    options.engine = options.engine.device(crate::Device::Cpu);
    // SAFETY: the counter and the text outlive the calls, and `bookend_open` sets its output.
    unsafe {
        bookend_options_progress(Some(&mut options), Some(go_on_once), (&raw mut calls).cast());
        assert_eq!(
            super::vocabulary::bookend_open(model.as_ptr(), Some(&options), Some(&mut out)),
            BookendStatus::Cancelled
        );
        assert!(out.assume_init().is_none());
    }
    assert_eq!(calls, 2);
}
