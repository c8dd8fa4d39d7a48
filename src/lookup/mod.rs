//! What a gather means, on every device: which rows make each token's vector, and where its values lie.

mod groups;
mod hashing;
mod layout;
mod value;

pub(crate) use groups::Groups;
pub use hashing::Hashing;
pub(crate) use kernels::gather::{Bags, Grid};
pub(crate) use kernels::train::{SKIPPED, Step, Terms};
pub use layout::RowLayout;
pub use value::Value;

use crate::error::{Result, ensure, error};
use crate::memory;

/// The most values of distinct rows that a gather holds on the way: 32 MiB.
pub(crate) const STAGED_VALUES: usize = 8 << 20;

/// The tokens of one gather, and of the backward pass that follows it. [`Hashing::lookup`] makes one for a hashed
/// table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Lookup {
    /// The rows of each token.
    rows: Vec<u32>,
    /// The scheme and the ids that those came from, if they are not the ids themselves.
    hashed: Option<(Hashing, Vec<u64>)>,
    padding: Option<u64>,
}

impl Lookup {
    /// Each id is a row.
    pub fn new(ids: &[u32]) -> Self {
        Lookup { rows: ids.to_vec(), hashed: None, padding: None }
    }

    /// Gives the tokens with this id no gradient, as PyTorch's `padding_idx` does. They are still gathered.
    pub fn padding(self, id: u64) -> Self {
        Lookup { padding: Some(id), ..self }
    }

    /// The number of tokens.
    pub fn tokens(&self) -> usize {
        self.bags().tokens()
    }

    /// The rows that it reads, token by token. A hashed token has several.
    pub fn rows(&self) -> &[u32] {
        &self.rows
    }

    pub(crate) fn bags(&self) -> Bags<'_> {
        let plain = Bags::plain(&self.rows);
        self.hashed.as_ref().map_or(plain, |(hashing, _)| Bags {
            ways: hashing.ways(),
            multiplies: hashing.multiplies(),
            ..plain
        })
    }

    /// Fails unless it suits a table of this many rows.
    pub(crate) fn check(&self, rows: usize) -> Result<()> {
        if let Some((hashing, _)) = &self.hashed {
            let needed = hashing.rows();
            ensure!(needed == rows, Input, "the hashing is for a table of {needed} rows, but this one has {rows}");
            if let Some((id, ids)) = self.padding.zip(hashing.ids()) {
                ensure!(id < ids, Input, "the padding id {id} is past the hashing's {ids} ids");
            }
        } else if let Some(id) = self.padding {
            ensure!(id < rows as u64, Input, "the padding id {id} is past the table's {rows} rows");
        }
        check_ids(&self.rows, "table", rows)
    }

    /// Its rows, with [`SKIPPED`] for those of padding.
    pub(crate) fn rows_with_gradient(&self) -> Result<Vec<u32>> {
        let ways = self.bags().ways;
        let id = |at: usize| self.hashed.as_ref().map_or(self.rows[at].into(), |(_, ids)| ids[at / ways]);
        memory::collected(
            (0..self.rows.len()).map(|at| if Some(id(at)) == self.padding { SKIPPED } else { self.rows[at] }),
        )
    }
}

impl Hashing {
    /// The rows of some ids.
    ///
    /// # Errors
    /// If an id is past those of a quotient-remainder scheme.
    pub fn lookup(&self, ids: &[u64]) -> Result<Lookup> {
        Ok(Lookup { rows: self.rows_of(ids)?, hashed: Some((*self, memory::copied(ids)?)), padding: None })
    }
}

/// Fails if an id is past the rows of `what`.
pub(crate) fn check_ids(ids: &[u32], what: &str, rows: usize) -> Result<()> {
    let Some(position) = ids.iter().position(|&id| id as usize >= rows) else { return Ok(()) };
    Err(error!(Input, "token id {} at position {position} is past the {what}'s {rows} rows", ids[position]))
}
