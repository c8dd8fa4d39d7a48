//! Running the parts of a call on their devices at the same time, with the CPU behind each GPU.

use crate::error::Result;
use crate::threads::MaybeSend;

/// One part's share of a call.
pub(super) trait Job: MaybeSend {
    /// Whether it has a GPU that is not known to have failed.
    fn has_gpu(&self) -> bool;
    /// Whether the GPU did it. If not, the CPU does. An error ends the call.
    async fn on_gpu(&mut self) -> Result<bool>;
    fn on_cpu(&mut self) -> Result<()>;
}

/// Threads that wait for GPUs while the caller runs the CPU's part. They start at the first split call and stay: wgpu
/// keeps a little memory for every thread that has ever used a device.
#[derive(Default)]
pub(crate) struct Waiters(std::sync::OnceLock<Option<rayon::ThreadPool>>);

impl Waiters {
    /// Runs every job. CPU work stays on the calling thread, and so on the caller's Rayon pool.
    pub(super) async fn run<J: Job>(&self, gpus: usize, jobs: &mut [J]) -> Result<()> {
        #[cfg(not(target_family = "wasm"))]
        if jobs.len() > 1
            && let Some(pool) = self.pool(gpus)
        {
            let (on_gpus, on_cpu): (Vec<_>, Vec<_>) = jobs.iter_mut().partition(|job| job.has_gpu());
            let mut on_gpus: Vec<_> = on_gpus.into_iter().map(|job| (job, Ok(false))).collect();
            pool.in_place_scope(|scope| {
                for (job, done) in &mut on_gpus {
                    scope.spawn(|_| *done = pollster::block_on(job.on_gpu()));
                }
                on_cpu.into_iter().try_for_each(Job::on_cpu)
            })?;
            for (job, done) in on_gpus {
                if !done? {
                    job.on_cpu()?;
                }
            }
            return Ok(());
        }
        _ = gpus;
        for job in jobs {
            if !(job.has_gpu() && job.on_gpu().await?) {
                job.on_cpu()?;
            }
        }
        Ok(())
    }

    /// `None` if the system has no threads to spare, and the jobs must take turns.
    fn pool(&self, gpus: usize) -> Option<&rayon::ThreadPool> {
        let builder = || rayon::ThreadPoolBuilder::new().num_threads(gpus).thread_name(|i| format!("bookend-gpu-{i}"));
        self.0.get_or_init(|| builder().build().ok()).as_ref()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;
    use std::time::Instant;

    use super::{Job, Waiters};

    struct Meeting<'a> {
        started: &'a AtomicUsize,
        /// Whether its GPU works, if it has one.
        gpu: Option<bool>,
        ran: Vec<&'static str>,
    }

    impl Meeting<'_> {
        fn meet(&mut self, place: &'static str) {
            let begun = Instant::now();
            self.started.fetch_add(1, SeqCst);
            while self.started.load(SeqCst) < 3 {
                assert!(begun.elapsed().as_secs() < 30, "the jobs took turns");
                std::thread::yield_now();
            }
            self.ran.push(place);
        }
    }

    impl Job for Meeting<'_> {
        fn has_gpu(&self) -> bool {
            self.gpu.is_some()
        }

        async fn on_gpu(&mut self) -> crate::Result<bool> {
            self.meet("gpu");
            Ok(self.gpu == Some(true))
        }

        fn on_cpu(&mut self) -> crate::Result<()> {
            self.meet("cpu");
            Ok(())
        }
    }

    #[test]
    fn jobs_overlap_and_the_cpu_redoes_what_failed() {
        let started = AtomicUsize::new(0);
        let mut jobs = [Some(true), Some(false), None].map(|gpu| Meeting { started: &started, gpu, ran: Vec::new() });
        pollster::block_on(Waiters::default().run(2, &mut jobs)).unwrap();
        assert_eq!(jobs.map(|job| job.ran), [vec!["gpu"], vec!["gpu", "cpu"], vec!["cpu"]]);
    }
}
