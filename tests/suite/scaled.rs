//! Quantised checkpoints, against what the library of each format decodes (`tests/fixtures/make/scaled_fixtures.py`).

use std::fs;

use bookend::bench::random::Random;
use bookend::{Device, Engine, Format, Model, Options, Precision, Table};

use crate::support::*;

#[test]
fn scales_are_applied_on_every_device() {
    // Small bindings need shaders of their own, for each table.
    let is_sweep = std::env::var_os("BOOKEND_SWEEP").is_some();
    let split = gpu()
        .filter(|_| is_sweep)
        .map(|_| Engine::new(Options::default().device(Device::Gpu).max_binding(2048)).unwrap());
    let exact_cpu = Engine::new(Options::default().device(Device::Cpu).precision(Precision::Exact)).unwrap();
    let engines: Vec<_> = [exact_cpu].into_iter().chain(gpu()).chain(split).collect();
    let folders: Vec<_> = fs::read_dir(fixture("scaled")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(folders.len(), 16);
    for folder in folders {
        let name = folder.display();
        let (model, expected) = (Model::open(&folder).unwrap(), Arrays::open(folder.join("expected.safetensors")));
        let (head, width) = (expected.get::<f32>("head"), model.width());
        let dot = |state: &[f32], row: &[f32]| {
            state.iter().zip(row).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32
        };
        for vocab in engines.iter().map(|engine| engine.load(&model).unwrap()) {
            let rows = embed(&vocab, &(0..model.rows() as u32).collect::<Vec<_>>());
            assert!(relative_error(&rows, &expected.get("embedding")) <= 1e-6, "{name}");
            let batches: &[usize] =
                if is_sweep || vocab.placement().head[0].tier == bookend::Tier::Host { &[1, 17] } else { &[1] };
            for hidden in batches.iter().map(|batch| Random::new(1).normals(batch * width)) {
                let logits: Vec<_> =
                    hidden.chunks(width).flat_map(|state| head.chunks(width).map(|row| dot(state, row))).collect();
                assert!(relative_error(&project(&vocab, &hidden), &logits) <= 1e-5, "{name}");
            }
        }
    }
}

#[test]
fn a_gptq_head_may_have_other_bits_than_the_layers() {
    let source = fixture("scaled/gptq-4");
    let (folder, config) = (Folder::like(&source), fs::read_to_string(source.join("config.json")).unwrap());
    folder.put("config.json", config.replace(r#""bits": 4"#, r#""bits": 8, "dynamic": {"lm_head": {"bits": 4}}"#));
    let [changed, own] = [folder.path(), &source].map(|path| cpu().load(&Model::open(path).unwrap()).unwrap());
    let hidden = Random::new(1).normals(Model::open(&source).unwrap().width());
    assert_eq!(project(&changed, &hidden), project(&own, &hidden));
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
    assert_mentions(refusal("mlx-4-and-8", "\"bits\": 4", "\"bits\": 7"), &["embed_tokens", "7 bits"]);
    assert_mentions(
        refusal("mlx-4-and-8", "\"group_size\": 64", "\"group_size\": 128"),
        &["config.json", "[5, 6]", "[5, 3]"],
    );
    assert_mentions(refusal("mlx-4-and-8", "quantization", "other"), &["needs `quantization`"]);
    assert_mentions(refusal("mlx-mxfp", "\"group_size\": 32", "\"group_size\": 16"), &["nvfp4"]);
    assert_mentions(refusal("fp8-blocks", "128", "64"), &["weight_scale_inv", "fits no blocks"]);

    let bare = safetensors(&[Tensor { dtype: "F8_E4M3", ..Tensor::floats("wte.weight", &[1, 4], &[0.0]) }]);
    assert!(Model::from_file_bytes(bare.clone(), None).is_ok());
    assert_mentions(
        Model::from_file_bytes(bare, Some(br#"{"quantization_config": {}}"#)).unwrap_err(),
        &["wte.weight_scale"],
    );
}

#[test]
fn mlx_bits_follow_from_the_shapes_and_the_width() {
    // The head has 8 bits in groups of 32, which has the shapes of the default: 4 bits in groups of 64.
    let folder = fixture("scaled/mlx-4-and-8");
    for quantization in [r#"{"bits": 4, "group_size": 64}"#, "null"] {
        let config = format!(r#"{{"model_type": "llama", "hidden_size": 384, "quantization": {quantization}}}"#);
        let model =
            Model::from_file_bytes(fs::read(folder.join("model.safetensors")).unwrap(), Some(config.as_bytes()));
        let head = tied(model.unwrap().head().unwrap().table().clone());
        let expected = Arrays::open(folder.join("expected.safetensors")).get("head");
        assert!(relative_error(&embed(&cpu().load(&head).unwrap(), &[0, 1, 2, 3, 4]), &expected) <= 1e-6);
    }
}

fn whole(name: &'static str, dtype: &'static str, shape: &[u64], bytes: &[u8]) -> Tensor {
    Tensor { name, dtype, ggml_type: 0, shape: shape.into(), bytes: bytes.into() }
}

#[test]
fn a_packing_that_stays_unread_is_refused_by_its_name() {
    let codes = |shape: [u64; 2]| whole("lm_head.qweight", "I32", &shape, &[0; 256]);
    let scales = Tensor::floats("lm_head.scales", &[2, 8], &[1.0; 16]);
    let shuffled = whole("lm_head.g_idx", "I32", &[64], bytemuck::cast_slice(&[[0, 1]; 32]));
    for (settings, parts, name) in [
        (r#"{"quant_method": "awq"}"#, vec![codes([64, 1]), scales.clone()], "awq"),
        (r#"{"quant_method": "gptq"}"#, vec![codes([8, 8]), scales, shuffled], "desc_act"),
        (r#"{"bnb_4bit_quant_type": "nf4"}"#, vec![whole("lm_head.weight", "U8", &[256, 1], &[0; 256])], "nf4"),
        (
            r#"{"format": "nvfp4-pack-quantized"}"#,
            vec![whole("lm_head.weight_packed", "U8", &[8, 32], &[0; 256])],
            "nvfp4",
        ),
    ] {
        let tensors = [vec![Tensor::floats("wte.weight", &[8, 64], &[0.0; 512])], parts].concat();
        let config = format!(r#"{{"model_type": "gpt2", "quantization_config": {settings}}}"#);
        let model = Model::from_file_bytes(safetensors(&tensors), Some(config.as_bytes())).unwrap();
        assert_mentions(model.head().unwrap_err(), &["lm_head", name]);
    }
}

#[test]
fn model2vecs_bytes_take_each_tokens_weight() {
    let codes = whole("embeddings", "I8", &[2, 2], bytemuck::cast_slice(&[1i8, -127, 3, 4]));
    let weights = whole("weights", "F64", &[2], bytemuck::cast_slice(&[0.5f64, 2.0]));
    for (tensors, rows) in
        [(vec![codes.clone()], [1.0, -127.0, 3.0, 4.0]), (vec![codes, weights], [0.5, -63.5, 6.0, 8.0])]
    {
        let model = Model::from_file_bytes(safetensors(&tensors), None).unwrap();
        engines().iter().for_each(|engine| assert_eq!(embed(&engine.load(&model).unwrap(), &[0, 1]), rows));
    }
}
