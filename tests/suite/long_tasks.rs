//! Progress, cancelling, and the threads of long tasks.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use bookend::bench::random::{self, Random};
use bookend::{Device, Engine, ErrorKind, Format, Loader, Options, Sampler, Sampling};

use crate::support::*;

/// Of 40 MiB, which is ten steps of a compression.
fn saved(folder: &Folder) -> PathBuf {
    folder.put_sparse("F32", [10_240, 1024], 0, 40 << 20, &[])
}

/// Options that cancel once a task has got anywhere, and how far it got.
fn cancelling(options: Options, task: &'static str) -> (Options, Arc<AtomicU64>) {
    let done = Arc::new(AtomicU64::new(0));
    let (heard, seen) = (done.clone(), done.clone());
    let options = options.progress(move |progress| {
        heard.fetch_max(if progress.task.starts_with(task) { progress.done } else { 0 }, Ordering::Relaxed);
    });
    (options.cancel_when(move || seen.load(Ordering::Relaxed) > 0), done)
}

#[test]
fn a_limit_on_threads_holds_for_compression() {
    let (folder, threads) = (Folder::new(), Arc::new(Mutex::new(HashSet::new())));
    let seen = threads.clone();
    let loader = Loader::new().progress(move |_| _ = seen.lock().unwrap().insert(std::thread::current().id()));
    loader.compress(Format::Q4_0).options(&Options::default().threads(1)).open(saved(&folder)).unwrap();
    assert_eq!(*threads.lock().unwrap(), HashSet::from([std::thread::current().id()]));
}

#[test]
fn a_compression_and_a_copy_to_a_gpu_stop_when_they_are_cancelled() {
    let (folder, (options, done)) = (Folder::new(), cancelling(Options::default().threads(1), "compressing"));
    let error = Loader::new().compress(Format::Q8_0).options(&options).open(saved(&folder)).unwrap_err();
    assert_eq!((error.kind(), done.load(Ordering::Relaxed)), (ErrorKind::Cancelled, 4 << 20));
    if gpu().is_some() {
        let (options, done) =
            cancelling(Options::default().device(Device::Gpu).placement(bookend::Tier::Device), "copying");
        let error = Engine::new(options).unwrap().load(&Loader::new().open(saved(&folder)).unwrap()).unwrap_err();
        assert!(error.kind() == ErrorKind::Cancelled && done.load(Ordering::Relaxed) < 40 << 20, "{error}");
    }
}

#[test]
fn the_building_of_a_sketch_can_be_cancelled_and_so_can_the_wait_for_it() {
    let (model, state) = (tied(random::table(Format::F16, 10_000, 1024, 1).unwrap()), Random::new(1).normals(1024));
    let screening = |threads| Options::default().device(Device::Cpu).threads(threads).screen(&Sampling::greedy());
    // With one thread, the load builds it.
    let (options, done) = cancelling(screening(1), "building the sketch");
    assert_eq!(Engine::new(options).unwrap().load(&model).unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(done.load(Ordering::Relaxed) < model.size() / 2);

    let vocab = Engine::new(cancelling(screening(2), "building the sketch").0).unwrap().load(&model).unwrap();
    assert_eq!(vocab.finish_sketch().unwrap_err().kind(), ErrorKind::Cancelled);
    let [found, expected] = [vocab, cpu().load(&model).unwrap()]
        .map(|vocab| vocab.sample(&state, &mut Sampler::new(Sampling::greedy()).unwrap()).unwrap());
    assert_eq!(found, expected);
}
