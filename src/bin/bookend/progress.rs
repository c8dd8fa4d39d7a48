//! The progress bar, on stderr when that is a terminal.

use std::sync::{Mutex, PoisonError};

use bookend::Progress;
use indicatif::{ProgressBar, ProgressStyle};

pub fn bar() -> impl Fn(Progress<'_>) + Send + Sync {
    let current = Mutex::new(None);
    move |progress| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = current.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
            let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(progress.total).with_style(style).with_message(progress.task.escape_debug().to_string())
        });
        bar.set_position(progress.done);
        if progress.done == progress.total {
            bar.finish_and_clear();
            *current = None;
        }
    }
}
