//! Finding the tables and the family, whatever a checkpoint calls them.

use bookend::{Loader, Model, Sampler, Sampling};
use serde_json::json;

use crate::files::{EMBEDDING, LLAMA, assert_untied, embedding, head, with_config};
use crate::support::*;

fn open(config: impl ToString, tensors: &[Tensor]) -> Model {
    Model::from_file_bytes(safetensors(tensors), Some(config.to_string().as_bytes())).unwrap()
}

#[test]
fn any_wrapper_is_seen_through() {
    for prefix in ["_orig_mod.", "module.", "base_model.model.", "thinker.", "llm.", "0.auto_model.", "speech_lm.x."] {
        let [first, second] = [EMBEDDING, "lm_head.weight"].map(|name| &*format!("{prefix}{name}").leak());
        let model = open(LLAMA, &[embedding(first), head(second)]);
        assert_eq!(model.warnings(), [""; 0], "{prefix}");
        assert_untied(Ok(model));
    }
}

#[test]
fn the_tables_of_other_towers_and_layers_are_passed_over() {
    let others =
        ["talker.model.embed_tokens.weight", "talker.lm_head.weight", "model.layers.61.shared_head.head.weight"];
    let mut tensors = Vec::from(others.map(head));
    tensors.extend([embedding("thinker.model.embed_tokens.weight"), Tensor::floats("head.weight", &[1, 4], &[0.0; 4])]);
    let model = open(json!({ "model_type": "smollm3", "vocab_size": 3 }), &tensors);
    assert!(model.is_tied() && model.warnings().is_empty());
    assert_eq!(model.head().unwrap().table().name(), Some("thinker.model.embed_tokens.weight"));
}

#[test]
fn a_head_never_stands_in_for_an_embedding_under_another_name() {
    for config in [LLAMA, "{}"] {
        for name in ["embed.weight", "emb.weight"] {
            assert_untied(Ok(open(config, &[embedding(name), head("head.weight")])));
            assert_untied(Ok(open(config, &[embedding(name), head("lm_head.weight")])));
        }
        let model = open(config, &[embedding("lookup.weight"), head("lm_head.weight")]);
        assert_mentions(model.embedding().unwrap_err(), &["\"lookup.weight\"", "--embedding-name"]);
        let model = open(config, &[embedding(EMBEDDING), head("readout.weight")]);
        assert_mentions(model.head().unwrap_err(), &["\"readout.weight\"", "--head-name"]);
    }
    let model = open(LLAMA, &[embedding("a.weight"), embedding("b.weight"), head("lm_head.weight")]);
    assert_mentions(model.embedding().unwrap_err(), &["\"a.weight\" or \"b.weight\"", "--embedding-name"]);
}

#[test]
fn of_two_that_could_be_meant_the_shape_decides_or_both_are_named() {
    let wide = Tensor::floats("teacher.lm_head.weight", &[3, 8], &[0.0; 24]);
    assert_untied(Ok(open(LLAMA, &[embedding(EMBEDDING), wide, head("student.lm_head.weight")])));
    let tensors = [embedding(EMBEDDING), embedding("teacher.lm_head.weight"), head("student.lm_head.weight")];
    let (folder, model) = with_config(LLAMA, &tensors);
    assert_mentions(model.unwrap().head().unwrap_err(), &["student.lm_head", "teacher.lm_head", "--head-name"]);
    assert_untied(Loader::new().head_name("student.lm_head.weight").open(folder.path()));
}

#[test]
fn names_from_outside_transformers_open_with_no_warning() {
    let names = ["transformer.embedding.word_embeddings.weight", "transformer.output_layer.weight"];
    let model = open(json!({ "model_type": "chatglm", "hidden_size": 4 }), &[embedding(names[0]), head(names[1])]);
    assert_eq!(model.warnings(), [""; 0]);
    assert_untied(Ok(model));
    let model = open(json!({ "model_type": "model2vec" }), &[embedding("embeddings")]);
    assert!(model.is_tied() && model.warnings().is_empty());
}

#[test]
fn a_table_may_have_more_rows_than_vocab_size() {
    assert_untied(Ok(open(LLAMA.replace('3', "2"), &[embedding(EMBEDDING), head("lm_head.weight")])));
}

#[test]
fn a_packed_head_is_never_taken_for_a_tied_one() {
    let config = json!({ "model_type": "llama", "tie_word_embeddings": true, "quantization_config": { "quant_method": "exl2" } });
    for name in ["lm_head.q_weight", "lm_head.qweight", "lm_head.weight._data"] {
        let model = open(&config, &[embedding(EMBEDDING), head(name)]);
        assert_mentions(model.head().unwrap_err(), &[name, "exl2"]);
    }
}

#[test]
fn the_family_follows_from_the_wrapper_or_the_class() {
    for config in [
        json!({ "model_type": "gemma3", "text_config": { "hidden_size": 4 } }),
        json!({ "architectures": ["Gemma3ForCausalLM"] }),
        json!({ "model_type": "novel", "architectures": ["GemmaForCausalLM"] }),
        json!({ "architectures": ["RecurrentGemmaForCausalLM"] }),
        json!({ "model_type": "novel", "llm_config": { "architectures": ["Gemma2ForCausalLM"] } }),
    ] {
        let model = open(&config, &[embedding(EMBEDDING)]);
        assert_eq!((model.embedding().unwrap().scale(), model.warnings()), (2.0, &[][..]), "{config}");
    }
}

#[test]
fn baichuan_2_normalises_the_rows_of_its_head() {
    let rows = Tensor::floats("lm_head.weight", &[3, 4], &[[3.0, 0.0, 0.0, -4.0], [0.0; 4], [7.0; 4]].concat());
    let model = open(json!({ "model_type": "baichuan" }), &[embedding(EMBEDDING), rows]);
    for engine in engines() {
        assert!(relative_error(&project(&engine.load(&model).unwrap(), &[1.0; 4]), &[-0.2, 0.0, 2.0]) < 1e-6);
    }
}

#[test]
fn whispers_timestamps_are_no_padding() {
    for (family, tokens) in [("whisper", 3), ("gpt2", 2)] {
        let (folder, _) = with_config(json!({ "model_type": family }).to_string(), &[embedding(EMBEDDING)]);
        folder.put("vocab.json", r#"{"a": 0, "b": 1}"#);
        assert_eq!(Model::open(folder.path()).unwrap().head().unwrap().tokens(), tokens);
    }
}

#[test]
fn a_tokenizer_saved_as_utf_16_gives_its_count() {
    let (folder, _) = with_config(LLAMA, &[embedding("lm_head.weight")]);
    let text = "\u{feff}{\"model\": {\"vocab\": {\"é\": 0, \"b\": 1}}}";
    folder.put("tokenizer.json", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    assert_eq!(Model::open(folder.path()).unwrap().head().unwrap().tokens(), 2);
}

#[test]
fn the_tokens_that_a_gguf_suppresses_are_never_drawn() {
    let ids = [&5u32.to_le_bytes()[..], &2u64.to_le_bytes(), bytemuck::cast_slice(&[2, 99])].concat();
    let file =
        gguf_of("llama", vec![("tokenizer.ggml.suppress_tokens".into(), 9, ids)], &[embedding("token_embd.weight")]);
    let model = Model::from_file_bytes(file, None).unwrap();
    for vocab in engines().iter().map(|engine| engine.load(&model).unwrap()) {
        let mut sampler = Sampler::new(Sampling::greedy().bias(2, 5.0)).unwrap();
        assert_eq!(vocab.sample(&[1.0; 4], &mut sampler).unwrap(), 1);
    }
}

#[test]
fn a_ggufs_factor_for_its_whole_head_is_applied() {
    let tensors =
        [embedding("token_embd.weight"), head("output.weight"), Tensor::floats("output.scale", &[1], &[0.25])];
    let model = Model::from_file_bytes(gguf(&[], &tensors), None).unwrap();
    assert_eq!(project(&cpu().load(&model).unwrap(), &[1.0; 4]), [1.0, 2.0, 3.0]);
}

#[test]
fn a_ggufs_head_may_have_far_fewer_rows_than_its_embedding() {
    let tensors = [embedding("token_embd.weight"), Tensor::floats("output.weight", &[1, 4], &[2.0; 4])];
    let model = Model::from_file_bytes(gguf(&[], &tensors), None).unwrap();
    assert_eq!(project(&cpu().load(&model).unwrap(), &[1.0; 4]), [8.0]);
}

#[test]
fn an_embedding_in_what_looks_like_a_tower_or_a_layer_is_named() {
    for name in ["audio_lm.embed_tokens.weight", "layers.0.wte.weight"] {
        assert_mentions(open(LLAMA, &[embedding(name), head("lm_head.weight")]).embedding().unwrap_err(), &[name]);
    }
}

#[test]
fn a_head_in_a_missing_shard_is_not_taken_for_a_tied_one() {
    let folder = Folder::new();
    let shards = json!({ "weight_map": { EMBEDDING: "a.safetensors", "head.weight": "b.safetensors" } });
    folder.put("model.safetensors.index.json", shards.to_string());
    folder.put("a.safetensors", safetensors(&[embedding(EMBEDDING)]));
    assert_mentions(Model::open(folder.path()).unwrap_err(), &["b.safetensors", "missing"]);
}
