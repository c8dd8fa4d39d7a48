//! Running the parts of a call on their devices at the same time.

/// The result of each job, in order. The last, which is the CPU's if it has one, runs on the calling thread and so
/// on the caller's Rayon pool. Each of the others gets a thread, which mostly waits for its GPU.
#[cfg(not(target_family = "wasm"))]
pub(super) async fn together<J: Send, T: Send>(jobs: Vec<J>, run: impl AsyncFn(J) -> T + Sync) -> Vec<T> {
    use std::sync::{Mutex, PoisonError};
    use std::thread;

    if jobs.len() == 1 {
        return jobs.into_iter().map(|job| pollster::block_on(run(job))).collect();
    }
    let jobs: Vec<_> = jobs.into_iter().map(|job| Mutex::new(Some(job))).collect();
    let take_and_run = |job: &Mutex<Option<J>>| {
        let job = job.lock().unwrap_or_else(PoisonError::into_inner).take();
        job.map(|job| pollster::block_on(run(job)))
    };
    let Some((last, others)) = jobs.split_last() else { return Vec::new() };
    thread::scope(|scope| {
        let spawn =
            |job| thread::Builder::new().name("bookend-gpu".into()).spawn_scoped(scope, move || take_and_run(job));
        let helpers: Vec<_> = others.iter().map(spawn).collect();
        let last = take_and_run(last);
        let results = helpers.into_iter().zip(others).map(|(helper, job)| match helper {
            Ok(helper) => helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            // The system has no thread to spare.
            Err(_) => take_and_run(job),
        });
        results.chain([last]).flatten().collect()
    })
}

/// A page has one thread, so there the jobs take turns.
#[cfg(target_family = "wasm")]
pub(super) async fn together<J, T>(jobs: Vec<J>, run: impl AsyncFn(J) -> T) -> Vec<T> {
    let mut results = Vec::new();
    for job in jobs {
        results.push(run(job).await);
    }
    results
}

#[cfg(test)]
#[test]
fn jobs_overlap_and_keep_their_order() {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
    let (started, begun) = (AtomicUsize::new(0), std::time::Instant::now());
    let meet = async |job: usize| {
        started.fetch_add(1, SeqCst);
        while started.load(SeqCst) < 3 && begun.elapsed().as_secs() < 30 {
            std::thread::yield_now();
        }
        (job, started.load(SeqCst))
    };
    assert_eq!(pollster::block_on(together(vec![0, 1, 2], meet)), [(0, 3), (1, 3), (2, 3)]);
}
