//! The vector trait that every CPU kernel is written over.
//!
//! A vector is 256 bits on every instruction set. NEON spends two of its 32 registers on one, so a register tile
//! sized for AVX2's 16 fits there too. The kernels that gain from 512 bits are written over [`Registers`] as well.
//!
//! A value of a [`Simd`] type proves that the processor has its instructions, and loads take array references, so
//! the kernels are safe code. They must be `#[inline(always)]` all the way up to a [`Simd::run`], closures included:
//! an intrinsic outside that call is not inlined, and runs many times slower.

#[cfg(target_arch = "x86_64")]
pub(crate) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) mod avx512;
#[cfg(target_arch = "aarch64")]
mod i8mm;
mod isa;
mod multiply;
mod narrow;
#[cfg(target_arch = "aarch64")]
pub(crate) mod neon;
#[cfg_attr(all(target_arch = "wasm32", target_feature = "simd128"), allow(dead_code))]
pub(crate) mod portable;
mod registers;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) mod simd128;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod vnni;

use bytemuck::{Pod, Zeroable};
pub use isa::Isa;
pub(crate) use isa::{with_multiplier, with_registers, with_simd};
pub(crate) use multiply::{Bytes, Floats, Multiplier, Plain};
pub(crate) use narrow::{round_off, to_bf16};
pub(crate) use registers::{LINE, Line, Registers, Vectors};

pub(crate) const CACHE_LINE: usize = 64;
/// f32 lanes in a vector.
pub(crate) const LANES: usize = 8;
/// Byte lanes in a vector, and so the codes in one integer dot product.
pub const GROUP: usize = 32;

/// 1.5 * 2^23. Adding it to a float leaves the nearest integer in the low bits, and vectorises where a cast does not.
pub(crate) const SHIFT: f32 = 12_582_912.0;

/// Where the bits of an f16 lie in an f32 with the same exponent field.
pub(crate) const TINY_HALF_BITS: u32 = 0x8FFF_E000;

const EACH_BIT: [u8; 8] = [1, 2, 4, 8, 16, 32, 64, 128];

/// Eight floats that never straddle a cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub(crate) struct Lanes(pub [f32; LANES]);

/// One of four quads of bytes. NEON loads all four, and multiplies by any.
pub(crate) type Quad<'a> = (&'a [[u8; 4]; 4], usize);

/// A step of [`Simd::spread_fields`], which moves the upper half of each run of fields to its own half of the run's bytes.
pub(crate) struct Spreading {
    stays: u64,
    /// Where those bits are afterwards.
    moves: u64,
    shift: u32,
}

impl Spreading {
    #[inline(always)]
    fn steps(bits: u32) -> [Spreading; 3] {
        [(4, 1), (2, 1 | 1 << 32), (1, 0x0001_0001_0001_0001)].map(|(fields, runs): (u32, u64)| {
            let stays = ((1 << (fields * bits)) - 1) * runs;
            Spreading { stays, moves: stays << (8 * fields), shift: fields * (8 - bits) }
        })
    }
}

/// The operations that the kernels need. Bytes in memory are little-endian.
pub(crate) trait Simd: Copy + Send + Sync + 'static {
    /// Eight floats.
    type Floats: Copy;
    /// 32 bytes.
    type Bytes: Copy;

    /// Whether [`Simd::byte_dot`] is one instruction.
    const HAS_BYTE_DOT: bool = false;
    /// Whether only eight vectors fit the registers, and not sixteen.
    const CRAMPED: bool = false;
    /// Whether it goes without the panel kernel: on plain arrays that is slower than decoding, and wasm has `wasm/`.
    const IS_LEAN: bool = false;
    /// Whether an instruction converts f16.
    const CONVERTS_F16: bool = true;

    /// Calls `kernel` with this instruction set enabled.
    fn run<R>(self, kernel: impl FnOnce() -> R) -> R;
    /// Asks for the cache line at `address`, which need not be valid.
    fn prefetch(self, address: *const u8);

    fn splat(self, value: f32) -> Self::Floats;
    fn splat_f16(self, bytes: [u8; 2]) -> Self::Floats;
    fn load_f32(self, bytes: &[u8; 32]) -> Self::Floats;
    fn load_f16(self, bytes: &[u8; 16]) -> Self::Floats;
    fn load_bf16(self, bytes: &[u8; 16]) -> Self::Floats;
    fn load_i8(self, bytes: &[u8; 8]) -> Self::Floats;
    fn lanes(self, v: Self::Floats) -> [f32; LANES];
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`, fused where the instruction set can.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// Lanes 0 to 3 of `low` and 4 to 7 of `high`.
    fn join(self, low: Self::Floats, high: Self::Floats) -> Self::Floats;
    fn sum(self, v: Self::Floats) -> f32;

    fn load_bytes(self, bytes: &[u8; GROUP]) -> Self::Bytes;
    /// The low nibbles of 16 bytes, then their high nibbles.
    fn load_nibbles(self, bytes: &[u8; 16]) -> Self::Bytes;
    /// In each byte, moves the `count` bits that start at bit `from` to bit `to`, and clears the rest.
    fn move_bits(self, v: Self::Bytes, from: u32, count: u32, to: u32) -> Self::Bytes;
    fn or(self, a: Self::Bytes, b: Self::Bytes) -> Self::Bytes;
    /// Subtracts `amount` from each byte, wrapping.
    fn minus(self, v: Self::Bytes, amount: u8) -> Self::Bytes;
    /// The entry of `values` at each byte, all of which are below 16.
    fn look_up(self, values: [u8; 16], indices: Self::Bytes) -> Self::Bytes;
    /// Byte `i` is `value` where bit `i` of `bits` is set, and zero elsewhere.
    fn spread(self, bits: [u8; 4], value: u8) -> Self::Bytes;
    /// 32 values in SFP, over 256. `format/minifloat.rs` explains the arithmetic.
    fn load_sfp(self, bytes: &[u8; GROUP]) -> [Self::Floats; 4];
    /// f16 values whose sign is the top bit of a byte of `signs`, and whose next eight bits are a byte of `fields`.
    fn load_fields(self, signs: Self::Bytes, fields: Self::Bytes) -> [Self::Floats; 4];
    /// Signed bytes as floats.
    fn widen(self, v: Self::Bytes) -> [Self::Floats; 4];

    fn store_bytes(self, v: Self::Bytes) -> [u8; GROUP];
    /// Four bytes, eight times over.
    fn splat_quad(self, quad: [u8; 4]) -> Self::Bytes;
    /// Adds to sum `i` the products of codes and levels `4 * i..4 * i + 4`. Levels are bytes from -127 to 127. The
    /// eight sums are in a form of the instruction set's own, in which zero bytes are zero sums.
    ///
    /// Unless `signed`, codes are below 128, and the first two products of each quad, and the last two, may be summed
    /// apart in 16 bits. Those sums may wrap on the way, but must fit in the end.
    fn byte_dot(self, signed: bool, sums: Self::Bytes, codes: Self::Bytes, levels: Self::Bytes) -> Self::Bytes;
    fn byte_total(self, signed: bool, sums: Self::Bytes) -> Self::Floats;

    /// Lane `j` of vector `i` becomes lane `i` of vector `j`, bit for bit.
    #[inline(always)]
    fn transpose(self, vectors: [Self::Floats; LANES]) -> [Self::Floats; LANES] {
        let rows = vectors.map(|vector| self.lanes(vector));
        std::array::from_fn(|lane| self.load(&rows.map(|row| row[lane])))
    }

    /// [`Simd::byte_dot`] with one of four quads of levels in every lane.
    #[inline(always)]
    fn byte_dot_quad(
        self,
        signed: bool,
        sums: Self::Bytes,
        codes: Self::Bytes,
        (quads, index): Quad<'_>,
    ) -> Self::Bytes {
        self.byte_dot(signed, sums, codes, self.splat_quad(quads[index]))
    }

    /// Word `j` of row `i` becomes lane `i` of vector `j`.
    #[inline(always)]
    fn interleave(self, rows: [[u8; 16]; LANES]) -> [Self::Bytes; 4] {
        let words: [[u32; 4]; LANES] = bytemuck::must_cast(rows);
        std::array::from_fn(|word| self.load_bytes(&bytemuck::must_cast(words.map(|words| words[word]))))
    }

    /// In each word, moves bit `from` to bit `to` and the others with it, and then keeps those of `mask`.
    #[inline(always)]
    fn move_in_words(self, v: Self::Bytes, [from, to]: [usize; 2], mask: u32) -> Self::Bytes {
        let mut words: [u32; LANES] = bytemuck::must_cast(self.store_bytes(v));
        for word in &mut words {
            *word = mask & if from > to { *word >> (from - to) } else { *word << (to - from) };
        }
        self.load_bytes(&bytemuck::must_cast(words))
    }

    /// The first or the second f16 of each word.
    #[inline(always)]
    fn f16_of_each(self, words: Self::Bytes, half: usize) -> Self::Floats {
        let (words, mut halves): ([u32; LANES], _) = (bytemuck::must_cast(self.store_bytes(words)), [0; LANES]);
        for (own, word) in halves.iter_mut().zip(words) {
            *own = (word >> (16 * half)) as u16;
        }
        self.load_f16(&bytemuck::must_cast(halves))
    }

    /// One signed byte of each word.
    #[inline(always)]
    fn byte_of_each(self, words: Self::Bytes, byte: usize) -> Self::Floats {
        let (words, mut values): ([i32; LANES], _) = (bytemuck::must_cast(self.store_bytes(words)), [0.0; LANES]);
        for (value, word) in values.iter_mut().zip(words) {
            *value = (word << (24 - 8 * byte) >> 24) as f32;
        }
        self.load(&values)
    }

    /// [`Simd::prefetch`] into the L2 cache, where that is known to be faster for bytes that are wanted much later.
    #[inline(always)]
    fn prefetch_far(self, address: *const u8) {
        self.prefetch(address);
    }

    /// 32 f16 values.
    #[inline(always)]
    fn load_halves(self, bytes: &[u8; 64]) -> [Self::Floats; 4] {
        let [a, b, c, d]: &[[u8; 16]; 4] = bytemuck::must_cast_ref(bytes);
        [self.load_f16(a), self.load_f16(b), self.load_f16(c), self.load_f16(d)]
    }

    /// The even ones of 16 finite f16 values and then the odd ones, times 2^-112.
    #[inline(always)]
    fn tiny_halves(self, halves: Self::Bytes) -> [Self::Floats; 2] {
        let pairs: [i32; LANES] = bytemuck::must_cast(self.store_bytes(halves));
        let tiny = |top: i32| f32::from_bits((top >> 3) as u32 & TINY_HALF_BITS);
        [self.load(&pairs.map(|pair| tiny(pair << 16))), self.load(&pairs.map(tiny))]
    }

    /// The first eight fields of `bits` bits in each word, lowest first, as a byte each.
    #[inline(always)]
    fn spread_fields(self, mut words: [u64; 4], bits: u32) -> Self::Bytes {
        for Spreading { stays, moves, shift } in Spreading::steps(bits) {
            words = words.map(|word| word & stays | word << shift & moves);
        }
        self.load_bytes(&bytemuck::must_cast(words))
    }

    /// The even ones of 16 signed 16-bit integers and then the odd ones.
    #[inline(always)]
    fn load_i16_pairs(self, bytes: &[u8; GROUP]) -> [Self::Floats; 2] {
        let pairs: [i32; LANES] = bytemuck::must_cast(*bytes);
        [self.load(&pairs.map(|pair| (pair << 16 >> 16) as f32)), self.load(&pairs.map(|pair| (pair >> 16) as f32))]
    }

    /// In each 16-bit lane, the larger of `most` and the bits of an f16 shifted up to drop its sign.
    #[inline(always)]
    fn largest_halves(self, most: Self::Bytes, halves: Self::Bytes) -> Self::Bytes {
        let [most, halves]: [[u16; 16]; 2] = bytemuck::must_cast([self.store_bytes(most), self.store_bytes(halves)]);
        self.load_bytes(&bytemuck::must_cast::<[u16; 16], _>(std::array::from_fn(|i| most[i].max(halves[i] << 1))))
    }

    /// Whether any unsigned 16-bit lane is at least `bound`.
    #[inline(always)]
    fn any_reaches(self, v: Self::Bytes, bound: u16) -> bool {
        bytemuck::must_cast::<_, [u16; 16]>(self.store_bytes(v)).iter().fold(false, |any, &lane| any | (lane >= bound))
    }

    /// The sum of each. The order of the additions is the same for all four, but need not be that of [`Simd::sum`].
    #[inline(always)]
    fn sums(self, v: [Self::Floats; 4]) -> [f32; 4] {
        [self.sum(v[0]), self.sum(v[1]), self.sum(v[2]), self.sum(v[3])]
    }

    /// The nearest f16 values, and the even one on a tie.
    #[inline(always)]
    fn narrow(self, v: Self::Floats) -> [u8; 16] {
        bytemuck::must_cast(self.lanes(v).map(narrow::to_f16))
    }

    /// [`Simd::load_sfp`] in the order that is cheapest.
    #[inline(always)]
    fn load_sfp_unordered(self, bytes: &[u8; GROUP]) -> [Self::Floats; 4] {
        self.load_sfp(bytes)
    }

    /// The byte that [`Simd::load_sfp_unordered`] puts at a position.
    fn sfp_column(position: usize) -> usize {
        position
    }

    /// Returns `v`, which the compiler must now have in a register. Otherwise it may reorder a chain of integer
    /// additions so that all the products are alive at once, and spill them.
    #[inline(always)]
    fn pin(self, v: Self::Bytes) -> Self::Bytes {
        v
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::Floats {
        self.load_f32(bytemuck::must_cast_ref(values))
    }
}

#[cfg(not(all(target_arch = "wasm32", target_feature = "simd128")))]
pub(crate) use portable::Portable as Baseline;
#[cfg(all(target_arch = "wasm32", target_feature = "simd128"))]
pub(crate) use simd128::Simd128 as Baseline;

/// Evaluates `$body` inside [`Simd::run`], inlined into it.
macro_rules! vectorised {
    ($s:expr, $body:expr) => {
        $s.run(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorised;

/// Repeats `$body` for each value. The compiler keeps a loop over a long body rolled, and then its shifts are no
/// constants and its accumulators live in memory.
macro_rules! unroll {
    ($index:ident in [$($value:literal),+] $body:block) => {
        $({
            let $index: usize = $value;
            $body
        })+
    };
}
pub(crate) use unroll;

/// Keeps the compiler from moving loads across this point. Left alone, it gathers the loads of an unrolled loop at
/// the top, runs out of registers and spills the sums. It costs no instruction.
#[inline(always)]
pub(crate) fn keep_order() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// Puts lanes in memory, where broadcasting one is a plain load. From a register it takes two shuffles.
#[inline(always)]
pub(crate) fn in_memory<T>(lanes: &T) -> &T {
    std::hint::black_box(lanes);
    lanes
}

/// The largest magnitude, or a NaN if there is one. Magnitudes order as their bits do, and that form vectorises.
#[inline(always)]
pub(crate) fn largest(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().fold(0, |most, value| most.max(value.abs().to_bits())))
}
