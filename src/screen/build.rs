//! Building a sketch, by the load or on a thread of its own. It serves once it is whole.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use crate::cpu::Cpu;
use crate::error::{Error, ErrorKind, Result};
use crate::progress::Reporter;
use crate::table::Head;
use crate::threads::{Background, MaybeSend};

pub(super) const TASK: &str = "building the sketch";
/// A head of up to this many weights takes about 10 ms, so the load does it.
const SMALL_HEAD: usize = 1 << 23;
/// Between two reports to a caller that waits.
const REPORT_TIME: Duration = Duration::from_millis(20);

pub(super) enum Build<T> {
    Done(T),
    OnThread(OnThread<T>),
}

pub(super) struct OnThread<T> {
    work: Background<Result<T>>,
    state: Arc<State>,
    table_bytes: u64,
}

#[derive(Default)]
struct State {
    bytes_done: AtomicU64,
    is_dropped: AtomicBool,
}

impl<T> Build<T> {
    /// Starts `work` on a thread. `None` if the load should do it instead: the head is small, or the app wants no further
    /// thread.
    pub fn start(
        cpu: &Cpu,
        head: &Head,
        work: impl FnOnce(&Cpu, &Reporter) -> Result<T> + MaybeSend + 'static,
    ) -> Option<Self>
    where
        T: Send + Sync + 'static,
    {
        let table = head.table();
        let is_small = table.rows().saturating_mul(table.width()) <= SMALL_HEAD;
        if is_small || !cpu.threads.allow_background() || cpu.threads.count() == 1 {
            return None;
        }
        let state = Arc::new(State::default());
        let (written, read) = (state.clone(), state.clone());
        let reporter = Reporter::default()
            .heard_by(move |progress| written.bytes_done.store(progress.done, Ordering::Relaxed))
            .cancelled_by(move || read.is_dropped.load(Ordering::Relaxed));
        // The pool stays free for tokens.
        let alone = cpu.alone();
        let work = Background::start(move || work(&alone, &reporter).inspect_err(warn_unless_cancelled))?;
        Some(Build::OnThread(OnThread { work, state, table_bytes: table.size() }))
    }

    /// `None` until it is whole, and for ever if the building failed.
    pub fn get(&self) -> Option<&T> {
        match self {
            Build::Done(built) => Some(built),
            Build::OnThread(thread) => thread.work.outcome()?.as_ref().ok(),
        }
    }

    /// Waits for the thread. A cancelled wait leaves it working.
    pub fn finish(&self, reporter: &Reporter) -> Result<()> {
        let Build::OnThread(OnThread { work, state, table_bytes }) = self else { return Ok(()) };
        while work.is_running() {
            let done = state.bytes_done.load(Ordering::Relaxed);
            if done < *table_bytes {
                reporter.report(TASK, done, *table_bytes)?;
            }
            work.wait_unless(|| true, REPORT_TIME);
        }
        match work.outcome() {
            Some(Ok(_)) => reporter.report(TASK, *table_bytes, *table_bytes),
            Some(Err(error)) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

fn warn_unless_cancelled(error: &Error) {
    if error.kind() != ErrorKind::Cancelled {
        log::warn!("the head is not screened: {error}");
    }
}

/// The work stops at its next report, and `work` is then dropped, which waits for that.
impl<T> Drop for OnThread<T> {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, Ordering::Relaxed);
    }
}
