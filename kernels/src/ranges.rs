//! Cutting a range into parts.

use std::ops::Range;

/// Parts of `most` items, and what is left.
pub fn cut(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    range.clone().step_by(most).map(move |start| start..range.end.min(start.saturating_add(most)))
}

/// The fewest parts of at most `most` items, of about one size.
pub fn cut_evenly(range: Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> {
    let len = range.len().max(1);
    cut(range, len.div_ceil(len.div_ceil(most)))
}

/// Takes the first `len` items off `rest`.
pub fn take<'a, T>(rest: &mut &'a mut [T], len: usize) -> &'a mut [T] {
    rest.split_off_mut(..len).expect("the parts cover the items and no more")
}
