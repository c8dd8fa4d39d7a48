//! Tables for id spaces that are too large to give each id a row. What a trained table means rests on these formulas,
//! so they may never change.

use crate::error::{Result, ensure};
use crate::memory;
use crate::sample::mix;
use crate::table::MAX_ROWS;

const MOST_HASHES: u32 = 16;

/// How 64-bit ids share the rows of a small table.
///
/// ```
/// use bookend::Hashing;
///
/// let hashing = Hashing::quotient_remainder(1_000_000, 1000)?;
/// assert_eq!(hashing.rows(), 2000);
/// assert_eq!(hashing.lookup(&[123_456])?.rows(), [456, 1123]);
/// # Ok::<(), bookend::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Hashing {
    rows: u64,
    scheme: Scheme,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scheme {
    Hashes { count: u32, seed: u64 },
    Division { ids: u64, divisor: u64, multiplies: bool },
}

impl Hashing {
    /// A token's vector is the sum of `count` rows. Row `j` is `mix(mix(mix(seed) ^ j) ^ id) % rows`, where `mix(x)` is
    /// the first output of SplitMix64 from the state `x`.
    ///
    /// # Errors
    /// If `count` is not from 1 to 16, or `rows` is zero or past the limit of a table.
    pub fn hashes(rows: usize, count: u32, seed: u64) -> Result<Self> {
        ensure!((1..=MOST_HASHES).contains(&count), Input, "{count} hashes were asked for; use 1 to {MOST_HASHES}");
        Hashing::new(rows as u64, Scheme::Hashes { count, seed })
    }

    /// For the ids below `ids`. A token's vector is the product, value by value, of row `id % divisor` and row
    /// `divisor + id / divisor`. No two ids have the same pair, and a divisor near the root of `ids` takes fewest rows.
    ///
    /// # Errors
    /// If either is zero, or the rows would be past the limit of a table.
    pub fn quotient_remainder(ids: u64, divisor: u64) -> Result<Self> {
        ensure!(ids > 0 && divisor > 0, Input, "there are {ids} ids and the divisor is {divisor}; neither may be zero");
        Hashing::new(divisor.saturating_add(ids.div_ceil(divisor)), Scheme::Division { ids, divisor, multiplies: true })
    }

    /// Adds a quotient's row and a remainder's, in place of multiplying them. Hashes are summed anyway.
    pub fn summed(mut self) -> Self {
        if let Scheme::Division { multiplies, .. } = &mut self.scheme {
            *multiplies = false;
        }
        self
    }

    fn new(rows: u64, scheme: Scheme) -> Result<Self> {
        ensure!(
            (1..=MAX_ROWS).contains(&rows),
            Input,
            "the hashed table would have {rows} rows; it must have 1 to {MAX_ROWS}"
        );
        Ok(Hashing { rows, scheme })
    }

    /// The rows that the table must have.
    pub fn rows(&self) -> usize {
        self.rows as usize
    }

    /// The number of ids, if it has a limit.
    pub(super) fn ids(&self) -> Option<u64> {
        if let Scheme::Division { ids, .. } = self.scheme { Some(ids) } else { None }
    }

    pub(super) fn ways(&self) -> usize {
        if let Scheme::Hashes { count, .. } = self.scheme { count as usize } else { 2 }
    }

    pub(super) fn multiplies(&self) -> bool {
        matches!(self.scheme, Scheme::Division { multiplies: true, .. })
    }

    /// The rows of each id, one after another.
    pub(super) fn rows_of(&self, ids: &[u64]) -> Result<Vec<u32>> {
        let mut rows = memory::with_capacity(ids.len().saturating_mul(self.ways()))?;
        for (position, &id) in ids.iter().enumerate() {
            match self.scheme {
                Scheme::Hashes { count, seed } => {
                    rows.extend((0..count).map(|j| (mix(mix(mix(seed) ^ u64::from(j)) ^ id) % self.rows) as u32));
                }
                Scheme::Division { ids, divisor, .. } => {
                    ensure!(id < ids, Input, "id {id} at position {position} is past the hashing's {ids} ids");
                    rows.extend([id % divisor, divisor + id / divisor].map(|row| row as u32));
                }
            }
        }
        Ok(rows)
    }
}
