//! What sampling has cost.

use serde::Serialize;

/// The work of a vocabulary's sampling calls since it was loaded. A recorded call that is screened counts once it has
/// run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counters {
    /// The hidden states.
    pub states: u64,
    /// The bytes of the head and of its sketch that were read, learning included. States that run together in a full
    /// scan read a row once between them.
    pub bytes_read: u64,
    /// The rows that screening scored exactly, for the states that did not fall back.
    pub rows_rescored: u64,
    /// With screening on, the states that took the full scan, for whatever reason.
    pub fallbacks: u64,
    /// The fallbacks that came of a logit above its bound.
    pub violations: u64,
}

impl Counters {
    pub(crate) fn of_bytes(bytes_read: u64) -> Counters {
        Counters { bytes_read, ..Counters::default() }
    }

    pub(crate) fn plus(self, other: Counters) -> Counters {
        Counters {
            states: self.states + other.states,
            bytes_read: self.bytes_read + other.bytes_read,
            rows_rescored: self.rows_rescored + other.rows_rescored,
            fallbacks: self.fallbacks + other.fallbacks,
            violations: self.violations + other.violations,
        }
    }

    /// With another part's work on the same states.
    pub(crate) fn beside(self, other: Counters) -> Counters {
        Counters {
            states: self.states.max(other.states),
            fallbacks: self.fallbacks.max(other.fallbacks),
            violations: self.violations.max(other.violations),
            ..self.plus(other)
        }
    }
}
