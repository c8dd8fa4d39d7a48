//! How fast a device can read memory and do nothing with it: the ceiling of a projection at batch 1.

use std::hint::black_box;
use std::time::Instant;

use super::median;
use crate::Engine;
use crate::cpu::Cpu;
use crate::cpu::threads::Grain;
use crate::error::Result;
use crate::simd::{Simd, vectorised, with_simd};

/// Well past any cache.
const BYTES: usize = 512 << 20;
const LINE: usize = 64;
const ROUNDS: usize = 11;

/// Memory on an engine's device, to read in each way that might be the fastest.
pub struct Reader {
    engine: Engine,
    lines: Vec<[u8; LINE]>,
    #[cfg(feature = "gpu")]
    resident: Option<(crate::gpu::Resident, usize)>,
}

impl Reader {
    /// Fills the memory.
    pub fn new(engine: &Engine) -> Result<Self> {
        let engine = engine.clone();
        #[cfg(feature = "gpu")]
        if let Some(gpu) = engine.gpus.first() {
            let bytes = if gpu.info.kind == crate::DeviceKind::Software { BYTES / 16 } else { BYTES };
            // Random, as some GPUs compress their memory.
            let table = super::random::table(crate::Format::F32, bytes / 256, 64, 0)?;
            let resident = pollster::block_on(crate::gpu::Resident::upload(gpu, &table))?;
            return Ok(Reader { engine, lines: Vec::new(), resident: Some((resident, bytes)) });
        }
        Ok(Reader {
            engine,
            lines: vec![[1; LINE]; BYTES / LINE],
            #[cfg(feature = "gpu")]
            resident: None,
        })
    }

    /// Reads it once in each way, and gives the GB/s of each. Empty for a GPU with no timestamps.
    pub fn round(&self) -> Result<Vec<f64>> {
        #[cfg(feature = "gpu")]
        if let (Some(gpu), Some((resident, bytes))) = (self.engine.gpus.first(), &self.resident) {
            let timer = crate::gpu::timer::Timer::new(gpu);
            return timer
                .iter()
                .map(|timer| Ok(*bytes as f64 / pollster::block_on(timer.read(resident))? / 1e6))
                .collect();
        }
        let rate = |read: fn(&Cpu, &[[u8; LINE]])| {
            let start = Instant::now();
            read(&self.engine.cpu, &self.lines);
            BYTES as f64 / start.elapsed().as_secs_f64() / 1e9
        };
        Ok([read::<1, 0>, read::<4, 0>, read::<8, 0>, read::<2, 16>, read::<4, 16>, read::<8, 8>].map(rate).into())
    }
}

/// The median GB/s of the fastest way to read, or `None` for a GPU with no timestamps.
pub fn read_bandwidth(engine: &Engine) -> Result<Option<f64>> {
    let reader = Reader::new(engine)?;
    let rounds = (0..ROUNDS).map(|_| reader.round()).collect::<Result<Vec<_>>>()?;
    let of_way = |way: usize| {
        let mut rates: Vec<_> = rounds.iter().map(|round| round[way]).collect();
        rates.sort_by(f64::total_cmp);
        median(&rates)
    };
    Ok((0..rounds[0].len()).map(of_way).reduce(f64::max))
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
