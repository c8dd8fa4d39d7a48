//! The scales that lie beside a table, with a panel's rows along the lanes.

use bytemuck::Zeroable;

use crate::format::Format;
use crate::rows::Rows;
use crate::simd::CACHE_LINE;
use crate::simd::{GROUP, LANES, LINE, Line, Simd, vectorised};

/// How far ahead of a row's scales to prefetch.
const AHEAD: usize = 2 * CACHE_LINE;
/// The bytes of each row's scales that are turned at once.
const WINDOW: usize = 16;

/// A *block* here is the columns that share a scale.
pub(super) struct Beside {
    /// The factors and the offsets of each block.
    blocks: Vec<[Line; 2]>,
    groups_in_a_block: usize,
}

impl Beside {
    /// It starts as factors of one and offsets of zero, and stays so if the table has no others.
    pub fn new(table: &Rows<'_>) -> Self {
        let columns = table.scaled_columns().unwrap_or(table.layout.width);
        let blocks = table.layout.width.div_ceil(columns).next_multiple_of(WINDOW / 2);
        Beside { blocks: vec![[Line([1.0; LINE]), Line::zeroed()]; blocks], groups_in_a_block: columns / GROUP }
    }

    /// Takes the scales of 8 or 16 rows.
    #[inline(never)]
    pub fn load<S: Simd>(&mut self, s: S, table: &Rows<'_>, rows: &[usize]) {
        for (octet, rows) in rows.as_chunks::<LANES>().0.iter().enumerate() {
            for kind in 0..2 {
                let Some((format, stored)) = table.stored_scales(kind, rows) else { break };
                vectorised!(s, {
                    stored.iter().for_each(|bytes| s.prefetch(bytes.as_ptr_range().end.wrapping_add(AHEAD)));
                    let in_a_window = if format == Format::F32 { WINDOW / 4 } else { WINDOW / 2 };
                    for (start, blocks) in (0..stored[0].len()).step_by(WINDOW).zip(self.blocks.chunks_mut(in_a_window))
                    {
                        let mut put = |block: usize, values| blocks[block][kind].halves_mut()[octet] = s.lanes(values);
                        for (word, values) in s.interleave(window(&stored, start)).into_iter().enumerate() {
                            if format == Format::F32 {
                                put(word, s.load_f32(&s.store_bytes(values)));
                            } else {
                                put(2 * word, half_of_each(s, format, values, 0));
                                put(2 * word + 1, half_of_each(s, format, values, 1));
                            }
                        }
                    }
                });
            }
        }
    }

    /// Those of each group in turn.
    #[inline(always)]
    pub fn groups(&self) -> Groups<'_> {
        Groups { blocks: &self.blocks, each: self.groups_in_a_block, left: self.groups_in_a_block }
    }
}

/// Past the end of the rows, it has zeros.
#[inline(always)]
fn window(rows: &[&[u8]; LANES], start: usize) -> [[u8; WINDOW]; LANES] {
    let mut windows = [[0; WINDOW]; LANES];
    for (window, row) in windows.iter_mut().zip(rows) {
        *window = row[start..].first_chunk().copied().unwrap_or_else(|| {
            row[start..].iter().rev().fold(0u128, |later, &byte| later << 8 | u128::from(byte)).to_le_bytes()
        });
    }
    windows
}

#[inline(always)]
fn half_of_each<S: Simd>(s: S, format: Format, words: S::Bytes, half: usize) -> S::Floats {
    match format {
        Format::F16 => s.f16_of_each(words, half),
        _ => s.load_f32(&s.store_bytes(s.move_in_words(words, [16 * half, 16], 0xFFFF_0000))),
    }
}

pub(super) struct Groups<'a> {
    blocks: &'a [[Line; 2]],
    each: usize,
    /// The groups that the first block still has.
    left: usize,
}

impl<'a> Groups<'a> {
    #[inline(always)]
    pub fn take(&mut self) -> &'a [Line; 2] {
        if self.left == 0 {
            (self.blocks, self.left) = (&self.blocks[1..], self.each);
        }
        self.left -= 1;
        &self.blocks[0]
    }
}
