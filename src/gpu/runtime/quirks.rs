//! Ways for tests to make a well-behaved driver act like a bad one. They are all off outside tests.

use std::time::Duration;

use web_time::Instant;

use super::{Gpu, Program};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Quirks {
    /// How far into its buffers an uploaded table starts.
    pub lead: usize,
    /// Allocating a table of more bytes fails.
    pub memory: Option<u64>,
    pub sharing: Sharing,
    /// The compiler takes the first text for the second.
    pub misreads: Option<[&'static str; 2]>,
    /// No compilation ends until this is false again.
    pub compiler_hangs: bool,
    /// What each round trip adds to the [clock](Gpu::now).
    #[cfg(test)]
    pub trip_delay: Option<Duration>,
    /// Submissions succeed, and run no dispatch.
    pub runs_nothing: bool,
    /// No answer is checked, for a driver that has no GPU behind it.
    pub is_trusted: bool,
    /// What the two timestamps of a pass read.
    pub timestamps: Option<[u64; 2]>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Sharing {
    #[default]
    Works,
    /// Only memory of the driver's own is shared.
    RefusesImports,
    IsRefused,
    /// It succeeds, and shows other memory.
    ShowsZeros,
}

impl Gpu {
    /// What the compiler reads.
    pub(super) fn source_of(&self, program: &Program) -> String {
        while self.quirks().compiler_hangs {
            std::thread::sleep(Duration::from_millis(1));
        }
        let source = match self.quirks().misreads {
            Some([right, wrong]) => program.source().replace(right, wrong),
            None => program.source(),
        };
        #[cfg(test)]
        let source = self.watching(program, source);
        source
    }

    /// The clock that times this device.
    pub fn now(&self) -> Instant {
        let now = Instant::now();
        #[cfg(test)]
        let now = now + self.quirks().trip_delay.unwrap_or_default() * self.trips() as u32;
        now
    }

    #[cfg(not(test))]
    #[inline(always)]
    pub fn quirks(&self) -> Quirks {
        Quirks::default()
    }

    #[cfg(test)]
    pub fn quirks(&self) -> Quirks {
        *self.quirks.lock().unwrap()
    }

    #[cfg(test)]
    pub fn set_quirks(&self, quirks: Quirks) {
        *self.quirks.lock().unwrap() = quirks;
    }
}
