//! Moving bits about, for formats that unpack their codes with the rows along the lanes.

use bytemuck::Zeroable;

use super::encoding::{Fields, QUADS};
use crate::simd::{LINE, Line, Registers, Simd};

/// [`Simd::move_bits`] of some words.
#[inline(always)]
pub(super) fn bits<S: Simd, W: Registers<S>, const N: usize>(
    s: S,
    mut words: [W::Bytes; N],
    [from, count, to]: [usize; 3],
) -> [W::Bytes; N] {
    for word in &mut words {
        *word = W::move_bits(s, *word, from as u32, count as u32, to as u32);
    }
    words
}

#[inline(always)]
pub(super) fn or<S: Simd, W: Registers<S>, const N: usize>(
    s: S,
    mut words: [W::Bytes; N],
    others: [W::Bytes; N],
) -> [W::Bytes; N] {
    for index in 0..N {
        words[index] = W::or(s, words[index], others[index]);
    }
    words
}

#[inline(always)]
pub(super) fn joined<T>([[a, b, c, d], [e, f, g, h]]: [[T; 4]; 2]) -> [T; QUADS] {
    [a, b, c, d, e, f, g, h]
}

/// The words of 32 bytes of each row.
#[inline(always)]
pub(super) fn group_at<S: Simd, W: Registers<S>>(s: S, blocks: &impl Fields<S, W>, offset: usize) -> [W::Bytes; QUADS] {
    joined([blocks.words(s, offset), blocks.words(s, offset + 16)])
}

/// A group of nibbles in ggml's order, all the low ones and then all the high, from its four words.
#[inline(always)]
pub(super) fn split_nibbles<S: Simd, W: Registers<S>>(s: S, words: [W::Bytes; 4]) -> [W::Bytes; QUADS] {
    joined([bits::<S, W, _>(s, words, [0, 4, 0]), bits::<S, W, _>(s, words, [4, 4, 0])])
}

/// The scales of a group's two runs. `word` has a signed byte for each run of that group and of its neighbour.
#[inline(always)]
pub(super) fn scales_of_runs<S: Simd, W: Registers<S>>(
    s: S,
    word: W::Bytes,
    group: usize,
    unit: W::Floats,
) -> [W::Floats; 2] {
    let first = group % 2 * 2;
    [W::mul(s, W::byte_of_each(s, word, first), unit), W::mul(s, W::byte_of_each(s, word, first + 1), unit)]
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
