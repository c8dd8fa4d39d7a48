//! Allocations that grow with a table or a batch. A lack of memory for one is an error, and does not end the process.
//!
//! Smaller ones, up to a few words for each row of the head or each id of a call, are plain `Vec`s.

use crate::error::{Error, Result, error};

pub(crate) fn lacking(bytes: usize) -> Error {
    error!(Unsupported, "there is no memory for {bytes} bytes")
}

/// Makes room for `more` values.
pub(crate) fn reserve<T>(values: &mut Vec<T>, more: usize) -> Result<()> {
    let bytes = values.len().saturating_add(more).saturating_mul(size_of::<T>());
    values.try_reserve(more).map_err(|_| lacking(bytes))
}

pub(crate) fn with_capacity<T>(len: usize) -> Result<Vec<T>> {
    let mut values = Vec::new();
    reserve(&mut values, len)?;
    Ok(values)
}

/// As `vec![value; len]`.
pub(crate) fn filled<T: Clone>(value: T, len: usize) -> Result<Vec<T>> {
    let mut values = with_capacity(len)?;
    values.resize(len, value);
    Ok(values)
}

/// As `collect`.
pub(crate) fn collected<T>(values: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut all = with_capacity(values.len())?;
    all.extend(values);
    Ok(all)
}

/// As `to_vec`.
pub(crate) fn copied<T: Copy>(values: &[T]) -> Result<Vec<T>> {
    collected(values.iter().copied())
}
