//! The rule itself: whatever is added to a good model and could bear on an end is refused by name, until the caller states
//! the value. What cannot matter changes nothing.

use bookend::{Loader, Model};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::files::{EMBEDDING, LLAMA, assert_untied, embedding, head, with_config};
use crate::support::*;

fn open(config: &Value, more: &[Tensor]) -> Model {
    let tensors = [&[embedding(EMBEDDING), head("lm_head.weight")], more].concat();
    Model::from_file_bytes(safetensors(&tensors), Some(config.to_string().as_bytes())).unwrap()
}

fn stated(model: &Model) -> bookend::Result<Model> {
    let head = model.head()?.clone().with_scale(1.0)?.with_soft_cap(None)?;
    model.with_embedding(model.embedding()?.clone().with_scale(1.0)?)?.with_head(head)
}

/// Just these of the embedding and the head are refused, by this name, and stating the values opens them.
#[track_caller]
fn assert_refused(model: &Model, ends: [bool; 2], name: &str) {
    let [embedding, head, draw] = refusals(model);
    assert_eq!(
        [&embedding, &head, &draw].map(Option::is_some),
        [ends[0], ends[1], ends[1]],
        "{name}: {:?}",
        model.warnings()
    );
    for refusal in [embedding, head].into_iter().flatten() {
        assert_mentions(&refusal, &[name, "To go on"]);
        assert!(model.warnings().contains(&refusal));
    }
    assert_eq!(stated(model).unwrap().warnings(), [""; 0]);
    assert_untied(stated(model));
}

fn word() -> impl Strategy<Value = String> {
    "zz[a-z]{1,6}"
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(28), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_unknown_tensor_is_refused_if_it_lies_beside_a_table(
        (module, ends) in select(&[
            ("model.embed_tokens", [true, false]),
            ("lm_head", [false, true]),
            ("token_embd", [true, false]),
            ("output", [false, true]),
            ("model.norm", [false; 2]),
            ("model.layers.0.mlp", [false; 2]),
            ("blk.0.attn_output", [false; 2]),
        ]),
        part in prop_oneof![word(), word().prop_map(|word| format!("weight_{word}")), word().prop_map(|word| word + ".weight")],
        len in 1..5u64,
    ) {
        let name = &*format!("{module}.{part}").leak();
        let added = Tensor::floats(name, &[len], &vec![2.0; len as usize]);
        let model = if module.starts_with("model") || module == "lm_head" {
            open(&json!({ "model_type": "llama" }), &[added])
        } else {
            Model::from_file_bytes(gguf(&[], &[embedding("token_embd.weight"), head("output.weight"), added]), None).unwrap()
        };
        assert_refused(&model, ends, name);
    }

    #[test]
    fn an_unknown_key_is_refused_if_it_names_an_end_and_is_set(
        (start, ends) in select(&[
            ("embedding", [true, false]),
            ("embed_tokens", [true, false]),
            ("lm_head", [false, true]),
            ("logit", [false, true]),
            ("final_logits", [false, true]),
            ("attn_logit", [false; 2]),
            ("position_embedding", [false; 2]),
            ("my", [false; 2]),
        ]),
        end in word(),
        (value, is_set) in select(vec![(json!(0.5), true), (json!(true), true), (json!("x"), true), (json!([2]), true), (json!(null), false), (json!(false), false)]),
        family in select(&["llama", "novel"]),
        place in 0..3,
    ) {
        let key = format!("{start}_{end}");
        let model = match place {
            0 => open(&json!({ "model_type": family, &key: value }), &[]),
            1 => open(&json!({ "model_type": "llava", "text_config": { "model_type": family, &key: value } }), &[]),
            _ => {
                let entry = (format!("{family}.{key}"), 6, if is_set { 0.5f32 } else { 0.0 }.to_le_bytes().into());
                Model::from_file_bytes(gguf_of(family, vec![entry], &[embedding("token_embd.weight"), head("output.weight")]), None).unwrap()
            }
        };
        assert_refused(&model, ends.map(|end| end && is_set), &key);
    }

    #[test]
    fn an_unknown_node_is_refused_if_it_is_on_the_way(
        op in prop_oneof![word(), select(&["Neg", "Relu", "Clip", "Cast", "Sub", "Mul", "Add", "MatMul"]).prop_map(String::from)],
        place in 0..4usize,
    ) {
        // Each place is two nodes in a row, of which the other only passes its values on.
        let on_the_way = |at: usize, from: &str, to: &str| {
            let between = format!("between {at}");
            let added = if at == place { node(&op, &[from, "vector"], &between) } else { node("Identity", &[from], &between) };
            [added, node("Identity", &[&between], to)].concat()
        };
        let columns = Vec::from_iter((0..12).map(|at| (at % 3 + 1) as f32));
        let file = onnx(&[
            initializer("table", &[3, 4], &counting(3, 4)),
            initializer("head", &[4, 3], &columns),
            initializer("vector", &[4], &[2.0; 4]),
            node("Gather", &["table", "input_ids"], "gathered"),
            on_the_way(0, "gathered", "rows"),
            on_the_way(1, "hidden", "states"),
            node("MatMul", &["states", "head"], "products"),
            on_the_way(2, "products", "logits"),
            on_the_way(3, "elsewhere", "unused"),
        ]);
        match Model::from_file_bytes(file, None) {
            // A sum with the logits is a bias, and this one does not fit.
            Err(error) => prop_assert!(place == 2 && op == "Add", "{}", error),
            Ok(model) if place == 2 => prop_assert!(model.head().is_err() && refusals(&model)[0].is_none()),
            Ok(model) => assert_refused(&model, [place == 0, place == 1], &op),
        }
    }
}

#[test]
fn an_unknown_family_is_quiet_unless_something_suggests_a_scale() {
    let plain = json!({ "model_type": "novel", "rope_scaling": { "factor": 8 }, "attn_logit_softcapping": 50, "temperature": 0.7, "scale_emb": 1 });
    assert_refused(&open(&plain, &[]), [false; 2], "");
    for (config, ends, name) in [
        (json!({ "model_type": "novel", "logits_scaling": 8 }), [false, true], "logits_scaling"),
        (json!({ "model_type": "novel", "mup_width_multiplier": 8 }), [true; 2], "mup_width_multiplier"),
        (json!({ "model_type": "novel", "final_logit_softcapping": 30 }), [true; 2], "final_logit_softcapping"),
        (json!({ "model_type": "gemma9" }), [true; 2], "gemma9"),
        (json!({ "model_type": "novel", "soft_cap": 30 }), [true; 2], "soft_cap"),
        (json!({ "model_type": "novel", "m_width": 8 }), [true; 2], "m_width"),
        (json!({ "model_type": "novel", "output_layer_multiplier": 8 }), [false, true], "output_layer_multiplier"),
        (json!({ "model_type": "novel", "normalize_embeddings": true }), [true, false], "normalize_embeddings"),
        (json!({ "model_type": "novel", "lm_config": { "logit_scale": 0.1 } }), [false, true], "lm_config"),
        (json!({ "model_type": "llama", "use_ordered_embeddings": true }), [false, true], "use_ordered_embeddings"),
        (json!({ "logit_scale": 0.5 }), [false, true], "logit_scale"),
    ] {
        assert_refused(&open(&config, &[]), ends, name);
    }
    let gemmas = Tensor::floats("model.layers.0.pre_feedforward_layernorm.weight", &[4], &[0.0; 4]);
    assert_refused(&open(&plain, &[gemmas]), [true; 2], "pre_feedforward_layernorm");
    assert_refused(&open(&plain, &[Tensor::floats("model.embed_scale", &[], &[2.0])]), [true, false], "embed_scale");
}

#[test]
fn rows_that_go_to_a_factor_and_elsewhere_are_refused() {
    let file = onnx(&[
        initializer("table", &[3, 4], &counting(3, 4)),
        initializer("head", &[4, 3], &Vec::from_iter((0..12).map(|at| (at % 3 + 1) as f32))),
        initializer("three", &[1], &[3.0]),
        node("Gather", &["table", "input_ids"], "gathered"),
        node("Mul", &["gathered", "three"], "scaled"),
        node("Add", &["gathered", "scaled"], "rows"),
        node("MatMul", &["hidden", "head"], "logits"),
    ]);
    assert_refused(&Model::from_file_bytes(file, None).unwrap(), [true, false], "Mul");
}

#[test]
fn stating_one_value_does_not_settle_another() {
    let model = open(&json!({ "model_type": "llama", "logit_scale": 0.5, "final_logit_softcapping": 30 }), &[]);
    let scaled = model.with_head(model.head().unwrap().clone().with_scale(0.5).unwrap()).unwrap();
    assert_mentions(refusals(&scaled)[1].as_ref().unwrap(), &["final_logit_softcapping", "--soft-cap"]);
}

#[test]
fn a_file_that_names_an_end_is_refused() {
    let (folder, _) = with_config(LLAMA, &[embedding(EMBEDDING), head("lm_head.weight")]);
    folder.put("logits.json", "[]");
    folder.put("lm_head.safetensors", safetensors(&[embedding("weight")]));
    assert_refused(&Model::open(folder.path()).unwrap(), [false, true], "lm_head.safetensors");
}

#[test]
fn rotated_tables_are_refused_whatever_is_stated() {
    let names = (
        "prism.hadamard.weight_names".into(),
        9,
        [&8u32.to_le_bytes()[..], &1u64.to_le_bytes(), &with_length("output.weight")].concat(),
    );
    let file = gguf_of("qwen35", vec![names], &[embedding("token_embd.weight"), head("output.weight")]);
    assert_mentions(Model::from_file_bytes(file, None).unwrap_err(), &["rotated", "prism.hadamard.weight_names"]);
    let config =
        json!({ "model_type": "novel", "hadamard_config": "signs.json", "text_config": { "model_type": "llama" } });
    assert_mentions(
        with_config(config.to_string(), &[embedding(EMBEDDING)]).1.unwrap_err(),
        &["rotated", "hadamard_config"],
    );

    let (folder, _) = with_config(LLAMA, &[embedding(EMBEDDING)]);
    folder.put("hadamard.json", "{}");
    assert_mentions(Model::open(folder.path()).unwrap_err(), &["rotated", "hadamard.json"]);
    assert_eq!(Loader::new().open_table(folder.path(), EMBEDDING).unwrap().rows(), 3);
}

#[test]
fn a_transform_is_refused_only_where_it_runs_around_an_end() {
    for (transform, is_refused) in [
        (json!({ "location": "input", "targets": ["Linear"], "ignore": [] }), true),
        (json!({ "location": "input", "targets": ["re:.*"] }), true),
        (json!({ "location": "input", "targets": ["Linear"], "ignore": "lm_head" }), false),
        (json!({ "location": "input", "targets": ["re:.*down_proj$"] }), false),
        (json!({ "location": "weight_input", "targets": ["lm_head"] }), false),
    ] {
        let transforms = json!({ "config_groups": { "v": { "type": "hadamard", "apply": [transform] } } });
        let config = json!({ "model_type": "llama", "quantization_config": { "transform_config": transforms } });
        let (_folder, model) = with_config(config.to_string(), &[embedding(EMBEDDING), head("lm_head.weight")]);
        let error = model.and_then(|model| model.head().map(drop)).err();
        assert_eq!(
            error.is_some_and(|error| error.to_string().contains("transform_config")),
            is_refused,
            "{transform}"
        );
    }
}

#[test]
fn a_config_that_contradicts_a_table_is_refused_in_any_family() {
    for family in ["llama", "olmo", "novel"] {
        let config = json!({ "model_type": family, "hidden_size": 8 }).to_string();
        let (folder, model) = with_config(config, &[embedding(EMBEDDING), head("lm_head.weight")]);
        assert_mentions(model.unwrap_err(), &["hidden_size 8", "--embedding-name", "--head-name"]);
        assert_untied(Loader::new().embedding_name(EMBEDDING).head_name("lm_head.weight").open(folder.path()));
    }
}

#[test]
fn a_damaged_tokenizer_holds_up_only_draws() {
    let (folder, _) = with_config(LLAMA, &[embedding(EMBEDDING), head("lm_head.weight")]);
    folder.put("tokenizer.json", "{\"model\": ");
    let model = Model::open(folder.path()).unwrap();
    let [embedding, head, draw] = refusals(&model);
    assert_eq!([embedding, head], [None, None]);
    assert_mentions(draw.unwrap(), &["tokenizer.json", "--token-count"]);
    assert_eq!(
        refusals(&model.with_head(model.head().unwrap().clone().with_tokens(2).unwrap()).unwrap()),
        [None, None, None]
    );
}
