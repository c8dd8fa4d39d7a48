//! A sketch over time: its building, its learning and its back-off.

use super::screening::{OFFSET_COLUMNS, Pair, engines, greedy, plain, states, two_engines};
use super::{headed, targets};
use crate::bench::random::{self, Random};
use crate::{Engine, Format, Head, Model, Sampler, Sampling, Vocabulary};

/// As in GPT-2, the states' offset does not tell its rows apart, and only widens the bounds.
fn blind_to_the_offset(rows: usize) -> Model {
    let mut weights = Random::new(1).normals(rows * 201);
    weights.chunks_mut(201).for_each(|row| row[..OFFSET_COLUMNS].fill(0.0));
    headed(plain(weights, 201).head().unwrap().clone().with_scale(0.5).unwrap())
}

fn adapts(pair: &Pair) {
    let model = pair.full.model();
    // The first state teaches the offset.
    let first = states(model, 30, 30.0, 2);
    assert!(pair.bytes(&first[..1]) > 1.0 && pair.bytes(&first[1..18]) < 0.9, "{}", pair.name);
    assert!(pair.bytes(&first[18..]) < 0.35, "{}", pair.name);
    let changed = states(model, 130, 30.0, 3);
    // Until it has learnt again, a state costs a full scan.
    let [at_first, while_learning] = [0..1, 1..120].map(|states| pair.bytes(&changed[states]));
    assert!(at_first > 0.9 && while_learning < 0.5, "{}: {at_first}, {while_learning}", pair.name);
    assert!(pair.bytes(&changed[120..]) < 0.25, "{}", pair.name);
    assert_eq!(pair.screened.counters().violations, 0);
}

#[test]
fn it_learns_from_the_states_and_again_when_they_change() {
    let model = blind_to_the_offset(1500);
    engines().for_each(|engine| adapts(&Pair::new(engine, &model, 3)));
}

#[test]
fn where_it_cannot_help_it_settles_at_the_full_scan() {
    let model = plain(Random::new(1).normals(136).repeat(300), 136);
    for engine in two_engines() {
        let (pair, states) =
            (Pair::new(engine, &model, 4), Vec::from_iter((0..170).map(|seed| Random::new(seed).normals(136))));
        assert!(pair.bytes(&states[..40]) > 1.0 && pair.bytes(&states[40..]) < 1.03, "{}", pair.name);
    }
}

/// Just past the size whose sketch the load builds.
fn large_head() -> Model {
    headed(Head::new(random::table(Format::Q6_K, 16_500, 512, 1).unwrap()))
}

#[test]
fn tokens_are_exact_while_a_large_sketch_is_built_and_it_serves_once_it_is_whole() {
    let model = large_head();
    for engine in two_engines() {
        let load = || engine.with_options(|options| options.sketch_bits(2)).load(&model).unwrap();
        // Dropping it stops the building.
        drop(load());
        let pair = Pair { screened: load(), full: engine.load(&model).unwrap(), name: engine.device().name };
        let states = states(&model, 6, 0.0, 2);
        pair.bytes(&states[..3]);
        pair.screened.finish_sketch().unwrap();
        let before = pair.screened.counters().fallbacks;
        assert!(pair.bytes(&states[3..]) < 1.0 && pair.screened.counters().fallbacks == before, "{}", pair.name);
    }
}

#[test]
fn with_one_thread_the_load_builds_a_large_sketch() {
    let options = crate::Options::default().device(crate::Device::Cpu).threads(1).sketch_bits(2);
    let vocab = Engine::new(options).unwrap().load(&large_head()).unwrap();
    vocab.sample(&states(vocab.model(), 1, 0.0, 2)[0], &mut greedy()).unwrap();
    assert!(vocab.counters().fallbacks == 0 && vocab.counters().rows_rescored > 0);
}

#[test]
fn the_fast_scan_gives_exact_tokens_during_a_back_off_unless_screening_is_automatic() {
    // So flat a nucleus leaves a sketch too many rows.
    let (model, mut random) = (headed(Head::new(random::table(Format::Q6_K, 2000, 256, 1).unwrap())), Random::new(2));
    let fast = crate::Options::default().device(crate::Device::Cpu);
    let load = |options: crate::Options| Engine::new(options).unwrap().load(&model).unwrap();
    let pair = Pair {
        screened: load(fast.clone().sketch_bits(2)),
        full: load(fast.clone().precision(crate::Precision::Exact)),
        name: "q8_0".into(),
    };
    let (automatic, plain) = (load(fast.clone().screen_auto()), load(fast));
    for seed in 0..60 {
        let (state, sampler) = (random.normals(256), Sampler::new(Sampling::default().top_p(0.5).seed(seed)).unwrap());
        pair.check(&state, &sampler);
        let logits = |vocab: &Vocabulary| {
            let mut logits = vec![0.0; 2000];
            vocab.project(&state, &mut logits).map(|()| logits).unwrap()
        };
        assert!(logits(&automatic) == logits(&plain) && logits(&pair.screened) == logits(&pair.full));
        let [exact, rounded] = [&pair.full, &plain].map(|vocab| vocab.sample(&state, &mut sampler.clone()).unwrap());
        assert!([exact, rounded].contains(&automatic.sample(&state, &mut sampler.clone()).unwrap()));
    }
    assert!(pair.screened.counters().fallbacks > 30 && pair.screened.counters().violations == 0);
}

#[cfg(feature = "gpu")]
#[test]
fn every_placement_is_screened_and_outlives_its_device() {
    use super::sampling::Case;
    use crate::{Device, DeviceKind, Options, Precision, Tier};
    const ROWS: usize = 1500;
    let model = blind_to_the_offset(ROWS);
    let cases: [(_, _, &[Tier]); 3] = [
        (1, u64::MAX, &[Tier::Device]),
        (1, 300_000, &[Tier::Sketch]),
        (2, 150_000, &[Tier::Device, Tier::Device, Tier::Host]),
    ];
    for (gpus, budget, tiers) in cases {
        let open = |_| targets::open(DeviceKind::Discrete, Some(50_000));
        let Some(gpus) = (0..gpus).map(open).collect() else { return };
        let options = Options::default().device(Device::Gpu).precision(Precision::Exact).gpu_budget(budget);
        let engine = targets::engine_over(gpus, options);
        let pair = Pair::new(&engine, &model, 3);
        assert_eq!(Vec::from_iter(pair.screened.placement().head.iter().map(|part| part.tier)), tiers);
        if tiers.len() == 1 {
            adapts(&pair);
        }
        let (pair, states) = (Pair::new(&engine, &model, 3), states(&model, 25, 0.0, 4));
        (0..).zip(&states).for_each(|(seed, state)| pair.check(state, &Case::random(seed, ROWS).sampler()));
        assert!(pair.screened.counters().rows_rescored > 0);

        let expected = pair.full.sample(&states[0], &mut greedy()).unwrap();
        engine.gpus[0].gpu.device.destroy();
        assert_eq!(pair.screened.sample(&states[0], &mut greedy()).unwrap(), expected);
        assert!(pair.screened.fault().is_some());
    }
}

#[test]
fn many_threads_can_screen_on_one_vocabulary_while_it_learns() {
    let model = blind_to_the_offset(1500);
    for engine in two_engines() {
        let pair = Pair::new(engine, &model, 3);
        let states = states(&model, 120, 30.0, 2);
        std::thread::scope(|scope| {
            for (thread, states) in (0..).zip(states.chunks(30)) {
                let sampler =
                    Sampler::new(Sampling::default().top_k(thread).temperature(0.5).seed(thread as u64)).unwrap();
                let pair = &pair;
                scope.spawn(move || states.iter().for_each(|state| pair.check(state, &sampler)));
            }
        });
        let counters = pair.screened.counters();
        assert!(
            (counters.states, counters.violations) == (120, 0) && counters.fallbacks < 60,
            "{}: {counters:?}",
            pair.name
        );
    }
}

#[test]
fn a_batch_backs_off_when_together_it_reads_more_than_one_full_scan() {
    // A third of the rows tie for the best.
    let model = plain(Random::new(1).normals(3 * 256).repeat(300), 256);
    let pair = Pair::new(&targets::cpus()[1].engine, &model, 2);
    for seed in 0..100 {
        pair.screened.sample_batch(&Random::new(seed).normals(4 * 256), &mut vec![greedy(); 4]).unwrap();
    }
    assert!(pair.screened.counters().bytes_read < 125 * model.size());
}
