//! How fast the CPU can read memory and do nothing with it: the ceiling of a projection at batch 1.

use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use web_time::Instant;

use super::clock::ms_since;
use crate::cpu::Cpu;
use crate::error::Result;
use crate::threads::Grain;
use crate::{Engine, Format};
use kernels::ceilings::Read;

/// Well past any cache. A phone's browser has less to give.
const BYTES: usize = if cfg!(target_family = "wasm") { 128 << 20 } else { 512 << 20 };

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
        let lines = self.bytes.as_chunks().0;
        let rate = |read: Read| {
            let start = Instant::now();
            let grain = Grain { least: 1 << 14, most: 1 << 18 };
            self.cpu.threads.share(lines.len(), grain, drop, |range, ()| read(self.cpu.isa, &lines[range]));
            BYTES as f64 / ms_since(start) / 1e6
        };
        kernels::ceilings::READS.map(rate).into()
    }

    /// The other ceilings, once each: GFLOP/s in f32, and the same on bytes.
    pub fn arithmetic(&self) -> [f64; 2] {
        [false, true].map(|in_bytes| arithmetic_rate(&self.cpu, in_bytes))
    }

    /// The milliseconds of random reads, each at an address that needs the one before. `shaders/measure/chase.wgsl` is the twin.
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

/// Billions of operations a second, on all threads: in f32, or on bytes.
pub(super) fn arithmetic_rate(cpu: &Cpu, in_bytes: bool) -> f64 {
    let (tasks, start) = (16 * cpu.threads.count(), Instant::now());
    let operations = AtomicU64::new(0);
    let work = |_| _ = operations.fetch_add(kernels::ceilings::arithmetic(cpu.isa, in_bytes), Ordering::Relaxed);
    cpu.threads.share(tasks, Grain { least: 1, most: 1 }, drop, |tasks, ()| tasks.for_each(work));
    operations.into_inner() as f64 / ms_since(start) / 1e6
}
