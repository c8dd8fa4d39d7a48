//! The registers that the float kernels and the tiles multiply in: an instruction set's own vectors, or AVX-512's.
//!
//! Their operands lie in memory as whole cache lines, and a register holds one part of a line or all of it.

use bytemuck::{Pod, Zeroable};

use super::{GROUP, LANES, Quad, Simd};

/// Floats in a line.
pub(crate) const LINE: usize = 2 * LANES;

/// Sixteen floats, or sixteen quads of bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(crate) struct Line(pub [f32; LINE]);

impl Line {
    #[inline(always)]
    pub fn halves<T: Pod>(&self) -> &[T; 2] {
        bytemuck::must_cast_ref(self)
    }

    #[inline(always)]
    pub fn halves_mut<T: Pod>(&mut self) -> &mut [T; 2] {
        bytemuck::must_cast_mut(self)
    }
}

/// As [`Simd`]'s operations of the same names. A value of `S` is the proof for these too.
pub(crate) trait Registers<S: Simd>: 'static {
    type Floats: Copy;
    type Bytes: Copy;
    /// The registers that a line fills.
    const PARTS: usize;
    /// The floats, or the quads of bytes, in a register.
    const LANES: usize = LINE / Self::PARTS;

    fn load(s: S, line: &Line, part: usize) -> Self::Floats;
    fn store(s: S, line: &mut Line, part: usize, v: Self::Floats);
    /// These four give one register's worth of a group of 32 values.
    fn of_vectors(s: S, group: [S::Floats; 4], index: usize) -> Self::Floats;
    fn of_f32(s: S, group: &[u8], index: usize) -> Self::Floats;
    fn of_f16(s: S, group: &[u8], index: usize) -> Self::Floats;
    fn of_bf16(s: S, group: &[u8], index: usize) -> Self::Floats;
    fn splat(s: S, value: f32) -> Self::Floats;
    fn add(s: S, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(s: S, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul_add(s: S, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// A vector with the same sum.
    fn fold(s: S, v: Self::Floats) -> S::Floats;

    fn load_bytes(s: S, line: &Line, part: usize) -> Self::Bytes;
    fn splat_quad(s: S, quad: [u8; 4]) -> Self::Bytes;
    fn first_quad(s: S, v: Self::Bytes) -> [u8; 4];
    fn byte_dot(s: S, signed: bool, sums: Self::Bytes, codes: Self::Bytes, levels: Self::Bytes) -> Self::Bytes;
    #[inline(always)]
    fn byte_dot_quad(
        s: S,
        signed: bool,
        sums: Self::Bytes,
        codes: Self::Bytes,
        (quads, index): Quad<'_>,
    ) -> Self::Bytes {
        Self::byte_dot(s, signed, sums, codes, Self::splat_quad(s, quads[index]))
    }
    fn byte_total(s: S, signed: bool, sums: Self::Bytes) -> Self::Floats;
    fn pin(s: S, v: Self::Bytes) -> Self::Bytes;
    #[inline(always)]
    fn pin_floats(s: S, v: Self::Floats) -> Self::Floats {
        let mut line = Line::zeroed();
        Self::store(s, &mut line, 0, v);
        let pinned = Self::pin(s, Self::load_bytes(s, &line, 0));
        Self::store_bytes(s, &mut line, 0, pinned);
        Self::load(s, &line, 0)
    }
    /// The first of them.
    fn of_bytes(s: S, bytes: &[u8]) -> Self::Bytes;
    fn store_bytes(s: S, line: &mut Line, part: usize, v: Self::Bytes);
    fn or(s: S, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    fn minus(s: S, v: Self::Bytes, amount: u8) -> Self::Bytes;
    fn move_bits(s: S, v: Self::Bytes, from: u32, count: u32, to: u32) -> Self::Bytes;
    fn look_up(s: S, values: [u8; 16], indices: Self::Bytes) -> Self::Bytes;
    fn move_in_words(s: S, v: Self::Bytes, from_to: [usize; 2], mask: u32) -> Self::Bytes;
    fn f16_of_each(s: S, words: Self::Bytes, half: usize) -> Self::Floats;
    fn byte_of_each(s: S, words: Self::Bytes, byte: usize) -> Self::Floats;
    /// It takes a row for each lane.
    fn interleave(s: S, rows: [[u8; 16]; LINE]) -> [Self::Bytes; 4];
}

/// The 256-bit vectors of any instruction set.
pub(crate) struct Vectors;

/// The bytes of one register, in those of a group.
#[inline(always)]
pub(super) fn nth<const N: usize>(group: &[u8], index: usize) -> &[u8; N] {
    &group.as_chunks().0[index]
}

impl<S: Simd> Registers<S> for Vectors {
    type Floats = S::Floats;
    type Bytes = S::Bytes;
    const PARTS: usize = 2;

    #[inline(always)]
    fn load(s: S, line: &Line, part: usize) -> S::Floats {
        s.load(&line.halves()[part])
    }

    #[inline(always)]
    fn store(s: S, line: &mut Line, part: usize, v: S::Floats) {
        line.halves_mut()[part] = s.lanes(v);
    }

    #[inline(always)]
    fn of_vectors(_: S, group: [S::Floats; 4], index: usize) -> S::Floats {
        group[index]
    }

    #[inline(always)]
    fn of_f32(s: S, group: &[u8], index: usize) -> S::Floats {
        s.load_f32(nth(group, index))
    }

    #[inline(always)]
    fn of_f16(s: S, group: &[u8], index: usize) -> S::Floats {
        s.load_f16(nth(group, index))
    }

    #[inline(always)]
    fn of_bf16(s: S, group: &[u8], index: usize) -> S::Floats {
        s.load_bf16(nth(group, index))
    }

    #[inline(always)]
    fn splat(s: S, value: f32) -> S::Floats {
        s.splat(value)
    }

    #[inline(always)]
    fn add(s: S, a: S::Floats, b: S::Floats) -> S::Floats {
        s.add(a, b)
    }

    #[inline(always)]
    fn mul(s: S, a: S::Floats, b: S::Floats) -> S::Floats {
        s.mul(a, b)
    }

    #[inline(always)]
    fn mul_add(s: S, a: S::Floats, b: S::Floats, c: S::Floats) -> S::Floats {
        s.mul_add(a, b, c)
    }

    #[inline(always)]
    fn fold(_: S, v: S::Floats) -> S::Floats {
        v
    }

    #[inline(always)]
    fn load_bytes(s: S, line: &Line, part: usize) -> S::Bytes {
        s.load_bytes(&line.halves::<[u8; GROUP]>()[part])
    }

    #[inline(always)]
    fn splat_quad(s: S, quad: [u8; 4]) -> S::Bytes {
        s.splat_quad(quad)
    }

    #[inline(always)]
    fn byte_dot(s: S, signed: bool, sums: S::Bytes, codes: S::Bytes, levels: S::Bytes) -> S::Bytes {
        s.byte_dot(signed, sums, codes, levels)
    }

    #[inline(always)]
    fn byte_dot_quad(s: S, signed: bool, sums: S::Bytes, codes: S::Bytes, quad: Quad<'_>) -> S::Bytes {
        s.byte_dot_quad(signed, sums, codes, quad)
    }

    #[inline(always)]
    fn byte_total(s: S, signed: bool, sums: S::Bytes) -> S::Floats {
        s.byte_total(signed, sums)
    }

    #[inline(always)]
    fn pin(s: S, v: S::Bytes) -> S::Bytes {
        s.pin(v)
    }

    #[inline(always)]
    fn first_quad(s: S, v: S::Bytes) -> [u8; 4] {
        s.store_bytes(v).as_chunks().0[0]
    }

    #[inline(always)]
    fn of_bytes(s: S, bytes: &[u8]) -> S::Bytes {
        s.load_bytes(nth(bytes, 0))
    }

    #[inline(always)]
    fn store_bytes(s: S, line: &mut Line, part: usize, v: S::Bytes) {
        line.halves_mut()[part] = s.store_bytes(v);
    }

    #[inline(always)]
    fn or(s: S, a: S::Bytes, b: S::Bytes) -> S::Bytes {
        s.or(a, b)
    }

    #[inline(always)]
    fn minus(s: S, v: S::Bytes, amount: u8) -> S::Bytes {
        s.minus(v, amount)
    }

    #[inline(always)]
    fn move_bits(s: S, v: S::Bytes, from: u32, count: u32, to: u32) -> S::Bytes {
        s.move_bits(v, from, count, to)
    }

    #[inline(always)]
    fn look_up(s: S, values: [u8; 16], indices: S::Bytes) -> S::Bytes {
        s.look_up(values, indices)
    }

    #[inline(always)]
    fn move_in_words(s: S, v: S::Bytes, from_to: [usize; 2], mask: u32) -> S::Bytes {
        s.move_in_words(v, from_to, mask)
    }

    #[inline(always)]
    fn f16_of_each(s: S, words: S::Bytes, half: usize) -> S::Floats {
        s.f16_of_each(words, half)
    }

    #[inline(always)]
    fn byte_of_each(s: S, words: S::Bytes, byte: usize) -> S::Floats {
        s.byte_of_each(words, byte)
    }

    #[inline(always)]
    fn interleave(s: S, rows: [[u8; 16]; LINE]) -> [S::Bytes; 4] {
        s.interleave(rows.as_chunks().0[0])
    }
}
