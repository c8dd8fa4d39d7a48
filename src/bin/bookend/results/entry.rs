//! A device's results, as a page shows them.

use super::{Device, Run, Timing};

/// One device of one run.
pub(super) struct Entry<'a> {
    pub run: &'a Run,
    pub index: usize,
    pub device: &'a Device,
    /// Escaped.
    pub title: String,
    /// The CSS class of its colour.
    pub class: String,
}

impl<'a> Entry<'a> {
    pub fn projections(&self) -> impl Iterator<Item = &'a Timing> {
        self.run.results_of(self.index).filter(|result| result.op == "project")
    }
}

pub(super) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
