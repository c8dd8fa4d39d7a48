//! Resident memory on a GPU path. These tests have a process of their own, and take turns in it.
#![cfg(all(target_os = "linux", feature = "gpu"))]

#[expect(dead_code)]
#[path = "suite/no_adapter.rs"]
mod no_adapter;
#[expect(dead_code)]
#[path = "suite/support.rs"]
mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

use bookend::bench::random;
use bookend::interop::{self, Slice, Workspace, wgpu};
use bookend::{Device, DeviceKind, Engine, Format, Model, Options, Sampler, Sampling, Tier};
use support::*;

const MIB: i64 = 1 << 20;

fn turn() -> Option<MutexGuard<'static, ()>> {
    static TURN: Mutex<()> = Mutex::new(());
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    gpu().map(|_| turn)
}

fn status(key: &str) -> i64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(key)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<i64>().unwrap() << 10
}

/// How far above its level before `work` the resident memory peaks during it.
fn peak_of<T>(work: impl FnOnce() -> T) -> (i64, T) {
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let (before, value) = (status("VmRSS"), work());
    (status("VmHWM") - before, value)
}

fn engine(options: Options) -> Engine {
    Engine::new(options.device(Device::Gpu)).unwrap()
}

#[test]
#[ignore = "needs 2 GB of memory"]
fn a_shared_table_is_in_memory_once_and_an_upload_stages_under_64() {
    const TABLE: i64 = 128_256 * 2048 * 2;
    let Some(_turn) = turn() else { return };
    let (folder, rows) = (Folder::new(), random::bytes(Format::F16, 1000, 2048, 1).unwrap());
    let parts = [(0, &rows[..]), (TABLE as u64 - rows.len() as u64, &rows)];
    let path = folder.put_sparse("F16", [128_256, 2048], 0, TABLE as u64, &parts);
    let hidden = random::Random::new(2).normals(2048);
    let [shared, copied] = [(Tier::Shared, 16), (Tier::Device, 64)].map(|(tier, allowed)| {
        let (engine, model) = (engine(Options::default().placement(tier)), Model::open(&path).unwrap());
        // The driver's own memory, its compiler's above all, is there after this.
        project(&engine.load(&model.slice(0..64).unwrap()).unwrap(), &hidden);
        let (peak, logits) = peak_of(|| project(&engine.load(&model).unwrap(), &hidden));
        // Only a software driver's copy is all in this process.
        let table = if tier == Tier::Shared || engine.device().kind == DeviceKind::Software { TABLE } else { 0 };
        println!("{tier}: {:.1} MiB beyond the table", (peak - table) as f64 / MIB as f64);
        assert!(peak < table + allowed * MIB, "{tier}: {peak}");
        logits
    });
    assert!(shared == copied && shared[0] != 0.0);
}

#[test]
fn a_repacked_table_is_in_memory_once_and_its_file_is_not_read_again() {
    const ROWS: usize = 60_000;
    let Some(_turn) = turn() else { return };
    let (folder, rows) = (Folder::new(), random::bytes(Format::Q4_K, 1000, 2048, 1).unwrap());
    let (table, hidden) = ((ROWS / 1000 * rows.len()) as i64, random::Random::new(2).normals(2 * 2048));
    let shaped = Tensor::floats("token_embd.weight", &[ROWS as u64, 2048], &[]);
    let path = folder.put("m.gguf", gguf(&[], &[Tensor { ggml_type: 12, bytes: rows.repeat(ROWS / 1000), ..shaped }]));
    let ids = Vec::from_iter((0..ROWS as u32).step_by(200));
    let run = |options: Options| {
        let (model, options) = (Model::open(&path).unwrap(), options.device(Device::Cpu));
        let (mapped_before, vocab) =
            (status("RssFile") + status("RssShmem"), Engine::new(options).unwrap().load(&model).unwrap());
        let best = vocab.best(&hidden, &bookend::Sampler::default(), 5).unwrap();
        let results = (project(&vocab, &hidden), embed(&vocab, &ids), best);
        (results, status("RssFile") + status("RssShmem") - mapped_before)
    };
    let (expected, mapped) = run(Options::default().repack(false));
    let (peak, (found, still_mapped)) = peak_of(|| run(Options::default()));
    println!("{:.1} MiB beyond the table", (peak - table) as f64 / MIB as f64);
    assert!(found == expected && mapped >= table);
    assert!(peak < table + 16 * MIB && still_mapped < 4 * MIB, "{peak}, {still_mapped}");
}

/// The growth over `times` calls, after a tenth as many have filled every pool.
fn growth(times: usize, mut call: impl FnMut(usize)) -> i64 {
    (0..times / 10).for_each(&mut call);
    let before = status("VmRSS");
    (0..times).for_each(call);
    println!("{} KiB over {times} calls", (status("VmRSS") - before) >> 10);
    status("VmRSS") - before
}

#[test]
#[ignore = "takes half a minute"]
fn memory_is_flat_over_100_000_calls() {
    let Some(_turn) = turn() else { return };
    let model = tied(random::table(Format::F16, 256, 8, 1).unwrap());
    let [whole, split] = [engine(Options::default()), engine(Options::default().gpu_budget(2048))];
    let (device, queue) = interop::device_of(&split).unwrap();
    let [whole, split] = [whole, split].map(|engine| engine.load(&model).unwrap());
    let mut workspace = Workspace::new(&split).unwrap();
    let usage = wgpu::BufferUsages::STORAGE;
    let rows =
        device.create_buffer(&wgpu::BufferDescriptor { label: None, size: 32, usage, mapped_at_creation: false });
    let call = |call: usize| match (call % 4, call as u32 / 4 % 256) {
        (0, id) => drop(embed(&whole, &[id])),
        (1, _) => drop(project(&whole, &[1.0; 8])),
        (2, _) => drop(project(&split, &[1.0; 8])),
        (_, id) => {
            let mut encoder = device.create_command_encoder(&Default::default());
            workspace.reset();
            interop::record_embed_ids(&split, &mut workspace, &mut encoder, &[id], Slice::at(&rows, 0)).unwrap();
            queue.submit([encoder.finish()]);
        }
    };
    assert!(growth(100_000, call) < 2 * MIB);
}

#[test]
#[ignore = "takes a minute"]
fn memory_is_flat_over_100_000_sampled_tokens() {
    let Some(_turn) = turn() else { return };
    let model = tied(random::table(Format::F32, 128, 64, 1).unwrap());
    let on_cpu = |options: Options| Engine::new(options.device(Device::Cpu)).unwrap();
    let options = [Options::default(), Options::default().sketch_bits(2)];
    let vocabs = [options.clone().map(engine), options.map(on_cpu)]
        .concat()
        .into_iter()
        .map(|engine| engine.load(&model).unwrap());
    let vocabs: Vec<_> = vocabs.collect();
    let states = embed(&vocabs[2], &Vec::from_iter(0..128));
    let mut sampler = Sampler::new(Sampling::default().top_k(2).repetition_penalty(1.01).penalty_window(64)).unwrap();
    let draw =
        |token: usize| _ = vocabs[token % 4].sample(&states[token / 4 % 128 * 64..][..64], &mut sampler).unwrap();
    // The sampler's own history is 4 bytes a token.
    assert!(growth(100_000, draw) < 2 * MIB);
    assert!(vocabs.iter().all(|vocab| vocab.fault().is_none()) && vocabs[1].counters().rows_rescored > 0);
}

#[test]
#[ignore = "takes a quarter of a minute"]
fn memory_is_flat_over_200_loads_and_drops() {
    let Some(_turn) = turn() else { return };
    let folder = Folder::new();
    let path = folder.put_sparse("F16", [1024, 2048], 0, 4 << 20, &[]);
    let open_files = || std::fs::read_to_string("/proc/self/maps").unwrap().matches("model.safetensors").count();
    let half = Options::default().gpu_budget(2 << 20);
    for options in [Options::default(), Options::default().placement(Tier::Device), half] {
        let engine = engine(options);
        let load = |_| drop(project(&engine.load(&Model::open(&path).unwrap()).unwrap(), &[1.0; 2048]));
        assert!(growth(200, load) < 4 * MIB);
        assert_eq!(open_files(), 0);
    }
}
