//! A seeded random rotation of any whole number of groups. `shaders/screen/probe.wgsl` is the twin.
//!
//! A round deals the columns into random groups of 32, flips random signs, and applies a Hadamard transform to each
//! group in place. Each round spreads a spike over 32 times as many columns.

use crate::select::Noise;
use crate::simd::{GROUP, Lanes, Simd};

/// Four would reach across the widest table, and the fifth evens it out.
pub const ROUNDS: usize = 5;
const SEED: u64 = 0x5C4E_E4ED;
const COLUMN: u32 = 0xFFFF;

/// For each round, a word for each column in dealt order: the column in the low half, 15 random bits, and its sign.
pub struct Rotation(pub Vec<u32>);

impl Rotation {
    pub fn new(columns: usize) -> Self {
        let round = |round: u64| {
            let (order, rest) = (Noise::new(SEED, 2 * round), Noise::new(SEED, 2 * round + 1));
            let mut words = Vec::from_iter(0..columns as u32);
            words.sort_by_key(|&column| order.bits(column));
            words.into_iter().map(move |column| column | rest.bits(column) & !COLUMN)
        };
        Rotation((0..ROUNDS as u64).flat_map(round).collect())
    }

    /// A random fraction that belongs to a column, for rounding it without bias.
    #[inline(always)]
    pub fn dither(&self, column: usize) -> f32 {
        ((self.0[column] >> 16 & 0x7FFF) as f32 + 0.5) / 32768.0
    }

    /// Rotates eight vectors, one in each lane.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(&self, s: S, columns: &mut [Lanes]) {
        let factor = (GROUP as f32).sqrt().recip().to_bits();
        for words in self.0.as_chunks::<GROUP>().0 {
            // Three stages on eight values and then two on four, as 32 vectors do not fit the registers.
            let mut halfway = [[s.splat(0.0); 8]; 4];
            for (values, words) in halfway.iter_mut().zip(words.as_chunks::<8>().0) {
                for (value, word) in values.iter_mut().zip(words) {
                    let signed = s.splat(f32::from_bits(factor | word & 1 << 31));
                    *value = s.mul(s.load(&columns[(word & COLUMN) as usize].0), signed);
                }
                hadamard(s, values);
            }
            for low in 0..8 {
                let mut values = [halfway[0][low], halfway[1][low], halfway[2][low], halfway[3][low]];
                hadamard(s, &mut values);
                for (high, value) in values.into_iter().enumerate() {
                    columns[(words[8 * high + low] & COLUMN) as usize].0 = s.lanes(value);
                }
            }
        }
    }
}

#[inline(always)]
fn hadamard<S: Simd, const N: usize>(s: S, values: &mut [S::Floats; N]) {
    for distance in [1, 2, 4] {
        for at in 0..N {
            if at & distance == 0 && distance < N {
                let (a, b) = (values[at], values[at + distance]);
                (values[at], values[at + distance]) = (s.add(a, b), s.sub(a, b));
            }
        }
    }
}
