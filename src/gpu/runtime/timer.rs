//! Timing recordings by the GPU's own clock, or by the host's where that has none that can be trusted.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use wgpu::BufferUsages;

use super::{Gpu, Recording};
use crate::error::Result;

const STAMP_BYTES: u64 = 16;
/// How far the GPU's time for a pass may be above the host's for the whole trip. Browsers round both clocks.
const CLOCK_SLACK_MS: f64 = if cfg!(target_family = "wasm") { 0.2 } else { 0.01 };

/// Gives the milliseconds that recordings take. With timestamps, no upload, submission or readback is in them.
pub(crate) struct Timer<'a> {
    pub gpu: &'a Gpu,
    stamps: Option<wgpu::QuerySet>,
    /// False from the first pair of timestamps that cannot be right.
    trusts_stamps: AtomicBool,
    /// The latest timestamp so far.
    latest: AtomicU64,
    resolved: wgpu::Buffer,
    readback: wgpu::Buffer,
}

impl Drop for Timer<'_> {
    /// A browser has few query sets, and frees them late.
    fn drop(&mut self) {
        self.stamps.iter().for_each(wgpu::QuerySet::destroy);
    }
}

impl<'a> Timer<'a> {
    pub async fn new(gpu: &'a Gpu) -> Result<Self> {
        let descriptor = wgpu::QuerySetDescriptor { label: Some("timer"), ty: wgpu::QueryType::Timestamp, count: 2 };
        let has_stamps = gpu.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        gpu.checked(|| Timer {
            gpu,
            stamps: has_stamps.then(|| gpu.device.create_query_set(&descriptor)),
            trusts_stamps: has_stamps.into(),
            latest: 0.into(),
            resolved: gpu.raw_buffer("timestamps", STAMP_BYTES, BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            readback: gpu.readback("timestamps on the host", STAMP_BYTES),
        })
        .await
    }

    /// Whether every time so far has been by the GPU's clock.
    pub fn has_stamps(&self) -> bool {
        self.trusts_stamps.load(Relaxed)
    }

    /// Measures again if the clock changed on the way, so that all times can be compared.
    pub async fn by_one_clock<T>(&self, mut measure: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        loop {
            let had_stamps = self.has_stamps();
            let measured = measure().await?;
            if self.has_stamps() == had_stamps {
                return Ok(measured);
            }
        }
    }

    /// The recording is one pass.
    pub async fn time(&self, recording: Recording) -> Result<f64> {
        let (stamps, start) = (self.stamps.as_ref().filter(|_| self.has_stamps()), self.gpu.now());
        self.gpu.timed_trip(recording, stamps, |_| ()).await?;
        let wall_ms = (self.gpu.now() - start).as_secs_f64() * 1e3;
        let Some(stamps) = stamps else { return Ok(wall_ms) };
        let pair = self.read(stamps).await?;
        let tick_ms = f64::from(self.gpu.queue.get_timestamp_period()) / 1e6;
        Ok(pass_ms(pair, self.latest.swap(pair[1], Relaxed), tick_ms, wall_ms).unwrap_or_else(|fault| {
            log::warn!("{} is timed by the host's clock, as its timestamps are {fault}", self.gpu.info.name);
            self.trusts_stamps.store(false, Relaxed);
            wall_ms
        }))
    }

    /// In a submission of its own: Metal gives zeros or old values in the one that writes them.
    async fn read(&self, stamps: &wgpu::QuerySet) -> Result<[u64; 2]> {
        let submit = || {
            let mut encoder = self.gpu.encoder("timestamps");
            encoder.resolve_query_set(stamps, 0..2, &self.resolved, 0);
            encoder.copy_buffer_to_buffer(&self.resolved, 0, &self.readback, 0, STAMP_BYTES);
            self.gpu.submit_to_read(encoder, self.readback.clone(), STAMP_BYTES)
        };
        let pair = self.gpu.read(self.gpu.checked(submit).await?, bytemuck::pod_read_unaligned).await?;
        Ok(self.gpu.quirks().timestamps.unwrap_or(pair))
    }
}

/// The time between two timestamps, or what is wrong with them. `latest` is the last one before.
fn pass_ms([start, end]: [u64; 2], latest: u64, tick_ms: f64, wall_ms: f64) -> Result<f64, &'static str> {
    let ms = end.saturating_sub(start) as f64 * tick_ms;
    if start == 0 || end == 0 || start == end {
        Err("zero")
    } else if start < latest || end <= latest {
        Err("stale")
    } else if !(ms > 0.0 && ms <= wall_ms + CLOCK_SLACK_MS) {
        Err("impossible")
    } else {
        Ok(ms)
    }
}

#[cfg(test)]
#[test]
fn zero_stale_and_impossible_timestamps_are_refused() {
    let judged = |pair| pass_ms(pair, 100, 0.5, 10.0);
    assert_eq!([judged([100, 104]), judged([200, 220])], [Ok(2.0), Ok(10.0)]);
    assert_eq!([[0, 0], [0, 104], [200, 0], [200, 200]].map(judged), [Err("zero"); 4]);
    assert_eq!([[96, 100], [96, 104], [200, 100]].map(judged), [Err("stale"); 3]);
    assert_eq!([[200, 221], [204, 200]].map(judged), [Err("impossible"); 2]);
    assert_eq!([0.0, f64::NAN].map(|tick| pass_ms([1, 2], 0, tick, 1.0)), [Err("impossible"); 2]);
}
