//! The library's calls on host memory.

use bookend::bench::random::{self, Random};
use bookend::{Device, DeviceKind, Embedding, Engine, ErrorKind, Format, Head, Model, Options, Precision, Table};

use crate::support::*;

fn small() -> Model {
    tied(Table::from_f32(counting(5, 3), 5, 3).unwrap())
}

#[test]
fn no_ids_and_no_states_give_empty_results() {
    for engine in engines() {
        let vocab = engine.load(&small()).unwrap();
        assert_eq!((embed(&vocab, &[]), project(&vocab, &[])), (vec![], vec![]));
    }
}

#[test]
fn bad_arguments_are_named_and_nothing_is_written() {
    for engine in engines() {
        let (vocab, mut out) = (engine.load(&small()).unwrap(), [7.0; 10]);
        let errors = [
            (vocab.embed(&[0, 1, 5], &mut out[..9]), "token id 5 at position 2 is past the table's 5 rows"),
            (vocab.embed(&[u32::MAX], &mut out[..3]), "token id 4294967295"),
            (vocab.embed(&[0], &mut out), "room for 10 values, but 1 x 3 = 3"),
            (vocab.project(&[1.0; 4], &mut out[..5]), "4 values, which is no multiple of the model's width of 3"),
            (vocab.project(&[1.0; 3], &mut out), "room for 10 values, but 1 x 5 = 5"),
            (vocab.project(&[0.0, 0.0, 0.0, 0.0, f32::NAN, 0.0], &mut out), "hidden state 1 has NaN at column 1"),
            (vocab.project(&[f32::INFINITY, 0.0, 0.0], &mut out[..5]), "inf at column 0"),
        ];
        for (outcome, message) in errors {
            let error = outcome.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Input);
            assert_mentions(error, &[message]);
        }
        assert_eq!(out, [7.0; 10]);
    }
}

#[test]
fn bad_tables_are_named() {
    let table = |len: usize, format, rows, width| Table::from_bytes(vec![0; len], format, rows, width);
    assert_mentions(table(33, Format::Q8_0, 1, 32).unwrap_err(), &["takes 34 bytes", "33"]);
    assert_mentions(table(0, Format::Q4_K, 1, 576).unwrap_err(), &["multiple of 256", "576"]);
    assert_mentions(table(0, Format::F16, 0, 4).unwrap_err(), &["empty"]);
    assert_mentions(table(0, Format::F16, usize::MAX, 4).unwrap_err(), &["limit"]);
    assert_mentions(table(0, Format::F16, 1, 65_537).unwrap_err(), &["limit of 65536"]);

    let [narrow, wide] = [1, 2].map(|width| table(4 * width, Format::F32, 1, width).unwrap());
    assert_mentions(Head::new(wide.clone()).with_bias([0.0; 2]).unwrap_err(), &["2 values", "1 rows"]);
    assert_mentions(Head::new(wide.clone()).with_soft_cap(Some(-1.0)).unwrap_err(), &["soft-cap is -1"]);
    assert_mentions(Embedding::new(wide.clone()).with_scale(f32::NAN).unwrap_err(), &["NaN"]);
    assert_mentions(
        Model::from_tables(Some(Embedding::new(narrow)), Some(Head::new(wide))).unwrap_err(),
        &["1 wide", "2"],
    );
    let bare = Head::new(table(16, Format::MLX4, 1, 32).unwrap());
    assert_mentions(Model::from_tables(None, Some(bare)).unwrap_err(), &["mlx4 needs its scales"]);
    assert_mentions(Model::from_tables(None, None).unwrap_err(), &["needs"]);
}

#[test]
fn a_missing_end_is_an_error() {
    let table = Table::from_f32([1.0], 1, 1).unwrap();
    for engine in engines() {
        let load = |embedding, head| engine.load(&Model::from_tables(embedding, head).unwrap()).unwrap();
        assert_mentions(
            load(None, Some(Head::new(table.clone()))).embed(&[0], &mut [0.0]).unwrap_err(),
            &["no embedding"],
        );
        assert_mentions(
            load(Some(Embedding::new(table.clone())), None).project(&[0.0], &mut [0.0]).unwrap_err(),
            &["no head"],
        );
    }
}

#[test]
fn auto_never_takes_a_software_adapter() {
    let devices = bookend::devices();
    let chosen = Engine::new(Options::default()).unwrap().load(&small()).unwrap();
    assert_ne!(chosen.placement().device.kind, DeviceKind::Software);
    assert_eq!(chosen.placement().device.name, devices[0].name);
    assert!(!chosen.placement().reasons.is_empty());
    for (index, device) in devices.iter().enumerate() {
        assert_eq!(Engine::new(Options::default().device(Device::Index(index))).unwrap().device().name, device.name);
    }
    assert_mentions(Engine::new(Options::default().device(Device::Index(99))).unwrap_err(), &["no device 99", "cpu"]);
    assert_mentions(Engine::new(Options::default().threads(0)).unwrap_err(), &["0 threads"]);
}

#[test]
fn many_threads_can_share_a_vocabulary() {
    let model = tied(random::table(Format::Q8_0, 3000, 256, 1).unwrap());
    for engine in engines() {
        let vocab = engine.load(&model).unwrap();
        let cases: Vec<_> = (0..6)
            .map(|seed| Random::new(seed).normals(256))
            .map(|hidden| (project(&vocab, &hidden), hidden))
            .collect();
        std::thread::scope(|scope| {
            for (expected, hidden) in &cases {
                scope.spawn(|| (0..10).for_each(|_| assert_eq!(project(&vocab, hidden), *expected)));
            }
        });
    }
}

/// GPT-2's states have values hundreds of times the rest.
#[test]
fn rounding_real_states_costs_less_than_in_ggml() {
    let arrays = Arrays::open(fixture("rounding.safetensors"));
    let hidden: Vec<f32> = arrays.get("hidden");
    for format in [Format::Q8_0, Format::Q6_K, Format::Q5_K, Format::Q4_K, Format::Q4_0] {
        let model = tied(Table::from_bytes(arrays.get::<u8>(&format!("{format}.bytes")), format, 32, 768).unwrap());
        let exact = Engine::new(Options::default().device(Device::Cpu).precision(Precision::Exact)).unwrap();
        let exact = project(&exact.load(&model).unwrap(), &hidden);
        let ggml = relative_error(&arrays.get(&format!("{format}.logits")), &exact);
        let vocab = cpu().load(&model).unwrap();
        for batch in [1, 4, 8, 16] {
            let logits: Vec<_> = hidden.chunks(batch * 768).flat_map(|hidden| project(&vocab, hidden)).collect();
            let ours = relative_error(&logits, &exact);
            println!("{format}, batch {batch}: {ours:.1e}, against ggml's {ggml:.1e}");
            assert!(0.0 < ours && ours < ggml, "{format}, batch {batch}");
        }
    }
}

#[test]
#[ignore = "needs 5 GB of memory"]
fn llama_70b_works_with_128_mib_bindings() {
    const SHAPE: [u64; 2] = [128_256, 8192];
    let row = half::f16::from_f32(0.5).to_le_bytes().repeat(8192);
    // Both sides of the first and last seams, and the ends.
    let ids = [0, 8015, 8016, 120_239, 120_240, 128_255];
    let folder = Folder::new();
    let parts = ids.map(|id| (u64::from(id) * 16_384, &row[..]));
    let model = Model::open(folder.put_sparse("F16", SHAPE, 0, SHAPE[0] * SHAPE[1] * 2, &parts)).unwrap();
    let split = gpu().map(|_| Engine::new(Options::default().device(Device::Gpu).max_binding(128 << 20)).unwrap());
    for engine in split.into_iter().chain([cpu()]) {
        let vocab = engine.load(&model).unwrap();
        assert!(embed(&vocab, &ids).iter().all(|&weight| weight == 0.5));
        for (id, logit) in (0..).zip(project(&vocab, &[1.0; 8192])) {
            assert_eq!(logit, if ids.contains(&id) { 4096.0 } else { 0.0 }, "row {id} on {}", engine.device());
        }
    }
}

#[test]
fn an_error_gives_its_cause_as_its_source() {
    use std::error::Error;
    let folder = Folder::new();
    let table = Table::from_f32([1.0], 1, 1).unwrap();
    let unwritable = table.save(folder.path().join("missing/m.safetensors"), "weight").unwrap_err();
    let cause = unwritable.source().unwrap().downcast_ref::<std::io::Error>().unwrap();
    assert!(cause.kind() == std::io::ErrorKind::NotFound && unwritable.to_string().ends_with(&cause.to_string()));
    let damaged = Model::open(folder.put("m.safetensors", with_length("{\"a\": }  "))).unwrap_err();
    assert!(damaged.clone().source().unwrap().is::<serde_json::Error>(), "{damaged}");
    assert!(Table::from_f32([1.0], 2, 1).unwrap_err().source().is_none());
}
