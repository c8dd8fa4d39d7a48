//! The blocked transpose of a channel-first gather. Its inner loop is nearly all loads and stores, and checking each
//! one's bounds makes it half as slow again, so they are checked once.
#![allow(unsafe_code)]

use crate::simd::CACHE_LINE;
use crate::simd::{LANES, Simd, unroll};

/// A cache line of a row.
const COLUMNS: usize = 2 * LANES;

/// Writes the columns of some rows of f32 as lines, `stride` bytes apart. The rows are padded to whole vectors each way.
/// `convert` gives the `BYTES` of eight values.
#[inline(always)]
pub(super) fn turn<S: Simd, const BYTES: usize>(
    s: S,
    rows: &[&[[u8; 32]]],
    [columns, tokens]: [usize; 2],
    (out, stride): (&mut [u8], usize),
    convert: &impl Fn(S::Floats) -> [u8; BYTES],
) {
    let (octets, size) = (rows.as_chunks::<LANES>().0, BYTES / LANES);
    let (whole_columns, whole_octets) = (columns - columns % COLUMNS, &octets[..tokens / LANES]);
    let end = (columns - 1).checked_mul(stride).and_then(|last| last.checked_add(tokens.checked_mul(size)?));
    assert!(end.is_some_and(|end| end <= out.len()) && rows.iter().all(|row| row.len() >= columns.div_ceil(LANES)));
    for column in (0..whole_columns).step_by(COLUMNS) {
        for (octet, rows) in whole_octets.iter().enumerate() {
            unroll!(quarter in [0, 1, 2, 3] {
                let (column, mut quads) = (column + 4 * quarter, [[0; 16]; LANES]);
                for lane in 0..LANES {
                    // SAFETY: `column` is below `columns`, and each row was checked to reach that far.
                    let bytes = unsafe { rows[lane].get_unchecked(column / LANES) };
                    quads[lane] = bytes.as_chunks().0[quarter % 2];
                    if quarter == 0 {
                        s.prefetch(bytes.as_ptr().wrapping_add(2 * CACHE_LINE));
                    }
                }
                // Loading half a vector into place saves a third of the shuffles.
                let lines = s.interleave(quads);
                for line in 0..4 {
                    let (at, values) = ((column + line) * stride + octet * BYTES, s.load_f32(&s.store_bytes(lines[line])));
                    // SAFETY: the line is below `columns` and the octet within `tokens`, so this is before `end`.
                    unsafe { out.get_unchecked_mut(at..at + BYTES) }.copy_from_slice(&convert(values));
                }
            });
        }
    }
    // The ragged edges.
    for column in (0..columns).step_by(LANES) {
        for octet in if column < whole_columns { whole_octets.len() } else { 0 }..tokens.div_ceil(LANES) {
            let mut vectors = [s.splat(0.0); LANES];
            for lane in 0..LANES {
                vectors[lane] = s.load_f32(&octets[octet][lane][column / LANES]);
            }
            for (column, values) in (column..columns).zip(s.transpose(vectors)) {
                let line = &mut out[column * stride..][octet * BYTES..tokens * size];
                line.iter_mut().zip(convert(values)).for_each(|(byte, value)| *byte = value);
            }
        }
    }
}
