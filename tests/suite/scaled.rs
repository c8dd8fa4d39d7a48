//! FP8 and MLX checkpoints, against what PyTorch and MLX decode (`scripts/scaled_fixtures.py`).

use std::fs;

use bookend::bench::random::Random;
use bookend::{Device, Engine, Format, Model, Options, Table};

use crate::support::*;

#[test]
fn scales_are_applied_on_every_device() {
    let split = gpu().map(|_| Engine::new(Options::default().device(Device::Gpu).max_binding(2048)).unwrap());
    let engines: Vec<_> = engines().into_iter().chain(split).collect();
    for name in ["fp8-tensor", "fp8-rows", "fp8-blocks", "mlx-4-and-8", "mlx-f16", "mlx-falcon-h1"] {
        let folder = fixture("scaled").join(name);
        let (model, expected) = (Model::open(&folder).unwrap(), Arrays::open(folder.join("expected.safetensors")));
        let (head, width) = (expected.get::<f32>("head"), model.width());
        let dot = |state: &[f32], row: &[f32]| {
            state.iter().zip(row).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32
        };
        for vocab in engines.iter().map(|engine| engine.load(&model).unwrap()) {
            let rows = embed(&vocab, &(0..model.rows() as u32).collect::<Vec<_>>());
            assert!(relative_error(&rows, &expected.get("embedding")) <= 1e-6, "{name}");
            for hidden in [1, 17].map(|batch| Random::new(1).normals(batch * width)) {
                let logits: Vec<_> =
                    hidden.chunks(width).flat_map(|state| head.chunks(width).map(|row| dot(state, row))).collect();
                assert!(relative_error(&project(&vocab, &hidden), &logits) <= 1e-5, "{name}");
            }
        }
    }
}

#[test]
fn row_scales_can_reverse_the_winner() {
    // The codes are 2 and 1.
    let codes = Table::from_bytes([[0x40; 32], [0x38; 32]].concat(), Format::FP8, 2, 32).unwrap();
    let model = tied(codes.with_scales(Table::from_f32([1.0, 3.0], 2, 1).unwrap(), None, [1, 32]).unwrap());
    for engine in engines() {
        assert_eq!(project(&engine.load(&model).unwrap(), &[1.0; 32]), [64.0, 96.0]);
    }
}

#[test]
fn every_fp8_code_decodes_as_in_pytorch() {
    let expected: Vec<f32> = Arrays::open(fixture("encoders.safetensors")).get("every_fp8");
    let model = tied(Table::from_bytes((0..=255).collect::<Vec<u8>>(), Format::FP8, 1, 256).unwrap());
    for (found, expected) in embed(&cpu().load(&model).unwrap(), &[0]).into_iter().zip(expected) {
        assert!(
            found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan()),
            "{found} for {expected}"
        );
    }
}

#[test]
fn scales_that_cannot_be_read_are_named() {
    let refusal = |name: &str, from: &str, to: &str| {
        let read = |file| fs::read(fixture("scaled").join(name).join(file)).unwrap();
        let config = String::from_utf8(read("config.json")).unwrap().replace(from, to);
        Model::from_file_bytes(read("model.safetensors"), Some(config.as_bytes()))
            .and_then(|model| model.embedding().cloned())
            .unwrap_err()
    };
    assert_mentions(refusal("mlx-4-and-8", "\"bits\": 4", "\"bits\": 3"), &["embed_tokens", "3 bits"]);
    assert_mentions(
        refusal("mlx-4-and-8", "\"group_size\": 64", "\"group_size\": 128"),
        &["config.json", "[5, 6]", "[5, 3]"],
    );
    assert_mentions(refusal("mlx-4-and-8", "quantization", "other"), &["needs `quantization`"]);
    assert_mentions(refusal("mlx-4-and-8", "\"bits\": 4", "\"mode\": \"mxfp4\""), &["mxfp4"]);
    assert_mentions(refusal("fp8-blocks", "128", "64"), &["weight_scale_inv", "fits no blocks"]);

    let bare = safetensors(&[Tensor { dtype: "F8_E4M3", ..Tensor::floats("wte.weight", &[1, 4], &[0.0]) }]);
    assert!(Model::from_file_bytes(bare.clone(), None).is_ok());
    assert_mentions(
        Model::from_file_bytes(bare, Some(br#"{"quantization_config": {}}"#)).unwrap_err(),
        &["wte.weight_scale"],
    );
}
