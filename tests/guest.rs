//! What bookend does in a process that forks, or runs out of memory. These tests have a process of their own, and take
//! turns in it.
#![cfg(unix)]
#![allow(unsafe_code)]

#[cfg(feature = "gpu")]
#[expect(dead_code)]
#[path = "suite/no_adapter.rs"]
mod no_adapter;
#[expect(dead_code)]
#[path = "suite/support.rs"]
mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bookend::bench::random::{self, Random};
use bookend::{
    Device, Engine, ErrorKind, Format, Loader, Lookup, Model, Optimizer, Options, Result, RowLayout, Sampler, Sampling,
    Vocabulary,
};
use support::*;

const ROWS: usize = 20_000;
const WIDTH: usize = 256;
/// More than the few words for each row that `src/memory.rs` leaves to plain allocations.
const LARGE: usize = 512 << 10;

/// The large allocations before the one that fails. Below zero, none does.
static BEFORE_FAILURE: AtomicIsize = AtomicIsize::new(-1);

/// The errors that sweeps have met.
static REFUSALS: AtomicIsize = AtomicIsize::new(0);

struct Failing;

// SAFETY: it passes each request on to the system's allocator, or refuses it.
unsafe impl GlobalAlloc for Failing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() >= LARGE && BEFORE_FAILURE.fetch_sub(1, Ordering::Relaxed) == 0 {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's duty.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's duty.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Failing = Failing;

fn turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Fails each large allocation of a call in turn. Every run must be an error that says so, until one is let through.
#[track_caller]
fn sweep<T>(mut call: impl FnMut() -> Result<T>) -> T {
    for before in 0.. {
        BEFORE_FAILURE.store(before, Ordering::Relaxed);
        let outcome = call();
        BEFORE_FAILURE.store(-1, Ordering::Relaxed);
        match outcome {
            Ok(value) => {
                REFUSALS.fetch_add(before, Ordering::Relaxed);
                return value;
            }
            Err(error) => assert_mentions(error, &["no memory"]),
        }
    }
    unreachable!()
}

/// The same, which must then give what a vocabulary that has lacked nothing gives.
#[track_caller]
fn sweep_against<T: PartialEq + Debug>([swept, sound]: &[Vocabulary; 2], call: impl Fn(&Vocabulary) -> Result<T>) {
    assert!(sweep(|| call(swept)) == call(sound).unwrap());
}

fn on_two_threads() -> Options {
    Options::default().device(Device::Cpu).threads(2)
}

#[test]
fn opening_loading_and_sampling_survive_the_failure_of_any_large_allocation() {
    let (_turn, folder) = (turn(), Folder::new());
    let weights = Tensor::floats("lm_head.weight", &[ROWS as u64, WIDTH as u64], &Random::new(1).normals(ROWS * WIDTH));
    let bias = Tensor::floats("lm_head.bias", &[ROWS as u64], &Random::new(2).normals(ROWS));
    let path = folder.put("model.safetensors", safetensors(&[weights, bias]));
    folder.put("config.json", r#"{"tie_word_embeddings": true}"#);
    let (hidden, ids) = (Random::new(3).normals(70 * WIDTH), Vec::from_iter(0..ROWS as u32));
    let flat = Sampling::default().temperature(30.0).top_p(0.99);
    let biased = ids.iter().fold(flat.clone().top_k(ROWS / 2), |sampling, &id| sampling.bias(id, 0.5));
    let samplers = [Sampling::greedy(), flat, biased].map(|sampling| Sampler::new(sampling).unwrap());
    for (format, options) in [(Format::FP8, on_two_threads()), (Format::Q8_0, on_two_threads().sketch_bits(2))] {
        let model = sweep(|| Loader::new().compress(format).options(&options).open(&path));
        let engine = Engine::new(options).unwrap();
        let vocabs = [sweep(|| engine.load(&model)), engine.load(&model).unwrap()];
        for (sampler, state) in samplers.iter().cycle().zip(hidden.chunks(WIDTH)).take(12) {
            let mut copies = [sampler.clone(), sampler.clone()];
            assert_eq!(
                sweep(|| vocabs[0].sample(state, &mut copies[0])),
                vocabs[1].sample(state, &mut copies[1]).unwrap()
            );
        }
        let state = &hidden[..WIDTH];
        sweep_against(&vocabs, |vocab| vocab.candidates(state, &samplers[1], ROWS));
        sweep_against(&vocabs, |vocab| vocab.best(state, &samplers[2], ROWS / 2));
        REFUSALS.store(0, Ordering::Relaxed);
        sweep_against(&vocabs, |vocab| vocab.log_probs(&hidden, &ids[..70]));
        assert!(REFUSALS.load(Ordering::Relaxed) > 0);
        let mut outputs = [0; 2].map(|_| vec![0.0; ROWS * WIDTH]);
        sweep(|| vocabs[0].embed(&ids, &mut outputs[0]));
        vocabs[1].embed(&ids, &mut outputs[1]).unwrap();
        sweep(|| vocabs[0].project(&hidden, &mut outputs[0][..70 * ROWS]));
        vocabs[1].project(&hidden, &mut outputs[1][..70 * ROWS]).unwrap();
        assert!(outputs[0] == outputs[1]);
    }
}

#[test]
fn training_survives_the_failure_of_any_large_allocation_with_nothing_half_applied() {
    let (_turn, engine) = (turn(), Engine::new(on_two_threads()).unwrap());
    let (table, lookup) =
        (random::table(Format::F32, ROWS, 8, 1).unwrap(), Lookup::new(&Vec::from_iter(0..ROWS as u32)));
    let gradients = Random::new(1).normals(ROWS * 8);
    REFUSALS.store(0, Ordering::Relaxed);
    let (mut swept, mut sound) = (sweep(|| engine.trainable(&table)), engine.trainable(&table).unwrap());
    let gradient = sweep(|| swept.gradient(&lookup, &gradients, RowLayout::TOKEN_FIRST));
    assert!(gradient == sound.gradient(&lookup, &gradients, RowLayout::TOKEN_FIRST).unwrap());
    for _ in 0..2 {
        sweep(|| swept.step(&gradient, Optimizer::adam(0.1)));
        sound.step(&gradient, Optimizer::adam(0.1)).unwrap();
    }
    let rows = |table| embed(&engine.load(&tied(table)).unwrap(), &[0, 777, ROWS as u32 - 1]);
    assert_eq!(rows(sweep(|| swept.freeze())), rows(sound.freeze().unwrap()));
    assert!(REFUSALS.load(Ordering::Relaxed) >= 4);
}

/// Runs a check in a forked child, which must neither fail nor hang.
#[track_caller]
fn in_child(check: impl FnOnce()) {
    let mut status = -1;
    // SAFETY: the child runs only the check, and ends without returning to the tests.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(60);
            libc::_exit(catch_unwind(AssertUnwindSafe(check)).is_err().into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
    }
    assert_eq!(status, 0);
}

fn greedy(vocab: &Vocabulary, state: &[f32]) -> Result<u32> {
    vocab.sample(state, &mut Sampler::new(Sampling::greedy())?)
}

#[test]
fn the_cpu_works_in_a_forked_child_even_in_the_middle_of_a_sketch() {
    let (_turn, state) = (turn(), Random::new(1).normals(1024));
    let model = tied(random::table(Format::F16, ROWS, 1024, 1).unwrap());
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
    let plain = Options::default().device(Device::Cpu);
    for options in [plain.clone(), plain.thread_pool(pool.into()), on_two_threads().screen(&Sampling::greedy())] {
        let load = |model: &Model| Engine::new(options.clone()).unwrap().load(model).unwrap();
        let vocab = load(&model);
        let token = greedy(&vocab, &state).unwrap();
        in_child(|| {
            assert!((0..5).all(|_| greedy(&vocab, &state).unwrap() == token));
            vocab.finish_sketch().unwrap();
            drop(vocab);
            assert_eq!(greedy(&load(&model), &state).unwrap(), token);
            model.head().unwrap().table().compress(Format::Q8_0).unwrap();
        });
    }
}

#[test]
fn a_gpu_gives_an_error_in_a_forked_child() {
    let (_turn, Some(engine)) = (turn(), gpu()) else { return };
    let (model, state) = (tied(random::table(Format::F32, 64, 32, 1).unwrap()), [1.0; 32]);
    let vocab = engine.load(&model).unwrap();
    let token = greedy(&vocab, &state).unwrap();
    in_child(|| {
        let new = Engine::new(Options::default().device(Device::Gpu));
        for error in [greedy(&vocab, &state).unwrap_err(), engine.load(&model).unwrap_err(), new.unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Device);
            assert_mentions(error, &["forked"]);
        }
        drop(vocab);
        assert_eq!(greedy(&Engine::new(Options::default()).unwrap().load(&model).unwrap(), &state).unwrap(), token);
    });
}
