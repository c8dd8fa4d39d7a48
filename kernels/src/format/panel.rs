//! Block formats with the rows along the lanes: a register holds four codes of each of 8 or 16 rows.

use bytemuck::Zeroable;

use super::encoding::Encoding;
use crate::simd::{GROUP, LINE, Line, Registers, Simd, unroll};

/// Rows in a *panel*: a cache line holds a word of each.
pub const PANEL: usize = LINE;
/// Runs of four columns in a group.
pub(crate) const QUADS: usize = GROUP / 4;

/// How unpacked codes stand for weights: as `scale * (code - zero) - min`.
#[derive(Clone, Copy)]
pub(crate) struct Coding {
    /// An unsigned code is within 16 of it, or within 32 if the group is split. That keeps its sums of pairs in 16 bits.
    pub zero: u8,
    pub is_signed: bool,
    /// Whether each half of a group is a *run* with its own scale and min. Otherwise the group is one run.
    pub is_split: bool,
    pub has_mins: bool,
    /// The column, within its group, of each unpacked code.
    pub columns: [u8; GROUP],
}

impl Coding {
    pub(super) const fn around(zero: u8) -> Self {
        Coding { zero, is_signed: false, is_split: false, has_mins: false, columns: [0; GROUP] }.with_fields(1)
    }

    /// For codes that lie in order, this many in a byte, and are unpacked as one field of each byte of a word at a time.
    pub(super) const fn with_fields(mut self, fields: usize) -> Self {
        let mut position = 0;
        while position < GROUP {
            let (quad, byte) = (position / 4, position % 4);
            self.columns[position] = ((quad / fields * 4 + byte) * fields + quad % fields) as u8;
            position += 1;
        }
        self
    }
}

/// A format of small integer codes, which are multiplied as bytes. A *unit* of it is a block, or as many as make a group.
pub(crate) trait Panels: Encoding {
    const CODING: Coding;
    /// Whether even one state is rounded to bytes, and not to 16 bits.
    const TAKES_BYTES: bool = false;
    /// Whether the table can have scales beside it. A unit is then one group.
    const SCALES_APART: bool = false;
    /// With this, it can be repacked: the bytes of a block before its first whole word.
    const LEAD: Option<usize> = None;
    /// Whether it gets a kernel where [`Simd::IS_LEAN`].
    const IS_COMMON: bool = Self::LEAD.is_some();
    const UNIT_GROUPS: usize = Self::SPEC.block_weights.div_ceil(GROUP);
    const UNIT_BYTES: usize = Self::UNIT_GROUPS * GROUP / Self::SPEC.block_weights * Self::SPEC.block_bytes;

    /// Unpacks one unit of each row.
    fn unpack<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, sink: &mut impl Sink<S, W>);
}

/// How a block is cut into words of four bytes. What is left at either end is a shorter one.
#[derive(Clone, Copy)]
pub struct Words {
    /// The bytes before the first whole word.
    pub lead: usize,
    pub block_bytes: usize,
}

/// One unit of each of a register's rows. Each row's field comes in its own lane.
pub(crate) trait Fields<S: Simd, W: Registers<S>> {
    fn word(&self, s: S, offset: usize) -> W::Bytes;
    fn words(&self, s: S, offset: usize) -> [W::Bytes; 4];
    /// An f16 that is no part of a word.
    fn f16(&self, s: S, offset: usize) -> W::Floats;
    /// The factor and the offset from beside the table.
    fn beside(&self, s: S) -> [W::Floats; 2];
}

/// Receives the runs of a block, in registers.
pub(crate) trait Sink<S: Simd, W: Registers<S>> {
    /// `index` counts the block's runs. Each of `codes` is a quad.
    fn run<const Q: usize>(&mut self, index: usize, codes: [W::Bytes; Q], scale: W::Floats, min: Option<W::Floats>);
}

/// [`Simd::move_bits`] of four words.
#[inline(always)]
pub(super) fn bits<S: Simd, W: Registers<S>>(
    s: S,
    mut words: [W::Bytes; 4],
    [from, count, to]: [usize; 3],
) -> [W::Bytes; 4] {
    for word in &mut words {
        *word = W::move_bits(s, *word, from as u32, count as u32, to as u32);
    }
    words
}

#[inline(always)]
pub(super) fn or<S: Simd, W: Registers<S>>(s: S, mut words: [W::Bytes; 4], others: [W::Bytes; 4]) -> [W::Bytes; 4] {
    unroll!(index in [0, 1, 2, 3] {
        words[index] = W::or(s, words[index], others[index]);
    });
    words
}

#[inline(always)]
pub(super) fn joined<T>([[a, b, c, d], [e, f, g, h]]: [[T; 4]; 2]) -> [T; QUADS] {
    [a, b, c, d, e, f, g, h]
}

/// A group of nibbles in ggml's order, all the low ones and then all the high, from its four words.
#[inline(always)]
pub(super) fn split_nibbles<S: Simd, W: Registers<S>>(s: S, words: [W::Bytes; 4]) -> [W::Bytes; QUADS] {
    joined([bits::<S, W>(s, words, [0, 4, 0]), bits::<S, W>(s, words, [4, 4, 0])])
}

/// Replaces each code, a nibble, with its entry of `values`.
#[inline(always)]
pub(super) fn looked_up<S: Simd, W: Registers<S>, const Q: usize>(
    s: S,
    values: [u8; 16],
    mut codes: [W::Bytes; Q],
) -> [W::Bytes; Q] {
    for quad in &mut codes {
        *quad = W::look_up(s, values, *quad);
    }
    codes
}

/// Each word's entry of a table.
#[inline(always)]
pub(super) fn entries<S: Simd, W: Registers<S>, const N: usize>(s: S, table: &[[u8; 4]; N], indices: W::Bytes) -> Line {
    let (mut stored, mut found) = (Line::zeroed(), [[0; 4]; LINE]);
    W::store_bytes(s, &mut stored, 0, indices);
    let indices: &[u32; LINE] = bytemuck::must_cast_ref(crate::simd::in_memory(&stored));
    for (found, &index) in found.iter_mut().zip(&indices[..LINE / W::PARTS]) {
        *found = table[index as usize % N];
    }
    bytemuck::must_cast(found)
}

/// Four fields of `bits` bits, from the bit `first` of some words on. Each goes to its own byte, at the bit `to`.
#[inline(always)]
pub(super) fn spread<S: Simd, W: Registers<S>>(s: S, words: &[W::Bytes], [first, bits, to]: [usize; 3]) -> W::Bytes {
    let mut pairs = W::splat_quad(s, [0; 4]);
    for half in 0..2 {
        let (start, mask) = (first + 2 * bits * half, 0xFFFF << (16 * half));
        let mut pair = W::move_in_words(s, words[start / 32], [start % 32, 16 * half], mask);
        if start % 32 + 2 * bits > 32 {
            pair = W::or(s, pair, W::move_in_words(s, words[start / 32 + 1], [0, 16 * half + 32 - start % 32], mask));
        }
        pairs = W::or(s, pairs, pair);
    }
    let mask = (((1 << bits) - 1) * 0x0001_0001) << to;
    W::or(s, W::move_in_words(s, pairs, [0, to], mask), W::move_in_words(s, pairs, [bits, 8 + to], mask << 8))
}
