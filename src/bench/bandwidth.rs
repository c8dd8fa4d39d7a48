//! How fast a device can read memory and do nothing with it: the ceiling of a projection at batch 1.

use std::hint::black_box;

use super::{median, sample, timed};
use crate::Engine;
use crate::cpu::{Cpu, Grain};
use crate::error::Result;
use crate::simd::{Simd, vectorised, with_simd};

/// Well past any cache.
const BYTES: usize = 512 << 20;
const LINE: usize = 64;

/// The best read bandwidth of an engine's device in GB/s, or `None` for a GPU with no timestamps.
pub fn read_bandwidth(engine: &Engine) -> Result<Option<f64>> {
    #[cfg(feature = "gpu")]
    if let Some(gpu) = &engine.gpu {
        let Some(timer) = crate::gpu::timer::Timer::new(gpu) else { return Ok(None) };
        // Random, as some GPUs compress their memory.
        let bytes = if gpu.info.kind == crate::DeviceKind::Software { BYTES / 8 } else { BYTES };
        let table = super::random::table(crate::Format::F32, bytes / 256, 64, 0)?;
        let table = pollster::block_on(crate::gpu::Resident::upload(gpu, &table, 0))?;
        return Ok(Some(bytes as f64 / median(&sample(|| pollster::block_on(timer.read(&table)))?) / 1e6));
    }
    let lines = vec![[1; LINE]; BYTES / LINE];
    let cpu = &engine.cpu;
    let patterns = [read::<1, 0>, read::<4, 0>, read::<8, 0>, read::<2, 16>, read::<4, 16>, read::<8, 8>];
    let mut best = f64::INFINITY;
    for read in patterns {
        let call = || {
            read(cpu, &lines);
            Ok(())
        };
        best = best.min(median(&sample(|| timed(call))?));
    }
    Ok(Some(BYTES as f64 / best / 1e6))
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
