//! Under default settings, every token is that of the f64 logits, however it is computed.

use kernels::Isa;
use kernels::select::Margin;

use super::sampling::Case;
use super::targets::{self, Target};
use super::{expected_logits, headed, project};
use crate::bench::random::{self, Random};
use crate::cpu::RoundedScan;
use crate::{Format, Head, Precision, Sampler, Table, Vocabulary};

/// SmolLM2-135M's, padded with zeros to whole blocks of 256.
const WIDTH: usize = 768;
/// As in docs/sampling.md.
const NEAR_TIE: f32 = 1e-5;
/// The batches that follow one another.
const BATCHES: [usize; 8] = [1, 1, 2, 1, 3, 5, 1, 17];

fn padded(values: &[f32]) -> Vec<f32> {
    values.chunks(576).flat_map(|row| row.iter().copied().chain([0.0; WIDTH - 576])).collect()
}

/// From `tests/fixtures/make/real_fixtures.py`.
fn real_states() -> Vec<f32> {
    let file = std::fs::read(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/real/states.safetensors")).unwrap();
    let halves: Vec<half::f16> = bytemuck::pod_collect_to_vec(
        safetensors::SafeTensors::deserialize(&file).unwrap().tensor("hidden").unwrap().data(),
    );
    padded(&Vec::from_iter(halves.into_iter().map(f32::from)))
}

/// A draw from one state, and the token of its f64 logits.
struct Draw<'a> {
    state: &'a [f32],
    logits: &'a [f32],
    case: Case,
    token: u32,
}

impl Draw<'_> {
    /// Whether logits that are moved by a near-tie, apart at one of the two tokens, give `found`.
    fn is_near_tie(&self, found: u32) -> bool {
        let by = NEAR_TIE / 2.0 * kernels::vectors::largest(Isa::best(), self.logits);
        let edges = [found, self.token].map(|id| self.logits[id as usize]);
        edges.into_iter().flat_map(|edge| [edge, edge.next_up()]).any(|edge| {
            let moved =
                |by: f32| Vec::from_iter(self.logits.iter().map(|&own| own + if own >= edge { by } else { -by }));
            [by, -by].into_iter().any(|by| self.case.token(&moved(by)) == found)
        })
    }
}

fn draws<'a>(states: &'a [f32], logits: &'a [Vec<f32>], count: usize) -> Vec<Draw<'a>> {
    let each = states.chunks(WIDTH).zip(logits).cycle().zip(0..count as u64);
    let draw = |((state, logits), seed): ((&'a [f32], &'a Vec<f32>), u64)| {
        let case = Case::random(seed, logits.len());
        Draw { state, logits, token: case.token(logits), case }
    };
    each.map(draw).collect()
}

fn rounded_to_f32(logits: Vec<Vec<f64>>) -> Vec<Vec<f32>> {
    logits.into_iter().map(|logits| logits.into_iter().map(|logit| logit as f32).collect()).collect()
}

/// Makes the draws in a shuffled order, in batches of these sizes by turns.
fn check_draws(vocab: &Vocabulary, draws: &[Draw<'_>], batches: &[usize], (way, seed): (&str, u64)) {
    let mut keyed = Vec::from_iter(Random::new(seed).ids(draws.len(), 1 << 30).into_iter().zip(draws));
    keyed.sort_by_key(|&(key, _)| key);
    let (mut rest, mut sizes) = (keyed.into_iter().map(|(_, draw)| draw).peekable(), batches.iter().cycle());
    while rest.peek().is_some() {
        let batch = Vec::from_iter(rest.by_ref().take(*sizes.next().unwrap()));
        let hidden = Vec::from_iter(batch.iter().flat_map(|draw| draw.state).copied());
        let mut samplers = Vec::from_iter(batch.iter().map(|draw| draw.case.sampler()));
        for (draw, found) in batch.iter().zip(vocab.sample_batch(&hidden, &mut samplers).unwrap()) {
            let Draw { token, case: Case { seed, .. }, .. } = draw;
            assert!(found == *token || draw.is_near_tie(found), "{way}, case {seed}: {found}, not {token}");
        }
    }
    assert!(vocab.fault().is_none(), "{:?}", vocab.fault());
}

/// Holds `best` and `candidates` to a state's logits.
fn check_best(vocab: &Vocabulary, state: &[f32], logits: &[f32], way: &str) {
    let slack = NEAR_TIE * kernels::vectors::largest(Isa::best(), logits);
    let mut sorted = logits.to_vec();
    sorted.sort_by(|a, b| b.total_cmp(a));
    let normaliser = logits.iter().map(|&logit| f64::from(logit - sorted[0]).exp()).sum::<f64>().ln();
    let best = vocab.best(state, &Sampler::default(), 10).unwrap().remove(0);
    let candidates = vocab.candidates(state, &Sampler::default(), 10).unwrap().remove(0);
    assert_eq!([best.len(), candidates.len()], [10; 2]);
    for (((id, logit), candidate), expected) in best.into_iter().zip(candidates).zip(&sorted) {
        for found in [logit, logits[id as usize], candidate.logit, logits[candidate.id as usize]] {
            assert!((found - expected).abs() <= slack, "{way}: {found}, not {expected}");
        }
        let log_prob = f64::from(expected - sorted[0]) - normaliser;
        assert!(
            (f64::from(candidate.log_prob) - log_prob).abs() <= 2.0 * f64::from(slack) + 1e-5,
            "{way}: {candidate:?}"
        );
    }
}

/// On each instruction set: as it lies and repacked, screened and not, on one thread and on three.
fn ways_on_cpu(table: &Table) -> Vec<(String, Vocabulary)> {
    let mut ways = Vec::new();
    for target in targets::cpus().iter().filter(|target| target.may_round(Format::Q8_0)) {
        let repacked = target.engine.cpu.repack(table, &Default::default()).unwrap();
        for (layout, table) in [("as it lies", table.clone())].into_iter().chain(repacked.map(|own| ("repacked", own)))
        {
            for is_screened in [false, true] {
                let threads = if ways.len() % 3 == 0 { 3 } else { 1 };
                let engine = targets::cpu(target.engine.cpu.isa, Precision::Fast, threads).engine;
                let engine = if is_screened { engine.with_options(|options| options.screen_auto()) } else { engine };
                let vocab = engine.load(&headed(Head::new(table.clone()))).unwrap();
                vocab.finish_sketch().unwrap();
                ways.push((format!("{target}, {table:?} {layout}, screened: {is_screened}, {threads} threads"), vocab));
            }
        }
    }
    ways
}

/// Makes at least this many draws in all.
fn check_real_states(tables: &[Table], least_draws: usize) {
    let (states, mut changed_by_rounding) = (real_states(), 0);
    for table in tables {
        let (ways, logits) = (ways_on_cpu(table), rounded_to_f32(expected_logits(&Head::new(table.clone()), &states)));
        let draws = draws(&states, &logits, least_draws.div_ceil(tables.len() * ways.len()));
        for (seed, (way, vocab)) in (0..).zip(&ways) {
            check_draws(vocab, &draws, &BATCHES, (way, seed));
            states
                .chunks(WIDTH)
                .zip(&logits)
                .step_by(8)
                .for_each(|(state, logits)| check_best(vocab, state, logits, way));
        }
        let changes = |draw: &&Draw<'_>| draw.case.token(&project(&ways[0].1, draw.state)) != draw.token;
        changed_by_rounding += draws.iter().take(1000).filter(changes).count();
    }
    assert!(changed_by_rounding > 0, "these draws would not show a token that came of rounding");
}

fn random_heads() -> [Table; 3] {
    [Format::Q6_K, Format::Q4_K, Format::Q8_0].map(|format| random::table(format, 1500, WIDTH, 1).unwrap())
}

#[test]
fn tokens_of_real_states_are_exact_on_every_cpu_path() {
    let is_emulated = std::env::var_os("BOOKEND_EXPECT_ISA").is_some();
    check_real_states(&random_heads(), if is_emulated { 3000 } else { 100_001 });
}

#[test]
#[cfg(feature = "hub")]
#[ignore = "downloads the model"]
fn smollm2_tokens_are_exact_on_every_cpu_path() {
    const ROWS: usize = 4096;
    let model = crate::Model::open("HuggingFaceTB/SmolLM2-135M-Instruct").unwrap();
    let rows = model.head().unwrap().table().view(0..ROWS);
    let weights = padded(&Vec::from_iter((0..ROWS).flat_map(|row| rows.decode_reference(row))));
    let table = Table::from_f32(weights, ROWS, WIDTH).unwrap();
    check_real_states(&[Format::Q8_0, Format::Q4_0].map(|format| table.compress(format).unwrap()), 100_001);
}

/// The GPU says that it has packed products of bytes, so its `project` rounds states.
#[test]
#[cfg(feature = "gpu")]
fn tokens_of_real_states_are_exact_on_a_gpu_that_rounds_logits() {
    use crate::{Device, DeviceKind, Options};

    let ([table, ..], states) = (random_heads(), real_states());
    let logits = rounded_to_f32(expected_logits(&Head::new(table.clone()), &states));
    let (draws, options) = (draws(&states, &logits, 96), Options::default().device(Device::Gpu));
    let split = options.clone().gpu_budget(table.size() / 2);
    for (way, options) in [("whole", options.clone()), ("split", split), ("screened", options.screen_auto())] {
        let Some(mut gpu) = targets::open(DeviceKind::Discrete, None) else { return };
        gpu.abilities.fast_bytes = true;
        let vocab = targets::engine_over(vec![gpu], options).load(&headed(Head::new(table.clone()))).unwrap();
        let rounded = project(&vocab, &states[..WIDTH]);
        let error =
            crate::bench::reference::relative_error(rounded.into_iter().zip(logits[0].iter().map(|&own| own.into())));
        assert!(error > 1e-3, "{way}: {error:e}");
        check_draws(&vocab, &draws, &[1, 1, 4], (way, 0));
        check_best(&vocab, &states[..WIDTH], &logits[0], way);
    }
}

/// States that are hard to bound, or to round.
fn hard_states(table: &Table) -> Vec<(&'static str, Vec<f32>)> {
    let normals = Random::new(3).normals(table.width());
    let changed =
        |change: &dyn Fn(usize, f32) -> f32| Vec::from_iter((0..).zip(&normals).map(|(at, &own)| change(at, own)));
    let first_row = table.view(0..1).decode_reference(0);
    let step_and_a_bit = |at: usize, own: f32| (own * 30.0).round() + 0.15 * first_row[at].signum();
    vec![
        ("rounding along a row", changed(&|at, own| if at % 32 == 0 { 127.0 } else { step_and_a_bit(at, own) })),
        ("a few outliers", changed(&|at, own| if at % 100 == 7 { 500.0 * own } else { own })),
        ("an outlier in each group", changed(&|at, own| if at % 32 == 7 { 1e6 } else { own })),
        ("tiny", changed(&|_, own| own * 1e-14)),
        ("too tiny to round", changed(&|_, own| own * 1e-25)),
        ("huge", changed(&|_, own| own * 1e13)),
        ("too huge to round", changed(&|_, own| own * 1e25)),
        ("flat logits", changed(&|_, own| own * 1e-3)),
        ("constant", changed(&|_, _| 1.0)),
        ("zero", changed(&|_, _| 0.0)),
    ]
}

fn rounding_targets(table: &Table) -> impl Iterator<Item = &'static Target> {
    targets::cpus().iter().filter(|target| target.may_round(table.format()) && target.engine.cpu.rounds(table))
}

#[test]
fn a_rounded_scan_bounds_every_logit_and_not_by_far() {
    for format in Format::ALL.iter().copied().filter(|format| format.may_round()) {
        let table = random::table(format, 40, 256, 2).unwrap();
        let head = Head::new(table.clone()).with_bias(Random::new(4).normals(40)).unwrap();
        for target in rounding_targets(&table) {
            let (cpu, mut most_used) = (&target.engine.cpu, 0.0f64);
            let norms = RoundedScan::default().norms(cpu, &table).unwrap();
            for (name, state) in hard_states(&table) {
                let [mut logits, mut lower, mut upper] = [[0.0; 40]; 3];
                let errors = cpu.project(&head, &state, &mut [&mut logits], false);
                Margin::new(cpu.isa, &state, errors[0], head.scale())
                    .bound(cpu.isa, &logits, &norms, &mut lower, &mut upper);
                for (row, expected) in expected_logits(&head, &state).remove(0).into_iter().enumerate() {
                    let [lower, logit, upper] = [lower[row], logits[row], upper[row]].map(f64::from);
                    assert!((lower..=upper).contains(&expected), "{target}, {format}, {name}, row {row}");
                    most_used = most_used.max((expected - logit).abs() / (upper - logit));
                }
            }
            // With two layers, the allowance for f32's sums is much of the margin.
            assert!(most_used > if format.takes_scales() { 0.05 } else { 0.5 }, "{target}, {format}: {most_used}");
        }
    }
}

#[test]
fn tokens_of_hard_states_are_exact() {
    for table in random_heads() {
        for (name, state) in hard_states(&table) {
            let logits = rounded_to_f32(expected_logits(&Head::new(table.clone()), &state));
            let mut draws = draws(&state, &logits, 20);
            // In f32, a bias or a penalty would make near-ties of all tiny logits.
            for draw in &mut draws {
                (draw.case.bias, draw.case.history) = Default::default();
                draw.token = draw.case.token(draw.logits);
            }
            for target in rounding_targets(&table) {
                // Each state gets a new vocabulary, which has not backed off.
                let (vocab, way) =
                    (target.load(&headed(Head::new(table.clone()))), format!("{target}, {table:?}, {name}"));
                check_best(&vocab, &state, &logits[0], &way);
                check_draws(&vocab, &draws, &[1, 2], (&way, 0));
            }
        }
    }
}

#[test]
fn outliers_that_a_table_ignores_do_not_hide_the_rest_of_an_exact_state() {
    for (ignored, size) in [(1, 1e2), (1, 1e6), (1, 1e12), (24, 1e2), (24, 1e3)] {
        let with_ignored = |values: Vec<f32>, times: f32| {
            Vec::from_iter((0..).zip(values).map(|(at, own)| if at % 32 < ignored { own * times } else { own }))
        };
        let weights = Table::from_f32(with_ignored(Random::new(1).normals(20 * 256), 0.0), 20, 256).unwrap();
        let model = headed(Head::new(weights.compress(Format::Q8_0).unwrap()));
        for target in targets::cpus().iter().filter(|target| !target.may_round(Format::Q8_0)) {
            target.check_logits(&target.load(&model), &with_ignored(Random::new(2).normals(256), size));
        }
    }
}

#[test]
fn the_other_states_of_a_batch_change_no_bit_of_a_states_logits() {
    for &format in Format::ALL {
        let table = random::table(format, 37, 256, 2).unwrap();
        let (state, hard) = (Random::new(5).normals(256), hard_states(&table));
        let beside_hard = Vec::from_iter(hard.iter().flat_map(|(_, own)| own).chain(&state).copied());
        let beside_plain = [Random::new(6).normals(hard.len() * 256), state.clone()].concat();
        for target in targets::cpus().iter().filter(|target| !target.repeats(format)) {
            let vocab = target.load(&headed(Head::new(table.clone())));
            let [found, expected] =
                [&beside_hard, &beside_plain].map(|all| project(&vocab, all).split_off(hard.len() * 37));
            assert_eq!(found, expected, "{target}, {format}");
            if target.engine.cpu.rounds(&table) {
                assert_eq!(found, project(&vocab, &state), "{target}, {format}, alone");
            }
        }
    }
}
