//! Telling a forked child from the process that made something. A child has none of its parent's threads, their locks may
//! be held for ever, and no GPU driver works in it.

use std::sync::OnceLock;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Process(u32);

impl Process {
    pub fn current() -> Self {
        Process(if cfg!(unix) { std::process::id() } else { 0 })
    }

    pub fn is_current(self) -> bool {
        self == Process::current()
    }
}

/// The first process to ask is the only one that may, as its drivers' state passes to its children.
pub(crate) fn may_use_gpus() -> bool {
    static FIRST: OnceLock<Process> = OnceLock::new();
    FIRST.get_or_init(Process::current).is_current()
}

pub(crate) const FORKED: &str = "no GPU works in a process that was forked from one that had looked for GPUs";
