//! Ends that are stored in unusual ways, against their own runtimes (`tests/fixtures/make/runtime_fixtures.py`) or f64.

use std::fs;

use bookend::{Device, Engine, Loader, Model, Options, Precision, Sampler, Sampling};
use serde_json::{Value, json};

use crate::files::{EMBEDDING, LLAMA, assert_untied, embedding, head, with_config};
use crate::support::*;

fn expected_of(name: &str) -> Arrays {
    Arrays::open(fixture("runtimes").join(name).join("expected.safetensors"))
}

/// Holds finite values to a relative error, and the others to equality.
#[track_caller]
fn assert_logits(found: &[f32], expected: &[f32], name: &str) {
    let is_masked = |logit: &f32| *logit <= f32::MIN;
    assert!(found.iter().map(is_masked).eq(expected.iter().map(is_masked)), "{name}: {found:?}");
    let [found, expected] =
        [found, expected].map(|all| Vec::from_iter(all.iter().copied().filter(|each| !is_masked(each))));
    assert!(relative_error(&found, &expected) <= 1e-5, "logits of {name}");
}

#[test]
fn rows_and_logits_are_the_runtimes() {
    let exact_cpu = Engine::new(Options::default().device(Device::Cpu).precision(Precision::Exact)).unwrap();
    let engines = Vec::from_iter([exact_cpu].into_iter().chain(gpu()));
    let names =
        fs::read_dir(fixture("runtimes")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let names = Vec::from_iter(names);
    assert_eq!(names.len(), 28);
    for name in names {
        let model = Model::open(fixture("runtimes").join(&name).join("model.safetensors")).unwrap();
        assert!(
            model.warnings().iter().all(|warning| warning.contains("held as f32")),
            "{name}: {:?}",
            model.warnings()
        );
        let expected = expected_of(&name);
        for vocab in engines.iter().map(|engine| engine.load(&model).unwrap()) {
            assert!(
                relative_error(&embed(&vocab, &Vec::from_iter(0..12)), &expected.get("rows")) <= 1e-6,
                "rows of {name}"
            );
            assert_logits(&project(&vocab, &expected.get("hidden")), &expected.get("logits"), &name);
        }
    }
}

#[test]
fn side_tables_are_the_runtimes() {
    let ngrams = "model.layers.0.ple.ngram_embedding";
    for (name, tensor, values, rows) in [
        ("gemma4-2-bits", "model.embed_tokens_per_layer.embedding_quantized".into(), "per_layer", 0..12),
        ("ngram-shards", format!("{ngrams}.weight"), "ngrams", 0..12),
        ("ngram-shards", format!("{ngrams}.shard_1.weight"), "ngrams", 4..8),
    ] {
        let model = Loader::new()
            .embedding_name(&tensor)
            .open(fixture("runtimes").join(name).join("model.safetensors"))
            .unwrap();
        let expected = &expected_of(name).get::<f32>(values)[rows.start * model.width()..rows.end * model.width()];
        for vocab in engines().iter().map(|engine| engine.load(&model).unwrap()) {
            assert!(
                relative_error(&embed(&vocab, &Vec::from_iter(0..rows.len() as u32)), expected) <= 1e-6,
                "{tensor}"
            );
        }
    }
}

#[test]
fn only_gemma_scales_its_per_layer_table() {
    let tensors = [embedding("token_embd.weight"), head("per_layer_token_embd.weight")];
    let open = |family| {
        let folder = Folder::new();
        Loader::new()
            .embedding_name(tensors[1].name)
            .open(folder.put("m.gguf", gguf_of(family, vec![], &tensors)))
            .unwrap()
    };
    // llama.cpp's qwen4exp gathers these rows with no ggml_scale.
    assert_eq!(["qwen4exp", "gemma3n"].map(|family| embed(&cpu().load(&open(family)).unwrap(), &[0])[0]), [1.0, 16.0]);
    assert_mentions(refusals(&open("novel"))[0].as_ref().unwrap(), &["--embedding-scale"]);
}

#[test]
fn a_second_head_has_its_own_scale_and_bias() {
    let second = "blk.1.nextn.shared_head_head.weight";
    let tensors = [
        embedding("token_embd.weight"),
        embedding("output.weight"),
        Tensor::floats("output.scale", &[1], &[7.0]),
        Tensor::floats("output.bias", &[3], &[7.0; 3]),
        head(second),
        Tensor::floats("blk.1.nextn.shared_head_head.scale", &[1], &[0.25]),
    ];
    let folder = Folder::new();
    let model = Loader::new().head_name(second).open(folder.put("m.gguf", gguf(&[], &tensors))).unwrap();
    assert_eq!(project(&cpu().load(&model).unwrap(), &[1.0; 4]), [1.0, 2.0, 3.0]);
    let capped =
        Loader::new().head_name(second).open(folder.put("g.gguf", gguf_of("gemma2", vec![], &tensors))).unwrap();
    assert_mentions(refusals(&capped)[1].as_ref().unwrap(), &["a second head"]);
}

fn d2t(values: [i64; 3]) -> Tensor {
    Tensor { name: "d2t", dtype: "I64", ggml_type: 27, shape: vec![3], bytes: bytemuck::cast_slice(&values).into() }
}

#[test]
fn a_drafts_head_gives_its_targets_ids() {
    let config = json!({ "model_type": "llama", "vocab_size": 9, "draft_vocab_size": 3 }).to_string();
    let codes = Tensor { dtype: "I8", bytes: [[1; 4], [2; 4], [3; 4]].concat(), ..head("lm_head.weight") };
    let scale = Tensor::floats("lm_head.weight_scale", &[1], &[1.0]);
    let size = ("eagle3.vocab_size".into(), 4, 9u32.to_le_bytes().into());
    for model in [
        Model::from_file_bytes(safetensors(&[head("lm_head.weight"), d2t([1, 3, 5])]), Some(config.as_bytes())),
        Model::from_file_bytes(safetensors(&[codes, scale, d2t([1, 3, 5])]), Some(config.as_bytes())),
        Model::from_file_bytes(gguf_of("eagle3", vec![size], &[head("output.weight"), d2t([1, 4, 7])]), None),
    ] {
        let (model, none) = (model.unwrap(), f32::NEG_INFINITY);
        assert!(model.embedding().is_err());
        assert_mentions(model.head().unwrap().clone().with_soft_cap(Some(30.0)).unwrap_err(), &["d2t"]);
        for vocab in engines().iter().map(|engine| engine.load(&model).unwrap()) {
            // As llama.cpp's eagle3 scatters them.
            assert_logits(&project(&vocab, &[1.0; 4]), &[none, 4.0, none, none, 8.0, none, none, 12.0, none], "d2t");
            let mut sampler = Sampler::new(Sampling::greedy()).unwrap();
            assert_eq!([[1.0; 4], [-1.0; 4]].map(|state| vocab.sample(&state, &mut sampler).unwrap()), [7, 1]);
            let candidates = vocab.candidates(&[1.0; 4], &Sampler::default(), 9).unwrap();
            assert_eq!(Vec::from_iter(candidates[0].iter().map(|each| each.id)), [7, 4, 1]);
        }
    }
    for (offsets, cause) in [([1, 0, 0], "twice"), ([0, 0, 7], "the id 9"), ([-1, 0, 0], "the id -1")] {
        let file = safetensors(&[head("lm_head.weight"), d2t(offsets)]);
        assert_mentions(Model::from_file_bytes(file, Some(config.as_bytes())).unwrap_err(), &["d2t", cause]);
    }
}

#[test]
fn a_map_within_a_module_is_not_the_main_heads() {
    let map = Tensor { name: "eagle_module.d2t", ..d2t([1, 3, 5]) };
    assert_untied(with_config(LLAMA, &[embedding(EMBEDDING), head("lm_head.weight"), map]).1);
}

#[test]
fn a_dflash_draft_with_no_selector_is_tied_and_not_scaled() {
    let scale = ("dflash.logit_scale".into(), 6, 0.5f32.to_le_bytes().into());
    let model =
        Model::from_file_bytes(gguf_of("dflash", vec![scale], &[embedding("token_embd.weight")]), None).unwrap();
    assert_eq!((model.is_tied(), model.head().unwrap().scale()), (true, 1.0));
}

#[test]
fn naming_a_models_own_table_changes_nothing() {
    let folder = Folder::new();
    let named = |family| {
        let path = folder.put(&format!("{family}.gguf"), gguf_of(family, vec![], &[embedding("token_embd.weight")]));
        Loader::new().head_name("token_embd.weight").open(path).unwrap()
    };
    assert_eq!(named("t5").head().unwrap().scale(), 0.5);
    assert_mentions(refusals(&named("falcon-h1"))[1].as_ref().unwrap(), &["does not record"]);

    let bias = Tensor::floats("final_logits_bias", &[3], &[7.0; 3]);
    let tensors = [embedding("model.shared.weight"), embedding("lm_head.weight"), bias];
    let (folder, _) = with_config(r#"{"model_type": "bart"}"#, &tensors);
    let model = Loader::new().head_name("model.shared.weight").open(folder.path()).unwrap();
    assert_eq!(model.head().unwrap().bias(), Some(&[7.0; 3][..]));
}

#[test]
fn a_familys_rule_is_not_put_on_another_table() {
    let other = "model.encoder.embed_tokens.weight";
    let tensors = [embedding(EMBEDDING), head("lm_head.weight"), head(other)];
    for (family, loader, end) in [
        ("baichuan", Loader::new().head_name(other), 1),
        ("gemma", Loader::new().embedding_name(other).head_name("lm_head.weight"), 0),
        ("my_t5gemma", Loader::new().embedding_name(other), 0),
    ] {
        let (folder, _) = with_config(json!({ "model_type": family }).to_string(), &tensors);
        assert_mentions(refusals(&loader.open(folder.path()).unwrap())[end].as_ref().unwrap(), &["To go on"]);
    }
}

#[test]
fn tokens_that_a_tokenizers_files_leave_out_are_no_padding() {
    for (config, tokens) in [
        (json!({ "model_type": "bart" }), 1),
        (json!({ "model_type": "bart", "eos_token_id": [0, 1, 99] }), 2),
        (json!({ "model_type": "m2m_100" }), 3),
        (json!({ "model_type": "marian" }), 3),
    ] {
        let (folder, _) = with_config(config.to_string(), &[embedding(EMBEDDING)]);
        folder.put("vocab.json", r#"{"a": 0}"#);
        assert_eq!(Model::open(folder.path()).unwrap().head().unwrap().tokens(), tokens, "{config}");
    }
    // transformers gives "<end>" the id 1.
    let (folder, _) = with_config(r#"{"model_type": "bart"}"#, &[embedding(EMBEDDING)]);
    folder.put("vocab.json", r#"{"a": 0}"#);
    folder.put("tokenizer_config.json", r#"{"bos_token": "a", "eos_token": "<end>", "pad_token": "<end>"}"#);
    assert_eq!(Model::open(folder.path()).unwrap().head().unwrap().tokens(), 2);
}

#[test]
fn suppressed_tokens_are_never_drawn_and_can_still_be_scored() {
    let (folder, expected) = (Folder::like(&fixture("runtimes/suppressing")), expected_of("suppressing"));
    let (hidden, logits) = (expected.get::<f32>("hidden"), expected.get::<f32>("logits"));
    let model = Loader::new().tokenizer(false).open(folder.path()).unwrap();
    let total: f64 = logits.iter().map(|&logit| f64::from(logit).exp()).sum();
    for vocab in engines().iter().map(|engine| engine.load(&model).unwrap()) {
        assert_eq!(
            [vocab.sample(&hidden, &mut Sampler::new(Sampling::greedy()).unwrap()).unwrap()],
            expected.ids("token")[..]
        );
        let scored = vocab.log_probs(&hidden.repeat(12), &Vec::from_iter(0..12)).unwrap();
        assert!(relative_error(&scored, &Vec::from_iter(logits.iter().map(|logit| logit - total.ln() as f32))) <= 1e-5);
    }
    for settings in [r#"{"suppress_tokens": [1,"#, r#"{"sequence_bias": [[[4], -1e9]]}"#] {
        folder.put("generation_config.json", settings);
        let [embedding, head, draw] = refusals(&Model::open(folder.path()).unwrap());
        assert!(embedding.or(head).is_none() && draw.unwrap().contains("generation_config.json"));
    }
}

#[test]
fn a_graphs_suppressed_tokens_may_be_in_either_file_above_it() {
    for file in ["generation_config.json", "config.json"] {
        let folder = Folder::new();
        folder.put("onnx/model.onnx", fs::read(fixture("onnx/tied_gemm.onnx")).unwrap());
        folder.put(file, json!({ "suppress_tokens": Vec::from_iter(1..20) }).to_string());
        let vocab = cpu().load(&Model::open(folder.path().join("onnx/model.onnx")).unwrap()).unwrap();
        let candidates = vocab.candidates(&[0.0; 96], &Sampler::default(), 20).unwrap();
        assert_eq!(Vec::from_iter(candidates[0].iter().map(|each| each.id)), [0], "{file}");
    }
}

#[test]
fn a_lone_table_serves_the_other_end_only_where_it_is_tied() {
    let folder = Folder::like(&fixture("runtimes/adapter-saved-head"));
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    let model = Model::open(folder.path().join("adapter_model.safetensors")).unwrap();
    assert_mentions(model.embedding().unwrap_err(), &["an adapter's tensors"]);
    let expected = expected_of("adapter-saved-head");
    assert_logits(
        &project(&cpu().load(&model).unwrap(), &expected.get("hidden")),
        &expected.get("logits"),
        "the adapter",
    );

    for config in [LLAMA, "{}"] {
        let (folder, model) = with_config(config, &[head("lm_head.weight")]);
        assert_mentions(model.unwrap().embedding().unwrap_err(), &["no embedding", "--embedding-name"]);
        assert!(Loader::new().embedding_name("lm_head.weight").open(folder.path()).unwrap().is_tied());
    }
    let draft = Model::from_file_bytes(gguf_of("eagle3", vec![], &[embedding("token_embd.weight")]), None).unwrap();
    assert_mentions(draft.head().unwrap_err(), &["its target"]);
}

#[test]
fn an_adapter_that_is_not_applied_is_refused_by_name() {
    let source = fixture("runtimes/adapter-lora-head");
    let config: Value = serde_json::from_slice(&fs::read(source.join("adapter_config.json")).unwrap()).unwrap();
    for (key, value) in [
        ("use_dora", json!(true)),
        ("init_lora_weights", json!("pissa")),
        ("peft_type", json!("ADALORA")),
        ("alpha_pattern", json!({ "lm_.*": 5 })),
        ("alpha_pattern", json!({ "lm_head": 5, "lm.head": 7 })),
        ("a_later_variant", json!({ "on": true })),
    ] {
        let (folder, mut config) = (Folder::like(&source), config.clone());
        config[key] = value;
        folder.put("adapter_config.json", config.to_string());
        let model = Model::open(folder.path()).unwrap();
        assert_mentions(model.head().unwrap_err(), &[key, "merge the adapter"]);
        assert!(model.embedding().is_ok());
    }
    let folder = Folder::like(&fixture("runtimes/adapter-saved-both"));
    for name in [
        "base_model.model.lm_head.ia3_l",
        "base_model.model.lm_head.oft_R.weight",
        "base_model.model.lm_head.lora_A.weight",
    ] {
        folder.put("adapter_model.safetensors", safetensors(&[head(name)]));
        assert_mentions(Model::open(folder.path()).unwrap().head().unwrap_err(), &[name]);
    }
    fs::rename(folder.path().join("adapter_model.safetensors"), folder.path().join("adapter_model.bin")).unwrap();
    assert_mentions(Model::open(folder.path()).unwrap_err(), &["adapter_model.safetensors", "missing"]);
}

#[test]
fn a_quantised_head_keeps_its_factor_on_each_row() {
    let codes = Tensor { dtype: "I8", bytes: [[3, 0, 0, 4], [0; 4], [7; 4]].concat(), ..head("lm_head.weight") };
    let scales = Tensor::floats("lm_head.weight_scale", &[3, 1], &[0.5, 1.0, 2.0]);
    let own = Tensor::floats("lm_head.logit_scale", &[3], &[1.0, 2.0, 3.0]);
    for (config, more, logits) in [
        (json!({ "model_type": "baichuan" }), None, [1.4, 0.0, 2.0]),
        (json!({ "model_type": "dory", "initializer_range": 0.5 }), Some(own), [7.0, 0.0, 336.0]),
    ] {
        let tensors = Vec::from_iter([embedding(EMBEDDING), codes.clone(), scales.clone()].into_iter().chain(more));
        let model = with_config(config.to_string(), &tensors).1.unwrap();
        for vocab in engines().iter().map(|engine| engine.load(&model).unwrap()) {
            assert_logits(&project(&vocab, &[1.0; 4]), &logits, &config.to_string());
        }
    }
}

#[test]
fn ends_of_two_widths_open_together_or_by_name() {
    let path = fixture("runtimes/rembert/model.safetensors");
    let model = Model::open(&path).unwrap();
    assert_eq!([model.embedding_width(), model.width()], [4, 16]);
    assert!(model.with_head(model.head().unwrap().clone().with_scale(2.0).unwrap()).is_ok());
    let alone = Loader::new().embedding_name("rembert.embeddings.word_embeddings.weight").open(&path).unwrap();
    assert!(alone.width() == 4 && alone.head().is_err());
}

/// Windows lets no program write to a mapped file.
#[cfg(unix)]
#[test]
fn a_file_that_is_rewritten_fails_each_call_and_one_that_is_replaced_does_not() {
    let (file, other) = (safetensors(&[embedding(EMBEDDING)]), safetensors(&[head(EMBEDDING)]));
    for (engine, new) in engines().iter().flat_map(|engine| [(engine, &other[..]), (engine, &[][..])]) {
        let folder = Folder::new();
        let path = folder.put("weights.safetensors", &file);
        // The write below then differs from this one, however coarse the clock is.
        fs::File::options().write(true).open(&path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let model = Model::open(&path).unwrap();
        let vocab = engine.load(&model).unwrap();
        let kept = folder.path().join("kept");
        fs::hard_link(&path, &kept).unwrap();
        fs::rename(folder.put("new", new), &path).unwrap();
        assert_eq!(embed(&vocab, &[0]), [0.0, 1.0, 2.0, 3.0]);

        fs::write(kept, new).unwrap();
        let mut errors =
            vec![engine.load(&model).err(), model.head().unwrap().table().compress(bookend::Format::F16).err()];
        // A GPU's vocabulary may have left the file for memory of its own.
        let mut row = [0.0; 4];
        match vocab.embed(&[0], &mut row) {
            Ok(()) if engine.device().kind != bookend::DeviceKind::Cpu => assert_eq!(row, [0.0, 1.0, 2.0, 3.0]),
            gathered => errors.extend([
                gathered.err(),
                vocab.project(&[1.0; 4], &mut [0.0; 3]).err(),
                vocab.sample(&[1.0; 4], &mut Sampler::default()).err(),
            ]),
        }
        errors.into_iter().for_each(|error| assert_mentions(error.unwrap(), &["weights.safetensors", "has changed"]));
    }
}
