//! The registers that the float kernels and the tiles multiply in: an instruction set's own vectors, or AVX-512's.
//!
//! Their operands lie in memory as whole cache lines, and a register holds one part of a line or all of it.

use bytemuck::{Pod, Zeroable};

use super::{GROUP, LANES, Simd};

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
pub(crate) trait Registers<S: Simd> {
    type Floats: Copy;
    type Bytes: Copy;
    /// The registers that a line fills.
    const PARTS: usize;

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
    /// Two quads, in turn.
    #[inline(always)]
    fn splat_quads(s: S, quads: [[u8; 4]; 2]) -> Self::Bytes {
        Self::load_bytes(s, &bytemuck::must_cast([quads; LANES]), 0)
    }
    fn byte_dot(s: S, signed: bool, sums: Self::Bytes, codes: Self::Bytes, levels: Self::Bytes) -> Self::Bytes;
    fn byte_total(s: S, signed: bool, sums: Self::Bytes) -> Self::Floats;
    fn byte_total_times(s: S, sums: Self::Bytes, factors: &Line, part: usize) -> Self::Floats;
    fn pin(s: S, v: Self::Bytes) -> Self::Bytes;
    fn or(s: S, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    /// [`Simd::move_bits`] of one group, or of two. Each has its bytes and its first bit.
    fn move_bits(s: S, groups: [(&[u8; GROUP], u32); 2], count: u32, to: u32) -> Self::Bytes;
    /// Gives each four lanes the value at one of `picks`.
    fn pick(s: S, values: &[[f32; LANES]; 2], picks: [usize; 4]) -> Self::Floats;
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
    fn byte_total(s: S, signed: bool, sums: S::Bytes) -> S::Floats {
        s.byte_total(signed, sums)
    }

    #[inline(always)]
    fn pin(s: S, v: S::Bytes) -> S::Bytes {
        s.pin(v)
    }

    #[inline(always)]
    fn byte_total_times(s: S, sums: S::Bytes, factors: &Line, part: usize) -> S::Floats {
        s.byte_total_times(sums, &factors.halves()[part])
    }

    #[inline(always)]
    fn or(s: S, a: S::Bytes, b: S::Bytes) -> S::Bytes {
        s.or(a, b)
    }

    #[inline(always)]
    fn move_bits(s: S, [(bytes, from), _]: [(&[u8; GROUP], u32); 2], count: u32, to: u32) -> S::Bytes {
        s.move_bits(s.load_bytes(bytes), from, count, to)
    }

    #[inline(always)]
    fn pick(s: S, values: &[[f32; LANES]; 2], [low, high, ..]: [usize; 4]) -> S::Floats {
        let values = values.as_flattened();
        if low == high { s.splat(values[low]) } else { s.join(s.splat(values[low]), s.splat(values[high])) }
    }
}
