//! Loops that do nothing but read or nothing but multiply. The benchmark holds the real kernels against them.

use std::hint::black_box;

use crate::simd::{CACHE_LINE, Isa, LINE, Line, Multiplier, Registers, Simd, vectorised, with_multiplier, with_simd};

/// Sums that wait for no other: enough for two pipes of four cycles, and few enough for wasm's registers.
const CHAINS: usize = if cfg!(target_family = "wasm") { 6 } else { 12 };
/// Turns over the chains in one task, about half a millisecond.
const TURNS: usize = 1 << 18;

type Read = fn(Isa, &[[u8; CACHE_LINE]]);

/// Ways to read memory, of which the fastest differs between processors.
pub const READS: [Read; 6] = [read::<1, 0>, read::<4, 0>, read::<8, 0>, read::<2, 16>, read::<4, 16>, read::<8, 8>];

/// Reads from `STREAMS` distant places in turn, and prefetches `AHEAD` lines on.
fn read<const STREAMS: usize, const AHEAD: usize>(isa: Isa, lines: &[[u8; CACHE_LINE]]) {
    let run = lines.len() / STREAMS;
    with_simd!(isa, s => vectorised!(s, {
        let mut mixed = s.load_bytes(&[0; 32]);
        for step in 0..run {
            for stream in 0..STREAMS {
                let line = &lines[stream * run + step];
                if AHEAD > 0 {
                    s.prefetch(line.as_ptr().wrapping_add(AHEAD * CACHE_LINE));
                }
                let (halves, _) = line.as_chunks();
                mixed = s.or(mixed, s.or(s.load_bytes(&halves[0]), s.load_bytes(&halves[1])));
            }
        }
        black_box(mixed);
    }));
}

/// Multiplies and adds for about a millisecond, in f32 or on bytes, and gives the number of operations.
pub fn arithmetic(isa: Isa, in_bytes: bool) -> u64 {
    with_multiplier!(isa, m => multiply(m, in_bytes))
}

fn multiply<S: Simd, W: Registers<S>>(m: impl Multiplier<Simd = S, Registers = W>, in_bytes: bool) -> u64 {
    let s = m.simd();
    vectorised!(m, {
        let (factor, starts) = black_box((Line([0.5; LINE]), [Line([1.0; LINE]); CHAINS]));
        let (factor, levels) = (W::load(s, &factor, 0), W::load_bytes(s, &factor, 0));
        let (mut floats, mut bytes) = ([factor; CHAINS], [levels; CHAINS]);
        for (chain, start) in starts.iter().enumerate() {
            (floats[chain], bytes[chain]) = (W::load(s, start, 0), W::load_bytes(s, start, 0));
        }
        if in_bytes {
            let quads = black_box([[1; 4]; 4]);
            // Each chain's sums are its next codes, so that no product can be worked out once and kept.
            for _ in 0..TURNS {
                for sum in &mut bytes {
                    *sum = m.dot(false, *sum, *sum, (&quads, 0));
                }
            }
            for (float, sum) in floats.iter_mut().zip(bytes) {
                *float = m.total(false, sum);
            }
        } else {
            for _ in 0..TURNS {
                for sum in &mut floats {
                    *sum = W::mul_add(s, *sum, factor, factor);
                }
            }
        }
        let mut total = factor;
        for sum in floats {
            total = W::add(s, total, sum);
        }
        black_box(s.sum(W::fold(s, total)));
    });
    let lanes = if in_bytes { 4 * LINE } else { LINE } / W::PARTS;
    (2 * TURNS * CHAINS * lanes) as u64
}
