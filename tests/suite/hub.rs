//! Models by id, from a stand-in for the Hub on this machine.
//!
//! The library takes the Hub's address and the cache from its environment, so each load runs in a process of its own.
//! No test here waits: the client's unit tests hold the back-off and the wait for another process.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fs};

use bookend::{Loader, Progress};
use serde::{Deserialize, Serialize};

use crate::files::{LLAMA, assert_untied, sharded, split};
use crate::mock_hub::{Fault, Hub, STALE_TOKEN};
use crate::support::*;

const MODEL: &str = "test/model";
const CONFIG: &str = "config.json";
const HEAD_SHARD: &str = "model-00003-of-00003.safetensors";
const PAGE: &str = "<!DOCTYPE html><title>Sign in to the network</title>";
const AT_ONCE: &str = "retry-after: 0";

/// The id that a child process loads.
const CHILD_LOADS: &str = "BOOKEND_TEST_LOADS";
/// If set, the child asks only for the head's shape.
const CHILD_WANTS_SHAPE: &str = "BOOKEND_TEST_WANTS_SHAPE";
/// If set, the child cancels once it has some bytes of the head's shard.
const CHILD_CANCELS: &str = "BOOKEND_TEST_CANCELS";
/// Comes before the child's outcome, among the lines of the test runner.
const OUTCOME: &str = "outcome: ";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Loaded {
    width: u64,
    /// From config.json.
    family: Option<String>,
    /// From the tokenizer's files.
    tokens: usize,
    warnings: Vec<String>,
}

/// The child's work. A model that opens is held to the tables of [`sharded`].
fn load_here(id: &str) -> bookend::Result<Loaded> {
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let hear = |progress: Progress<'_>| {
        HAS_BEGUN.fetch_or(progress.task.contains(HEAD_SHARD) && progress.done > 0, Ordering::Relaxed);
    };
    let cancels = env::var_os(CHILD_CANCELS).is_some();
    let loader = Loader::new().progress(hear).cancel_when(move || cancels && HAS_BEGUN.load(Ordering::Relaxed));
    if env::var_os(CHILD_WANTS_SHAPE).is_some() {
        return Ok(Loaded { width: loader.shape(id)?[1], ..Loaded::default() });
    }
    let model = loader.open(id)?;
    let loaded = Loaded {
        width: model.width() as u64,
        family: model.family().map(Into::into),
        tokens: model.head()?.tokens(),
        warnings: model.warnings().into(),
    };
    // With no config, the scales must be stated.
    let model = model.with_embedding(model.embedding()?.clone().with_scale(1.0)?)?;
    assert_untied(model.with_head(model.head()?.clone().with_scale(1.0)?));
    Ok(loaded)
}

/// A child process that loads a model: this program, running the test that has the child's entry.
fn load(hub: &Hub, id: &str) -> Command {
    let mut command = hub.serving(Command::new(env::current_exe().unwrap()));
    command.args(["only_the_shards_with_tables_are_fetched", "--nocapture"]).env(CHILD_LOADS, id);
    command
}

#[track_caller]
fn outcome(command: &mut Command) -> Result<Loaded, String> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let stdout = String::from_utf8(output.stdout).unwrap();
    serde_json::from_str(stdout.lines().find_map(|line| line.split_once(OUTCOME)).unwrap().1).unwrap()
}

#[track_caller]
fn opened(hub: &Hub) -> Loaded {
    outcome(&mut load(hub, MODEL)).unwrap()
}

#[track_caller]
fn opened_offline(hub: &Hub) -> Loaded {
    outcome(load(hub, MODEL).env("HF_HUB_OFFLINE", "1")).unwrap()
}

#[track_caller]
fn refusal(hub: &Hub) -> String {
    outcome(&mut load(hub, MODEL)).unwrap_err()
}

/// What [`sharded`] loads as.
fn llama() -> Loaded {
    Loaded { width: 4, family: Some("llama".into()), tokens: 3, warnings: Vec::new() }
}

/// [`sharded`], with a tokenizer that makes the last row padding.
fn with_tokenizer() -> Vec<(&'static str, Vec<u8>)> {
    [sharded(), vec![("tokenizer.json", r#"{"model": {"vocab": {"a": 0, "b": 1}}}"#.into())]].concat()
}

fn without_config() -> Vec<(&'static str, Vec<u8>)> {
    sharded().into_iter().filter(|(name, _)| *name != CONFIG).collect()
}

fn head_shard() -> Vec<u8> {
    sharded().swap_remove(2).1
}

/// The same bytes, but for the last.
fn spoiled(mut bytes: Vec<u8>) -> Vec<u8> {
    *bytes.last_mut().unwrap() ^= 1;
    bytes
}

fn is_marked_absent(hub: &Hub, commit: &str, name: &str) -> bool {
    hub.in_cache(&format!(".no_exist/{commit}/{name}")).exists()
}

/// Whether the cache has any bytes under a file's tag.
fn holds_any_of(hub: &Hub, name: &str) -> bool {
    ["", ".incomplete"].iter().any(|end| hub.in_cache(&format!("blobs/{}{end}", hub.tag(name))).exists())
}

#[test]
fn only_the_shards_with_tables_are_fetched_and_then_the_cache_serves() {
    // The entry of the child processes.
    if let Ok(id) = env::var(CHILD_LOADS) {
        let outcome = load_here(&id).map_err(|error| format!("{:?}: {error}", error.kind()));
        return println!("{OUTCOME}{}", serde_json::to_string(&outcome).unwrap());
    }
    for is_mirror in [false, true] {
        let hub = Hub::new(sharded());
        hub.state().is_mirror = is_mirror;
        assert_eq!(opened(&hub), llama());
        assert_eq!(
            hub.cached(),
            [CONFIG, "model-00001-of-00003.safetensors", HEAD_SHARD, "model.safetensors.index.json"]
        );
        hub.take_requests();
        assert_eq!(opened(&hub), llama());
        assert_eq!(opened_offline(&hub), llama());
        assert_eq!(hub.take_requests(), [""; 0]);
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_takes_an_id() {
    use crate::cli::{bookend, fail, json_of};
    let hub = Hub::new(sharded());
    let command = |args| hub.serving(bookend(&hub.home, args));
    assert_eq!(json_of(&mut command("estimate test/model --json"))["width"], 4);
    assert_eq!(hub.cached(), [CONFIG, "model.safetensors.index.json"]);
    assert_eq!(json_of(&mut command("inspect test/model --json --device cpu"))["head"]["tensor"], "lm_head.weight");
    assert_mentions(fail(&mut command("inspect test/absent"), 1), &["no such model"]);
}

#[test]
fn a_split_gguf_is_found_by_its_headers() {
    let hub = Hub::new(split());
    for id in [MODEL, "test/model/m-00003-of-00003.gguf"] {
        outcome(&mut load(&hub, id)).unwrap();
        assert_eq!(hub.cached(), ["m-00002-of-00003.gguf"]);
    }
}

#[test]
fn a_cached_model_opens_offline_with_no_config() {
    let tables = [crate::files::embedding("token_embd.weight"), crate::files::head("output.weight")];
    for files in [without_config(), vec![("m.gguf", gguf(&[], &tables))]] {
        let hub = Hub::new(files);
        assert_eq!(opened(&hub), opened_offline(&hub));
    }
}

#[test]
fn the_shape_needs_no_weights() {
    let hub = Hub::new(sharded());
    assert_eq!(outcome(load(&hub, MODEL).env(CHILD_WANTS_SHAPE, "1")).unwrap().width, 4);
    assert_eq!(hub.cached(), [CONFIG, "model.safetensors.index.json"]);
}

#[test]
fn what_the_hub_cannot_give_is_named() {
    let hub = Hub::new(sharded());
    for (id, is_mirror) in [("test/absent", false), ("test/absent", true), ("test/absent/m.gguf", false)] {
        hub.state().is_mirror = is_mirror;
        assert_mentions(outcome(&mut load(&hub, id)).unwrap_err(), &[id, "no such local file", "no such model"]);
    }
    hub.take_requests();
    assert_mentions(outcome(load(&hub, MODEL).env("HF_HUB_OFFLINE", "1")).unwrap_err(), &["HF_HUB_OFFLINE"]);
    assert_mentions(outcome(&mut load(&hub, "test/model.gguf")).unwrap_err(), &["no such file or folder"]);
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn only_the_hubs_own_error_code_writes_a_marker() {
    for is_mirror in [false, true] {
        let hub = Hub::new(without_config());
        hub.state().is_mirror = is_mirror;
        assert_eq!(opened(&hub).family, None);
        assert_eq!(is_marked_absent(&hub, "c0ffee", CONFIG), !is_mirror);
    }
}

#[test]
fn a_cache_that_knows_nothing_of_an_adapter_opens_offline_and_finds_it_online() {
    let hub = Hub::new(sharded());
    opened(&hub);
    let [config, weights] = ["adapter_config.json", "adapter_model.safetensors"];
    for marks in [".no_exist", ".bookend/absent"] {
        fs::remove_file(hub.in_cache(marks).join("c0ffee").join(config)).unwrap();
    }
    assert_eq!(opened_offline(&hub), llama());
    let adapter = safetensors(&[crate::files::head("base_model.model.lm_head.ia3_l")]);
    hub.state().files.extend([(config, r#"{"peft_type": "IA3"}"#.into()), (weights, adapter)]);
    assert_mentions(refusal(&hub), &["an adapter changes the head", "lm_head.ia3_l"]);
}

#[test]
fn a_marker_goes_under_the_commit_that_lacks_the_file() {
    let hub = Hub::new(sharded());
    opened(&hub);
    fs::remove_file(hub.snapshot().join(CONFIG)).unwrap();
    hub.state().files = without_config();
    hub.state().commit = "beef";
    assert_eq!(opened(&hub).family, None);
    assert!(is_marked_absent(&hub, "beef", CONFIG) && !is_marked_absent(&hub, "c0ffee", CONFIG));
    assert_eq!(fs::read_to_string(hub.in_cache("refs/main")).unwrap(), "beef");
}

#[test]
fn a_proxys_404_is_not_taken_for_absence() {
    let hub = Hub::new(with_tokenizer());
    hub.state().faults = vec![Fault::Plain404(CONFIG)];
    assert_mentions(refusal(&hub), &[CONFIG, "lists it", "404", "proxy"]);
    hub.state().faults = vec![Fault::Plain404("tokenizer.json")];
    assert_mentions(opened(&hub).warnings.concat(), &["token count is unknown", "tokenizer.json", "404", "proxy"]);
    assert!(!is_marked_absent(&hub, "c0ffee", CONFIG) && !is_marked_absent(&hub, "c0ffee", "tokenizer.json"));
    assert_eq!(opened(&hub), Loaded { tokens: 2, ..llama() });
}

#[test]
fn a_plain_404_that_no_list_bears_out_is_an_error() {
    let hub = Hub::new(sharded());
    opened(&hub);
    fs::remove_file(hub.snapshot().join(CONFIG)).unwrap();
    hub.state().faults = vec![Fault::Plain404(CONFIG), Fault::Plain404("/api/")];
    assert_mentions(refusal(&hub), &[CONFIG, "404", "no list of files"]);
    assert_eq!(opened(&hub), llama());
}

#[test]
fn what_one_mirror_lacks_is_not_held_against_another_endpoint() {
    let (mirror, hub) = (Hub::new(without_config()), Hub::new(sharded()));
    mirror.state().is_mirror = true;
    assert_eq!(opened(&mirror).family, None);
    assert_eq!(outcome(load(&mirror, MODEL).env("HF_ENDPOINT", &hub.address)).unwrap(), llama());
}

#[test]
fn other_clients_markers_are_checked_once_and_the_wrong_ones_removed() {
    let hub = Hub::new([with_tokenizer(), vec![("README.md", "unread".into())]].concat());
    let wrong = [CONFIG, "tokenizer.json", "README.md"];
    for name in wrong.iter().chain(&["added_tokens.json"]) {
        hub.put_in_cache(&format!(".no_exist/c0ffee/{name}"), "");
    }
    assert_eq!(opened(&hub), Loaded { tokens: 2, ..llama() });
    assert!(wrong.iter().all(|name| !is_marked_absent(&hub, "c0ffee", name)));
    assert!(is_marked_absent(&hub, "c0ffee", "added_tokens.json") && !hub.was_sent("added_tokens.json"));
    hub.take_requests();
    opened(&hub);
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn markers_stand_when_the_hub_cannot_be_asked() {
    let hub = Hub::new(sharded());
    opened(&hub);
    // This leaves the cache as `huggingface_hub` would.
    fs::remove_dir_all(hub.in_cache(".bookend")).unwrap();
    hub.take_requests();
    assert_eq!(opened_offline(&hub), llama());
    hub.state().faults = vec![Fault::Status(503, AT_ONCE); 10];
    assert_eq!(opened(&hub), llama());
    assert_eq!(hub.take_requests().len(), 1);
}

#[test]
fn a_download_with_the_wrong_hash_is_not_kept() {
    for (name, right, hash) in [(HEAD_SHARD, head_shard(), "SHA-256"), (CONFIG, LLAMA.into(), "git SHA-1")] {
        let hub = Hub::new(sharded());
        hub.state().faults = vec![Fault::Body(name, spoiled(right))];
        assert_mentions(refusal(&hub), &[name, hash, &hub.tag(name)]);
        assert!(!holds_any_of(&hub, name));
        assert_eq!(opened(&hub), llama());
    }
}

#[test]
fn with_no_hash_a_web_page_or_a_wrong_length_is_not_kept() {
    for (name, body, fault) in [(CONFIG, PAGE, "web page"), (HEAD_SHARD, PAGE, "web page"), (CONFIG, "{}", "2 bytes")] {
        let hub = Hub::new(sharded());
        hub.state().has_no_hashes = true;
        hub.state().faults = vec![Fault::Body(name, body.into())];
        assert_mentions(refusal(&hub), &[name, fault]);
        assert!(!holds_any_of(&hub, name));
        assert_eq!(opened(&hub), llama());
    }
}

#[test]
fn wrong_bytes_under_a_blobs_name_are_replaced() {
    let whole = spoiled(head_shard());
    let too_long = [head_shard(), vec![0]].concat();
    for (end, bytes, has_no_hashes) in [
        (".incomplete", &[7; 20][..], false),
        (".incomplete", &[7; 20], true),
        (".incomplete", &whole, false),
        (".incomplete", &too_long, false),
        ("", &whole, false),
    ] {
        let hub = Hub::new(sharded());
        hub.state().has_no_hashes = has_no_hashes;
        hub.put_in_cache(&format!("blobs/{}{end}", hub.tag(HEAD_SHARD)), bytes);
        assert_eq!(opened(&hub), llama());
        assert_eq!(fs::read(hub.snapshot().join(HEAD_SHARD)).unwrap(), head_shard());
    }
}

#[test]
fn a_web_page_in_the_cache_is_replaced_or_offline_pointed_out() {
    let hub = Hub::new(sharded());
    opened(&hub);
    let config = hub.snapshot().join(CONFIG);
    fs::write(&config, PAGE).unwrap();
    let error = outcome(load(&hub, MODEL).env("HF_HUB_OFFLINE", "1")).unwrap_err();
    assert_mentions(error, &["web page", config.to_str().unwrap()]);
    assert_eq!(opened(&hub), llama());
}

#[test]
fn an_error_about_a_cached_file_says_where_it_lies() {
    for name in [CONFIG, HEAD_SHARD] {
        let hub = Hub::new(sharded());
        opened(&hub);
        fs::write(hub.snapshot().join(name), "damaged").unwrap();
        assert_mentions(refusal(&hub), &[name, hub.snapshot().to_str().unwrap()]);
    }
    let hub = Hub::new(sharded());
    hub.put_in_cache("blobs", "a file in a folder's place");
    assert_mentions(refusal(&hub), &["cache at", "models--test--model"]);
}

#[test]
fn the_token_goes_to_the_hub_and_to_no_other_origin() {
    let (hub, storage) = (Hub::new(sharded()), Hub::new(sharded()));
    hub.state().storage = Some(storage.address.clone());
    outcome(load(&hub, MODEL).env("HF_TOKEN", "secret")).unwrap();
    assert!(hub.take_requests().iter().all(|request| request.contains("Bearer secret")));
    // The storage redirects once more, within itself.
    let stored = storage.take_requests();
    assert!(stored.len() >= 4 && stored.iter().all(|request| !request.contains("secret")), "{stored:?}");
}

#[test]
fn a_public_model_opens_with_a_stale_token() {
    let hub = Hub::new(sharded());
    assert_eq!(outcome(load(&hub, MODEL).env("HF_TOKEN", STALE_TOKEN)).unwrap(), llama());
    assert!(!hub.take_requests().last().unwrap().contains(STALE_TOKEN));
}

#[test]
fn the_advice_on_a_gated_model_fits_the_token() {
    let hub = Hub::new(sharded());
    for (token, words) in
        [("", ["401", "set HF_TOKEN"]), (STALE_TOKEN, ["401", "renew HF_TOKEN"]), ("good", ["403", "accept its terms"])]
    {
        assert_mentions(outcome(load(&hub, "test/gated").env("HF_TOKEN", token)).unwrap_err(), &words);
    }
}

#[test]
fn a_busy_hub_is_asked_again_but_not_for_ever() {
    let hub = Hub::new(sharded());
    hub.state().faults = [408, 429, 503].map(|status| Fault::Status(status, AT_ONCE)).into();
    assert_eq!(opened(&hub), llama());
    for (fault, words, requests) in [
        (Fault::Status(502, AT_ONCE), "502", 5),
        (Fault::Status(429, "retry-after: 9000"), "9000 s", 1),
        (Fault::Status(429, r#"ratelimit: "api";r=0;t=9000"#), "9001 s", 1),
    ] {
        let hub = Hub::new(sharded());
        hub.state().faults = vec![fault; 10];
        assert_mentions(refusal(&hub), &[words]);
        assert_eq!(hub.take_requests().len(), requests);
    }
}

#[test]
fn a_cut_download_goes_on_where_it_stopped() {
    for ignores_ranges in [false, true] {
        let hub = Hub::new(sharded());
        hub.state().faults = vec![Fault::Cut(HEAD_SHARD, 20), Fault::Cut(HEAD_SHARD, 30)];
        hub.state().ignores_ranges = ignores_ranges;
        opened(&hub);
        assert_eq!(fs::read(hub.snapshot().join(HEAD_SHARD)).unwrap(), head_shard());
        assert!(hub.was_sent(if ignores_ranges { "bytes=30-" } else { "bytes=50-" }));
    }
}

#[test]
fn a_cancelled_download_is_resumed_by_the_next() {
    let hub = Hub::new(sharded());
    hub.state().faults = vec![Fault::Cut(HEAD_SHARD, 20)];
    assert_mentions(outcome(load(&hub, MODEL).env(CHILD_CANCELS, "1")).unwrap_err(), &["Cancelled: "]);
    assert!(!hub.snapshot().join(HEAD_SHARD).exists() && !hub.in_cache("refs").exists());
    assert_eq!(opened(&hub), llama());
    assert!(hub.was_sent("bytes=20-"));
    assert_eq!(hub.downloads(HEAD_SHARD), 1);
}

#[test]
fn weights_are_reused_when_the_branch_moves_and_offline_the_last_whole_commit_opens() {
    let hub = Hub::new(sharded());
    opened(&hub);
    // Another client has seen the new commit, and has fetched none of its weights.
    hub.state().commit = "beef";
    hub.put_in_cache("refs/main", "beef");
    assert_eq!(opened_offline(&hub), llama());
    hub.state().faults = vec![Fault::Status(503, AT_ONCE); 5];
    assert_eq!(opened(&hub), llama());
    assert_eq!(opened(&hub), llama());
    assert!(hub.snapshot().join(HEAD_SHARD).exists());

    // The branch is found to have moved in the middle of a load.
    fs::remove_file(hub.snapshot().join(CONFIG)).unwrap();
    hub.state().commit = "f00d";
    assert_eq!(opened(&hub), llama());
    assert_eq!(fs::read_to_string(hub.in_cache("refs/main")).unwrap(), "f00d");
    assert_eq!((hub.cached().len(), hub.downloads(HEAD_SHARD)), (4, 1));
}

#[cfg(unix)]
#[test]
fn the_python_clients_variables_apply() {
    let hub = Hub::new(sharded());
    hub.home.put("keys/hub", "filed\n");
    let mut command = load(&hub, MODEL);
    outcome(command.env("HOME", hub.home.path()).env("HF_HOME", "~/hf").env("HF_TOKEN_PATH", "~/keys/hub")).unwrap();
    outcome(command.env("HUGGINGFACE_HUB_CACHE", "$HOME/old")).unwrap();
    assert!(["hf/hub", "old"].iter().all(|cache| hub.home.path().join(cache).join("models--test--model").exists()));
    assert!(hub.take_requests().iter().all(|request| request.contains("Bearer filed")));
}
