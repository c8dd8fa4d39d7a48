//! How fast the CPU can read memory and do nothing with it: the ceiling of a projection at batch 1.

use std::hint::black_box;
use std::sync::Arc;

use web_time::Instant;

use super::clock::ms_since;
use crate::cpu::Cpu;
use crate::error::Result;
use crate::simd::{Simd, vectorised, with_simd};
use crate::threads::Grain;
use crate::{Engine, Format};

/// Well past any cache. A phone's browser has less to give.
const BYTES: usize = if cfg!(target_family = "wasm") { 128 << 20 } else { 512 << 20 };
const LINE: usize = 64;

/// Random bytes, to read in each way that might be the fastest.
pub struct Reader {
    cpu: Arc<Cpu>,
    bytes: Vec<u8>,
}

impl Reader {
    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Reader { cpu: engine.cpu.clone(), bytes: super::random::bytes(Format::SFP, BYTES >> 16, 1 << 16, 0)? })
    }

    /// Reads it once in each way, and gives the GB/s of each.
    pub fn round(&self) -> Vec<f64> {
        let rate = |read: fn(&Cpu, &[[u8; LINE]])| {
            let start = Instant::now();
            read(&self.cpu, self.bytes.as_chunks().0);
            BYTES as f64 / ms_since(start) / 1e6
        };
        [read::<1, 0>, read::<4, 0>, read::<8, 0>, read::<2, 16>, read::<4, 16>, read::<8, 8>].map(rate).into()
    }

    /// The other ceilings, once each: GFLOP/s in f32, and the same on bytes.
    pub fn arithmetic(&self) -> [f64; 2] {
        [false, true].map(|in_bytes| super::ceilings::arithmetic_rate(&self.cpu, in_bytes))
    }

    /// The milliseconds of random reads, each at an address that needs the one before. `shaders/chase.wgsl` is the twin.
    pub(super) fn chase(&self, reads: u32, seed: u32) -> f64 {
        let (words, start) = (self.bytes.as_chunks().0, Instant::now());
        let next = |word: u32, read: u32| {
            let at = word.wrapping_add(read).wrapping_mul(0x9E37_79B9) >> (32 - words.len().ilog2());
            u32::from_le_bytes(words[at as usize])
        };
        black_box((0..reads).fold(seed, next));
        ms_since(start)
    }
}

/// Each thread reads from `STREAMS` distant places in turn, and prefetches `AHEAD` lines on.
fn read<const STREAMS: usize, const AHEAD: usize>(cpu: &Cpu, lines: &[[u8; LINE]]) {
    cpu.threads.share(lines.len(), Grain { least: 1 << 14, most: 1 << 18 }, drop, |range, ()| {
        let (lines, run) = (&lines[range.clone()], range.len() / STREAMS);
        with_simd!(cpu.isa, s => vectorised!(s, {
            let mut mixed = s.load_bytes(&[0; 32]);
            for step in 0..run {
                for stream in 0..STREAMS {
                    let line = &lines[stream * run + step];
                    if AHEAD > 0 {
                        s.prefetch(line.as_ptr().wrapping_add(AHEAD * LINE));
                    }
                    let (halves, _) = line.as_chunks();
                    mixed = s.or(mixed, s.or(s.load_bytes(&halves[0]), s.load_bytes(&halves[1])));
                }
            }
            black_box(mixed);
        }));
    });
}
