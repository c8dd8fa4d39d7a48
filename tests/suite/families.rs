//! Each family, against a tiny checkpoint that transformers made and ran (`tests/fixtures/make/family_fixtures.py`).

use std::fs;

use bookend::{Loader, Model};

use crate::support::*;

#[test]
fn every_family_gives_transformers_rows_and_logits() {
    let (engines, mut opened) = (engines(), 0);
    for folder in fs::read_dir(fixture("families")).unwrap().map(|entry| entry.unwrap().path()) {
        let expected = Arrays::open(folder.join("expected.safetensors"));
        for path in [folder.clone(), folder.join("model.gguf")].into_iter().filter(|path| path.exists()) {
            let model = Model::open(&path).unwrap();
            assert_eq!(model.warnings(), [""; 0], "{path:?}");
            for vocab in engines.iter().map(|engine| engine.load(&model).unwrap()) {
                assert!(
                    relative_error(&embed(&vocab, &expected.ids("ids")), &expected.get("rows")) <= 1e-6,
                    "rows of {path:?}"
                );
                assert!(
                    relative_error(&project(&vocab, &expected.get("hidden")), &expected.get("logits")) <= 1e-5,
                    "logits of {path:?}"
                );
            }
            opened += 1;
        }
    }
    assert_eq!(opened, 38 + 30);
}

#[test]
fn a_whole_model_with_no_config_needs_its_scales_stated() {
    for family in
        ["llama", "phi2", "gpt2", "gpt-neox", "bloom", "whisper", "mamba", "rwkv", "bert", "roberta", "qwen3.5-vision"]
    {
        let source = fixture("families").join(family);
        let folder = Folder::new();
        let model = Model::open(folder.put("weights.safetensors", fs::read(source.join("model.safetensors")).unwrap()))
            .unwrap();
        assert_mentions(refusals(&model)[1].as_ref().unwrap(), &["no config.json", "--logit-scale"]);
        let model = model.with_head(model.head().unwrap().clone().with_scale(1.0).unwrap()).unwrap();
        let expected = Arrays::open(source.join("expected.safetensors"));
        let logits = project(&cpu().load(&model).unwrap(), &expected.get("hidden"));
        assert!(relative_error(&logits, &expected.get("logits")) <= 1e-5, "{family}");
    }
}

#[test]
fn per_layer_embeddings_open_by_name() {
    let folder = fixture("families/gemma3n");
    let name = "model.embed_tokens_per_layer.weight";
    let model = Loader::new().embedding_name(name).open(&folder).unwrap();
    assert!(model.head().is_err());
    assert_eq!(Loader::new().open_table(&folder, name).unwrap().size(), model.size());
    let other = Loader::new().embedding_name("model.layers.0.mlp.up_proj.weight").open(&folder).unwrap();
    assert_eq!(other.embedding().unwrap().scale(), 1.0);
    let expected = Arrays::open(folder.join("expected.safetensors"));
    for engine in engines() {
        assert_eq!(embed(&engine.load(&model).unwrap(), &expected.ids("ids")), expected.get::<f32>("per_layer"));
    }
    assert_mentions(Loader::new().open_table(&folder, "model.norm.weight").unwrap_err(), &["two dimensions"]);
    assert_mentions(
        Loader::new().open_table(&folder, "nothing").unwrap_err(),
        &["no tensor \"nothing\"", "embed_tokens"],
    );
}
