//! Compression at load.

use std::sync::{Arc, Mutex};

use bookend::bench::random;
use bookend::{Format, Loader, Table};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

const TARGETS: [Format; 6] = [Format::SFP, Format::FP8, Format::Q8_0, Format::Q4_0, Format::F16, Format::BF16];

fn weights(table: &Table) -> Vec<f32> {
    embed(&cpu().load(&tied(table.clone())).unwrap(), &(0..table.rows() as u32).collect::<Vec<_>>())
}

#[test]
fn encoders_round_as_pytorch_and_gguf_py_do() {
    let arrays = Arrays::open(fixture("encoders.safetensors"));
    let source = Table::from_f32(arrays.get::<f32>("weights"), 8, 256).unwrap();
    for format in &TARGETS[1..] {
        assert_eq!(weights(&source.compress(*format).unwrap()), arrays.get::<f32>(format.name()), "{format}");
    }
}

/// SFP's definition, in f64.
fn sfp_magnitude(code: i32) -> f64 {
    match code {
        0 => 0.0,
        1..64 => (1.0 + f64::from(code & 3) / 4.0) * 2f64.powi((code >> 2) - 23),
        _ => (1.0 + f64::from(code & 7) / 8.0) * 2f64.powi((code >> 3) - 15),
    }
}

#[test]
fn every_bf16_in_range_goes_to_the_nearest_sfp_code() {
    let values: Vec<_> =
        (0..=0x3FF0u32).flat_map(|bits| [bits, bits | 0x8000]).map(|bits| f32::from_bits(bits << 16)).collect();
    let table = Table::from_f32(values.clone(), 1, values.len()).unwrap().compress(Format::SFP).unwrap();
    assert_eq!(table.size(), values.len() as u64);
    for (found, value) in weights(&table).into_iter().zip(values) {
        let rank = |code: &i32| ((sfp_magnitude(*code) - f64::from(value.abs())).abs(), code % 2);
        let nearest = (0..128).min_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap()).unwrap();
        let expected = if nearest == 0 { 0.0 } else { (sfp_magnitude(nearest) as f32).copysign(value) };
        assert_eq!(found.to_bits(), expected.to_bits(), "{value:e}");
    }
}

#[test]
fn sfp_takes_one_scale_from_a_peak_in_any_chunk() {
    // Three chunks.
    let (rows, width) = (2500, 1024);
    for row in [0, rows - 1] {
        let mut values = vec![0.5; rows * width];
        values[row * width + 7] = -7.5;
        let table = Table::from_f32(values.clone(), rows, width).unwrap().compress(Format::SFP).unwrap();
        assert!(weights(&table) == values);
    }
}

#[test]
fn a_weight_that_cannot_be_held_names_its_row() {
    let too_large = [(Format::F16, 65_520.0), (Format::BF16, f32::MAX), (Format::Q8_0, 1e7), (Format::Q4_0, -6e5)];
    for (format, value) in
        TARGETS.iter().flat_map(|&format| [(format, f32::NAN), (format, f32::NEG_INFINITY)]).chain(too_large)
    {
        let mut values = vec![1.0; 40_000 * 32];
        (values[17 * 32 + 5], values[39_999 * 32]) = (value, value);
        let error = Table::from_f32(values, 40_000, 32).unwrap().compress(format).unwrap_err();
        assert_mentions(error, &["row 17 has", "column 5", format.name()]);
    }
}

#[test]
fn sizes_are_checked_before_any_weight_is_read() {
    let table = Table::from_f32([f32::NAN; 40], 1, 40).unwrap();
    assert_mentions(table.compress(Format::Q8_0).unwrap_err(), &["multiple of 32", "40"]);
    assert_mentions(table.compress(Format::Q6_K).unwrap_err(), &["only to sfp"]);
}

#[test]
fn either_table_or_both_can_be_compressed_and_a_tied_one_once() {
    let formats = |loader: Loader, family: &str| {
        let finished = Arc::new(Mutex::new(0));
        let counter = finished.clone();
        let loader =
            loader.progress(move |progress| *counter.lock().unwrap() += usize::from(progress.done == progress.total));
        let model = loader.open(fixture("families").join(family)).unwrap();
        let passes = *finished.lock().unwrap();
        (model.embedding().unwrap().table().format(), model.head().unwrap().table().format(), model.is_tied(), passes)
    };
    assert_eq!(formats(Loader::new().compress(Format::FP8), "gemma2"), (Format::FP8, Format::FP8, true, 1));
    assert_eq!(formats(Loader::new().compress(Format::F16), "llama"), (Format::F16, Format::F16, false, 2));
    assert_eq!(formats(Loader::new().compress_head(Format::F16), "gemma2"), (Format::F32, Format::F16, false, 1));
    assert_eq!(formats(Loader::new().compress_embedding(Format::BF16), "llama"), (Format::BF16, Format::F32, false, 1));
    assert_eq!(formats(Loader::new().compress(Format::F32), "gemma2"), (Format::F32, Format::F32, true, 0));
}

#[test]
fn a_compressed_model_keeps_its_scales_bias_and_soft_cap() {
    for family in ["gemma2-cap", "granite", "phi2"] {
        let folder = fixture("families").join(family);
        let vocab = cpu().load(&Loader::new().compress(Format::F16).open(&folder).unwrap()).unwrap();
        let expected = Arrays::open(folder.join("expected.safetensors"));
        // f16 keeps 11 bits.
        assert!(relative_error(&embed(&vocab, &expected.ids("ids")), &expected.get("rows")) < 1e-3);
        assert!(relative_error(&project(&vocab, &expected.get("hidden")), &expected.get("logits")) < 1e-3);
    }
}

#[test]
fn mapping_wins_over_compression_with_a_warning() {
    let model = Loader::new().compress(Format::SFP).mapped(true).open(fixture("families/llama")).unwrap();
    assert_eq!(model.head().unwrap().table().format(), Format::F32);
    assert_mentions(&model.warnings()[0], &["mapped", "uncompressed"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_format_compresses_to_within_half_a_step(
        (source, target) in (prop::sample::select(Format::ALL), 0..TARGETS.len()),
        (rows, blocks, seed) in (1..9usize, 1..4usize, 0..1000u64),
    ) {
        // Half a step over the table's peak. Q4_0 can clip by a whole one.
        let bound = [1.0 / 15.0, 1.0 / 16.0, 1.0 / 220.0, 1.0 / 7.9, 1.0 / 2048.0, 1.0 / 256.0][target];
        let table = random::table(source, rows, 256 * blocks, seed).unwrap();
        let (before, after) = (weights(&table), weights(&table.compress(TARGETS[target]).unwrap()));
        let peak = before.iter().fold(0.0, |most, weight| weight.abs().max(most));
        // An f16 scale that is subnormal is coarser.
        prop_assert!(before.iter().zip(after).all(|(before, after)| (before - after).abs() <= bound * peak + 4e-6));
    }
}
