//! What `auto` does with a GPU that works: the race, its memory, and a slow compiler.

use std::path::Path;
use std::time::Duration;

use super::placements::{check, tiers};
use super::proofs::model;
use super::targets::{self, engine_over};
use crate::bench::random::Random;
use crate::gpu::runtime::quirks::Quirks;
use crate::{DeviceKind, Engine, Options, Precision, Race, Sampler, Sampling, Tier, Vocabulary, interop};

/// It remembers its races in `folder`.
fn engine(folder: &Path) -> Option<Engine> {
    let mut engine =
        engine_over(vec![targets::open(DeviceKind::Discrete, None)?], Options::default().precision(Precision::Exact));
    engine.gpus[0].races = Some(folder.join("races.json"));
    Some(engine)
}

/// The load, once any slow compiler is done.
fn settled(engine: &Engine) -> Vocabulary {
    let vocab = engine.load(&model()).unwrap();
    vocab.loading.later.iter().for_each(|later| assert!(later.wait().is_some()));
    vocab
}

fn change_file(folder: &Path, change: impl FnOnce(&mut serde_json::Value)) {
    let path = folder.join("races.json");
    let mut file = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    change(&mut file);
    std::fs::write(path, file.to_string()).unwrap();
}

fn let_the_gpu_win(folder: &Path) {
    change_file(folder, |file| file["races"][0]["times"] = serde_json::json!({ "cpu_ms": 2.0, "gpu_ms": 1.0 }));
}

fn tokens(vocab: &Vocabulary) -> Vec<u32> {
    let mut sampler = Sampler::new(Sampling::default().top_k(40).top_p(0.9).repetition_penalty(1.1).seed(3)).unwrap();
    Random::new(2).normals(30 * 256).chunks(256).map(|state| vocab.sample(state, &mut sampler).unwrap()).collect()
}

#[test]
fn the_race_counts_the_trip_is_remembered_and_changes_no_token() {
    let folder = tempfile::tempdir().unwrap();
    let Some(engine) = engine(folder.path()) else { return };
    let gpu = &engine.gpus[0].gpu;
    gpu.set_quirks(Quirks { trip_delay: Some(Duration::from_secs(3600)), ..Default::default() });
    let on_cpu = settled(&engine);
    let race = on_cpu.placement().race.unwrap();
    assert!(race.gpu_ms >= 3.6e6 && race.cpu_ms > 0.0 && tiers(&on_cpu) == [Tier::Host], "{race:?}");

    gpu.set_quirks(Quirks::default());
    let trips = gpu.trips();
    let recalled = engine.plan(&model()).unwrap().race.unwrap();
    assert!((recalled.gpu_ms - race.gpu_ms).abs() < 1e-6 && gpu.trips() == trips);

    let_the_gpu_win(folder.path());
    let on_gpu = settled(&engine);
    assert_eq!(
        (tiers(&on_gpu), on_gpu.placement().race),
        (vec![Tier::Device], Some(Race { batch: 1, cpu_ms: 2.0, gpu_ms: 1.0 }))
    );
    assert_eq!(tokens(&on_gpu), tokens(&on_cpu));
    check(&on_gpu);
    assert!(on_gpu.fault().is_none());
}

#[test]
fn a_race_in_the_first_schema_is_recalled() {
    let folder = tempfile::tempdir().unwrap();
    let Some(engine) = engine(folder.path()) else { return };
    engine.plan(&model()).unwrap();
    change_file(folder.path(), |file| {
        let keys = ["format", "rows", "width", "batch", "exact", "sketch_bits", "tier", "kernel", "isa", "threads"];
        let course: serde_json::Map<_, _> =
            keys.into_iter().map(|key| (key.into(), file["races"][0]["course"][key].clone())).collect();
        *file = serde_json::json!({
            "schema": 1, "shaders": 1, "adapter": file["adapter"], "backend": file["backend"], "driver": file["driver"],
            "races": [{ "course": course, "times": { "cpu_ms": 2.0, "gpu_ms": 1.0 } }],
        });
    });
    assert_eq!(engine.plan(&model()).unwrap().race, Some(Race { batch: 1, cpu_ms: 2.0, gpu_ms: 1.0 }));
}

#[test]
fn another_batch_or_driver_or_a_damaged_file_means_a_new_race() {
    let folder = tempfile::tempdir().unwrap();
    let Some(engine) = engine(folder.path()) else { return };
    let is_recalled = |engine: &Engine| engine.plan(&model()).unwrap().race.unwrap().cpu_ms == 2.0;
    assert!(!is_recalled(&engine));
    let_the_gpu_win(folder.path());
    assert!(!is_recalled(&engine.with_options(|options| options.expected_batch(2))) && is_recalled(&engine));
    change_file(folder.path(), |file| file["driver"] = "an older one".into());
    assert!(!is_recalled(&engine));
    std::fs::write(folder.path().join("races.json"), "{").unwrap();
    assert!(!is_recalled(&engine));
    let_the_gpu_win(folder.path());
    assert!(is_recalled(&engine));
}

#[test]
fn a_gpu_that_is_forced_or_lent_to_the_app_runs_no_race() {
    let folder = tempfile::tempdir().unwrap();
    let Some(engine) = engine(folder.path()) else { return };
    let forced = settled(&engine.with_options(|options| options.placement(Tier::Device)));
    interop::device_of(&engine.clone());
    for vocab in [forced, settled(&engine)] {
        assert_eq!((tiers(&vocab), vocab.placement().race), (vec![Tier::Device], None));
    }
}

#[test]
fn a_load_in_the_apps_pool_races_on_that_pool() {
    let folder = tempfile::tempdir().unwrap();
    let Some(engine) = engine(folder.path()) else { return };
    rayon::ThreadPoolBuilder::new().num_threads(7).build().unwrap().install(|| settled(&engine));
    change_file(folder.path(), |file| assert_eq!(file["races"][0]["course"]["threads"], 7));
}

#[test]
fn the_cpu_answers_until_a_slow_compiler_is_done() {
    let folder = tempfile::tempdir().unwrap();
    let Some(engine) = engine(folder.path()) else { return };
    engine.plan(&model()).unwrap();
    let_the_gpu_win(folder.path());
    let gpu = &engine.gpus[0].gpu;
    gpu.forget_programs_with("");
    gpu.set_quirks(Quirks { compiler_hangs: true, ..Default::default() });
    let vocab = engine.load(&model()).unwrap();
    let early = tokens(&vocab);
    assert!(
        tiers(&vocab) == [Tier::Host] && vocab.placement().reasons.last().unwrap().contains("has compiled its shaders")
    );

    gpu.set_quirks(Quirks::default());
    interop::Workspace::new(&vocab).unwrap();
    let trips = gpu.trips();
    assert_eq!((tiers(&vocab), tokens(&vocab)), (vec![Tier::Device], early));
    assert_eq!((gpu.trips() - trips, vocab.counters().states), (30, 60));

    // The same for a kernel that only a later call needs.
    gpu.set_quirks(Quirks { compiler_hangs: true, ..Default::default() });
    check(&vocab);
    gpu.set_quirks(Quirks::default());
    assert!(vocab.fault().is_none());
}

#[test]
fn loads_on_every_thread_of_a_pool_do_not_wait_for_each_other() {
    let folder = tempfile::tempdir().unwrap();
    let Some(mut engine) = engine(folder.path()) else { return };
    let pool = std::sync::Arc::new(rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
    let threads = Options::default().thread_pool(pool.clone()).threads.start().unwrap();
    engine.cpu = crate::cpu::Cpu::new(engine.cpu.isa, threads).into();
    assert_eq!(pool.broadcast(|_| settled(&engine).placement().race.is_some()), [true; 2]);
}
