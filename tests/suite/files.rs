//! Checkpoints as people have them, sound and damaged.

use std::fs;
use std::path::Path;

use bookend::{ErrorKind, Loader, Model};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::support::*;

pub const EMBEDDING: &str = "model.embed_tokens.weight";
pub const LLAMA: &str = r#"{"model_type": "llama", "hidden_size": 4, "vocab_size": 3}"#;

pub fn embedding(name: &'static str) -> Tensor {
    Tensor::floats(name, &[3, 4], &counting(3, 4))
}

pub fn head(name: &'static str) -> Tensor {
    Tensor::floats(name, &[3, 4], &[[1.0; 4], [2.0; 4], [3.0; 4]].concat())
}

/// Holds a model to [`embedding`] and [`head`].
#[track_caller]
pub fn assert_untied(model: bookend::Result<Model>) {
    let vocab = cpu().load(&model.unwrap()).unwrap();
    assert_eq!(embed(&vocab, &[2]), [8.0, 9.0, 10.0, 11.0]);
    assert_eq!(project(&vocab, &[1.0; 4]), [4.0, 8.0, 12.0]);
}

#[track_caller]
fn refusal(path: &Path) -> String {
    let message = Loader::new().local_only(true).open(path).unwrap_err().to_string();
    assert!(message.starts_with(&path.display().to_string()), "{message:?} should name the path");
    message
}

pub fn with_config(config: impl AsRef<[u8]>, tensors: &[Tensor]) -> (Folder, bookend::Result<Model>) {
    let folder = Folder::new();
    folder.put("config.json", config);
    let model = Model::open(folder.put("model.safetensors", safetensors(tensors)));
    (folder, model)
}

#[test]
fn headers_of_every_length_modulo_8_load() {
    for (padding, engine) in (0..8).flat_map(|padding| engines().into_iter().map(move |engine| (padding, engine))) {
        let folder = Folder::new();
        let model =
            Model::open(folder.put("m.safetensors", safetensors_padded(&[embedding(EMBEDDING)], padding))).unwrap();
        let vocab = engine.load(&model).unwrap();
        assert_eq!(
            (embed(&vocab, &[1]), project(&vocab, &[1.0; 4])),
            (vec![4.0, 5.0, 6.0, 7.0], vec![6.0, 22.0, 38.0])
        );
    }
}

/// Windows would write out the whole hole.
#[cfg(all(unix, target_pointer_width = "64"))]
#[test]
fn a_tensor_past_4_gib_loads() {
    let (folder, bytes) = (Folder::new(), embedding(EMBEDDING).bytes);
    let model = Model::open(folder.put_sparse("F32", [3, 4], (1 << 32) + 5, 48, &[(0, &bytes)])).unwrap();
    for engine in engines() {
        assert_eq!(embed(&engine.load(&model).unwrap(), &[0, 1, 2]), counting(3, 4));
    }
}

#[test]
fn the_tensors_decide_tying() {
    let tied_config = r#"{"model_type": "llama", "tie_word_embeddings": true}"#;
    let (_folder, model) = with_config(tied_config, &[embedding(EMBEDDING), head("lm_head.weight")]);
    assert_untied(model);
    for tensors in [&[embedding(EMBEDDING), embedding("lm_head.weight")][..], &[embedding("lm_head.weight")]] {
        let model = with_config(tied_config, tensors).1.unwrap();
        assert!(model.is_tied() && model.size() == 48);
    }
}

#[test]
fn an_untied_model_with_no_head_only_gathers() {
    let (_folder, model) = with_config(LLAMA, &[embedding(EMBEDDING)]);
    let vocab = cpu().load(&model.unwrap()).unwrap();
    assert_eq!(embed(&vocab, &[0]), [0.0, 1.0, 2.0, 3.0]);
    assert_mentions(vocab.project(&[0.0; 4], &mut [0.0; 3]).unwrap_err(), &["not tied", "lm_head.weight"]);
}

#[test]
fn a_tied_falcon_h1_from_mlx_keeps_the_ratio_of_its_scales() {
    let tensor = embedding(EMBEDDING);
    let entry = json!({ "dtype": "F32", "shape": tensor.shape, "data_offsets": [0, 48] });
    let file =
        [with_length(&json!({ "__metadata__": { "format": "mlx" }, EMBEDDING: entry }).to_string()), tensor.bytes]
            .concat();
    let config = json!({ "model_type": "falcon_h1", "tie_word_embeddings": true, "embedding_multiplier": 4, "lm_head_multiplier": 0.5 });
    let model = Model::from_file_bytes(file, Some(config.to_string().as_bytes())).unwrap();
    assert_eq!([model.embedding().unwrap().scale(), model.head().unwrap().scale()], [1.0, 0.125]);
}

#[test]
fn tensor_names_can_be_given_by_hand() {
    let folder = Folder::new();
    let path =
        folder.put("m.safetensors", safetensors(&[embedding("a"), head("b"), Tensor::floats("c", &[3], &[5.0; 3])]));
    assert_mentions(refusal(&path), &["no embedding or head", "\"a\", \"b\", \"c\""]);
    let loader = Loader::new().embedding_name("a").head_name("b");
    assert_untied(loader.open(&path));
    assert_eq!(loader.bias_name("c").open(&path).unwrap().head().unwrap().bias(), Some(&[5.0; 3][..]));
}

#[test]
fn config_reads_the_same_however_it_was_saved() {
    let plain = "{\n\"model_type\": \"granite\",\n\"embedding_multiplier\": 12, \"tie_word_embeddings\": true\n}\n";
    let odd = plain.replace(
        '{',
        r#"{"a": [Infinity, -Infinity, NaN], "b\"NaN": "NaN\\", "logits_scaling": null, "text_config": null,"#,
    );
    let wide = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect();
    let texts = [format!("\u{feff}{plain}"), plain.replace('\n', "\r\n"), odd].map(String::into_bytes);
    for config in texts.into_iter().chain([wide(u16::to_le_bytes), wide(u16::to_be_bytes)]) {
        let model = with_config(config, &[embedding(EMBEDDING)]).1.unwrap();
        assert_eq!((model.embedding().unwrap().scale(), model.head().unwrap().scale()), (12.0, 1.0));
    }
}

#[test]
fn a_null_or_infinite_soft_cap_is_none() {
    for cap in ["null", "Infinity", r#"{"__float__": "Infinity"}"#] {
        let config = format!(r#"{{"model_type": "gemma2", "final_logit_softcapping": {cap}}}"#);
        assert_eq!(with_config(config, &[embedding(EMBEDDING)]).1.unwrap().head().unwrap().soft_cap(), None);
    }
}

#[test]
fn a_bad_config_is_named() {
    let cases = [
        (LLAMA.replace('4', "8"), "hidden_size 8, but tensor \"model.embed_tokens.weight\" is 4 wide"),
        (LLAMA.replace('3', "9"), "vocab_size 9"),
        (r#"{"model_type": "granite", "embedding_multiplier": NaN}"#.into(), "embedding_multiplier is NaN"),
        (r#"{"model_type": "granite", "logits_scaling": Infinity}"#.into(), "logits_scaling is inf"),
        (r#"{"model_type": "cohere", "logit_scale": 0}"#.into(), "logit_scale is 0"),
        (r#"{"model_type": "gemma2", "final_logit_softcapping": -1}"#.into(), "final_logit_softcapping is -1"),
        (r#"{"model_type": "granite", "embedding_multiplier": "12"}"#.into(), "expected a number"),
        (r#"{"tie_word_embeddings": "no"}"#.into(), "expected true or false"),
        (LLAMA[..20].into(), "not a valid JSON object"),
        (String::new(), "not a valid JSON object"),
        (format!("{{\"a\": {}", "[".repeat(100_000)), "recursion limit"),
    ];
    for (config, message) in cases {
        let error = with_config(config, &[embedding(EMBEDDING), head("lm_head.weight")]).1.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Model);
        assert_mentions(error, &["config.json", message]);
    }
}

const SHARDS: [&str; 3] =
    ["model-00001-of-00003.safetensors", "model-00002-of-00003.safetensors", "model-00003-of-00003.safetensors"];
const INDEX: &str = "model.safetensors.index.json";

/// The files of an untied model in three shards, of which the second holds neither table.
pub fn sharded() -> Vec<(&'static str, Vec<u8>)> {
    let tensors = [embedding(EMBEDDING), head("model.layers.0.weight"), head("lm_head.weight")];
    let map: serde_json::Map<_, _> =
        tensors.iter().zip(SHARDS).map(|(tensor, shard)| (tensor.name.into(), shard.into())).collect();
    let shards = SHARDS.into_iter().zip(tensors.map(|tensor| safetensors(&[tensor])));
    shards.chain([(INDEX, json!({ "weight_map": map }).to_string().into()), ("config.json", LLAMA.into())]).collect()
}

/// The same as a split GGUF, whose first shard holds only metadata.
pub fn split() -> Vec<(&'static str, Vec<u8>)> {
    let keys = [("split.count", 3)];
    vec![
        ("m-00001-of-00003.gguf", gguf(&keys, &[])),
        ("m-00002-of-00003.gguf", gguf(&keys, &[embedding("token_embd.weight"), head("output.weight")])),
        ("m-00003-of-00003.gguf", gguf(&keys, &[head("blk.0.weight")])),
    ]
}

fn folder_of(files: &[(&str, Vec<u8>)]) -> Folder {
    let folder = Folder::new();
    files.iter().for_each(|(name, bytes)| _ = folder.put(name, bytes));
    folder
}

#[test]
fn shards_open_by_any_file_or_the_folder() {
    let unindexed = sharded().into_iter().filter(|(name, _)| *name != INDEX).collect();
    for files in [sharded(), unindexed, split()] {
        let folder = folder_of(&files);
        for name in files.iter().map(|(name, _)| *name).chain([""]) {
            assert_untied(Model::open(folder.path().join(name)));
        }
    }
}

#[test]
fn a_missing_shard_is_named_unless_it_is_not_needed() {
    let folder = folder_of(&sharded());
    fs::remove_file(folder.path().join(SHARDS[1])).unwrap();
    assert_untied(Model::open(folder.path()));
    fs::remove_file(folder.path().join(SHARDS[2])).unwrap();
    assert_mentions(refusal(folder.path()), &[SHARDS[2], "missing"]);

    let folder = folder_of(&split()[..2]);
    assert_mentions(refusal(folder.path()), &["m-00003-of-00003.gguf", "missing"]);
    assert_mentions(refusal(&folder.put("renamed.gguf", &split()[1].1)), &["one of 3 shards"]);
}

#[test]
fn an_index_of_shards_that_were_merged_or_renamed_is_passed_over() {
    let index = || sharded().into_iter().filter(|(name, _)| name.ends_with(".json"));
    let merged = vec![("consolidated.safetensors", safetensors(&[embedding(EMBEDDING), head("lm_head.weight")]))];
    let renamed = vec![
        ("model-00001-of-00002.safetensors", safetensors(&[embedding(EMBEDDING)])),
        ("model-00002-of-00002.safetensors", safetensors(&[head("lm_head.weight")])),
    ];
    for weights in [merged, renamed] {
        assert_untied(Model::open(folder_of(&Vec::from_iter(index().chain(weights))).path()));
    }
}

#[test]
fn a_config_past_its_limit_is_refused() {
    let config = format!(r#"{{"a": [{}0]}}"#, "0,".repeat(3 << 20));
    assert_mentions(with_config(config, &[embedding(EMBEDDING)]).1.unwrap_err(), &["config.json", "limit of 4194304"]);
}

#[test]
fn an_index_cannot_lead_outside_its_folder() {
    for shard in ["../other.safetensors", "/other.safetensors"] {
        let folder = folder_of(&[(INDEX, json!({ "weight_map": { EMBEDDING: shard } }).to_string().into())]);
        assert_mentions(refusal(folder.path()), &[shard, "outside"]);
    }
}

#[cfg(unix)]
#[test]
fn a_hub_cache_of_links_opens() {
    let folder = Folder::new();
    folder.put("refs/main", "abc");
    let snapshot = folder.path().join("snapshots/abc");
    fs::create_dir_all(&snapshot).unwrap();
    for (blob, (name, bytes)) in sharded().into_iter().enumerate() {
        folder.put(&format!("blobs/{blob}"), bytes);
        std::os::unix::fs::symlink(format!("../../blobs/{blob}"), snapshot.join(name)).unwrap();
    }
    for path in [folder.path(), &snapshot, &snapshot.join(SHARDS[2])] {
        assert_untied(Model::open(path));
    }
}

#[test]
fn a_folder_must_hold_one_model() {
    let file = gguf(&[("general.alignment", 256)], &[embedding("token_embd.weight"), head("output.weight")]);
    let folder = folder_of(&[("pytorch_model.bin", vec![])]);
    assert_mentions(refusal(folder.path()), &["no .safetensors, .gguf or .onnx", "pytorch_model.bin"]);
    for name in ["a.gguf", "._a.gguf", "mmproj-a.gguf", "imatrix.gguf", "a.imatrix.gguf", "a-imatrix.gguf"] {
        folder.put(name, &file);
    }
    assert_untied(Model::open(folder.path()));
    assert_untied(Model::open(folder.put("sha256-0123", &file)));
    folder.put("b.gguf", &file);
    assert_mentions(refusal(folder.path()), &["several", "a.gguf", "b.gguf"]);
}

#[test]
fn an_unknown_type_matters_only_in_a_table() {
    let odd = |name, ggml_type| Tensor { dtype: "F6_E3M2", ggml_type, ..head(name) };
    let folder = Folder::new();
    assert_untied(Model::open(
        folder.put("a.gguf", gguf(&[], &[odd("x", 999), embedding("token_embd.weight"), head("output.weight")])),
    ));
    assert_untied(Model::open(
        folder.put("a.safetensors", safetensors(&[odd("x", 0), embedding(EMBEDDING), head("lm_head.weight")])),
    ));
    let model =
        Model::open(folder.put("c.gguf", gguf(&[], &[odd("token_embd.weight", 22), head("output.weight")]))).unwrap();
    assert_mentions(model.embedding().unwrap_err(), &["token_embd.weight", "IQ2_S"]);
    assert_eq!(project(&cpu().load(&model).unwrap(), &[1.0; 4]), [4.0, 8.0, 12.0]);
    assert_mentions(
        refusal(&folder.put("b.gguf", gguf(&[], &[odd("token_embd.weight", 19)]))),
        &["token_embd.weight", "IQ1_S"],
    );
    assert_mentions(refusal(&folder.put("b.safetensors", safetensors(&[odd(EMBEDDING, 0)]))), &[EMBEDDING, "F6_E3M2"]);
}

#[test]
fn damaged_files_are_named() {
    let key = |kind: u8, rest: &[u8]| [gguf_start(0, 1), with_length("k"), vec![kind, 0, 0, 0], rest.into()].concat();
    let nested = [&[9, 0, 0, 0][..], &1u64.to_le_bytes()].concat().repeat(50);
    let cases: [(Vec<u8>, &str); 16] = [
        (vec![], "the file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n".into(), "git-lfs pointer"),
        (b"\n<!doctype html><title>Not found</title>".into(), "web page"),
        (b"PK\x03\x04 and so on".into(), "zip archive"),
        (b"some other kind of file".into(), "neither safetensors nor GGUF"),
        ([&u64::MAX.to_le_bytes()[..], b"{}"].concat(), "claims 18446744073709551615 bytes"),
        (with_length("{\"a\": "), "header is damaged"),
        (with_length(r#"{"a": {"dtype": "F32", "shape": [1], "data_offsets": [4, 0]}}"#), "before it starts"),
        (safetensors(&[Tensor { shape: vec![30, 4], ..embedding(EMBEDDING) }]), "takes 480 bytes, but there are 48"),
        (gguf(&[], &[Tensor { shape: vec![u64::MAX, u64::MAX], ..embedding("token_embd.weight") }]), "truncated"),
        (gguf_start(u64::MAX, 0), "tensors, past the limit"),
        (gguf_start(0, u64::MAX), "keys, past the limit"),
        (key(8, &u64::MAX.to_le_bytes()), "truncated"),
        (key(9, &[&[8, 0, 0, 0][..], &u64::MAX.to_le_bytes()].concat()), "truncated"),
        (key(9, &nested), "nest deeper"),
        (b"GGUF\0\0\0\x03".into(), "big-endian"),
    ];
    for (bytes, message) in cases {
        assert_mentions(refusal(&Folder::new().put("model.safetensors", bytes)), &[message]);
    }
    assert_mentions(refusal(&Folder::new().path().join("absent.gguf")), &["no such file"]);
}

#[test]
fn a_file_cut_at_any_byte_is_called_truncated() {
    let folder = Folder::new();
    for file in
        [safetensors(&[embedding(EMBEDDING), head("z")]), gguf(&[], &[embedding("token_embd.weight"), head("z")])]
    {
        for len in 1..file.len() {
            assert_mentions(refusal(&folder.put("cut", &file[..len])), &["truncated"]);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_damaged_header_gives_an_error_or_a_working_model(
        file in prop::sample::select(&["model.gguf", "model.safetensors", "config.json"]),
        changes in prop::collection::vec((0..400usize, prop_oneof![any::<u8>(), Just(0xFF), b'0'..=b'9']), 1..4),
    ) {
        let (source, folder) = (fixture("families/granite"), Folder::new());
        let mut bytes = fs::read(source.join(file)).unwrap();
        changes.into_iter().for_each(|(at, byte)| bytes[at] = byte);
        folder.put("model.safetensors", fs::read(source.join("model.safetensors")).unwrap());
        let path = folder.put(file, bytes);
        match Model::open(&path) {
            Ok(model) => {
                let is_told = |refusal: &String| model.warnings().contains(refusal) || refusal.contains("NaN");
                prop_assert!(refusals(&model).iter().flatten().all(is_told), "{:?}", refusals(&model));
            }
            Err(error) => prop_assert!(error.kind() != ErrorKind::Input && error.to_string().contains(file), "{}", error),
        }
    }
}
