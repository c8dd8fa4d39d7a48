//! Models by id, from a stand-in for the Hub on this machine.

use std::fs;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::cli::{fail, json_of};
use crate::files::{sharded, split};
use crate::mock_hub::{Fault, Hub};
use crate::support::*;

const INSPECT: &str = "inspect test/model --json --device cpu";
const HEAD_SHARD: &str = "model-00003-of-00003.safetensors";

#[test]
fn only_the_shards_with_tables_are_fetched_and_then_the_cache_serves() {
    for is_mirror in [false, true] {
        let hub = Hub::new(sharded());
        hub.state().is_mirror = is_mirror;
        fetch_and_reuse(&hub);
    }
}

fn fetch_and_reuse(hub: &Hub) {
    let report = json_of(&mut hub.command(INSPECT));
    assert_eq!(report["head"]["tensor"], "lm_head.weight");
    let shard = |number| format!("model-0000{number}-of-00003.safetensors");
    assert_eq!(hub.cached(), ["config.json".into(), shard(1), shard(3), "model.safetensors.index.json".into()]);
    hub.state().requests.clear();
    assert_eq!(json_of(&mut hub.command(INSPECT)), report);
    assert!(hub.state().requests.is_empty());
}

#[test]
fn a_split_gguf_is_found_by_its_headers() {
    let hub = Hub::new(split());
    for id in ["test/model", "test/model/m-00003-of-00003.gguf"] {
        assert_eq!(
            json_of(&mut hub.command(&format!("inspect {id} --json --device cpu")))["head"]["tensor"],
            "output.weight"
        );
        assert_eq!(hub.cached(), ["m-00002-of-00003.gguf"]);
    }
}

#[test]
fn a_cached_model_opens_offline_with_no_config() {
    let bare = sharded().into_iter().filter(|(name, _)| *name != "config.json").collect();
    for hub in [Hub::new(bare), Hub::new(vec![("m.gguf", fs::read(fixture("families/llama/model.gguf")).unwrap())])] {
        let mut inspect = hub.command(INSPECT);
        assert_eq!(json_of(&mut inspect), json_of(inspect.env("HF_HUB_OFFLINE", "1")));
    }
}

#[test]
fn estimate_downloads_no_weights() {
    let hub = Hub::new(sharded());
    assert_eq!(json_of(&mut hub.command("estimate test/model --json"))["width"], 4);
    assert_eq!(hub.cached(), ["config.json", "model.safetensors.index.json"]);
}

#[test]
fn what_the_hub_cannot_give_is_named() {
    let hub = Hub::new(sharded());
    assert_mentions(
        fail(&mut hub.command("inspect test/absent"), 1),
        &["test/absent", "no such local file", "no such model"],
    );
    assert_mentions(fail(&mut hub.command("inspect test/gated"), 1), &["401", "HF_TOKEN"]);
    hub.state().requests.clear();
    assert_mentions(fail(hub.command("inspect test/model").env("HF_HUB_OFFLINE", "1"), 1), &["HF_HUB_OFFLINE"]);
    assert_mentions(fail(&mut hub.command("inspect test/model.gguf"), 1), &["no such file or folder"]);
    assert!(hub.state().requests.is_empty());
}

#[test]
fn the_token_goes_to_the_hub_and_to_no_other_origin() {
    let (hub, storage) = (Hub::new(sharded()), Hub::new(sharded()));
    hub.state().storage = Some(storage.address.clone());
    json_of(hub.command(INSPECT).env("HF_TOKEN", "secret"));
    assert!(hub.state().requests.iter().all(|request| request.contains("Bearer secret")));
    // The storage redirects once more, within itself.
    let stored = storage.state().requests.clone();
    assert!(stored.len() >= 4 && stored.iter().all(|request| !request.contains("secret")), "{stored:?}");
}

#[test]
fn a_busy_hub_is_asked_again_when_it_says_but_not_for_ever() {
    let (hub, start) = (Hub::new(sharded()), Instant::now());
    hub.state().faults = vec![Fault::Status(429, Some(1)), Fault::Status(503, None)];
    json_of(&mut hub.command(INSPECT));
    assert!(start.elapsed() >= Duration::from_secs(1));
    for (fault, words, left) in [(Fault::Status(502, Some(0)), "502", 5), (Fault::Status(429, Some(9000)), "9000 s", 9)]
    {
        let hub = Hub::new(sharded());
        hub.state().faults = vec![fault; 10];
        assert_mentions(fail(&mut hub.command("inspect test/model"), 1), &[words]);
        assert_eq!(hub.state().faults.len(), left);
    }
}

#[test]
fn a_cut_download_goes_on_where_it_stopped() {
    for ignores_ranges in [false, true] {
        let hub = Hub::new(sharded());
        hub.state().faults = vec![Fault::Cut(20), Fault::Cut(30)];
        hub.state().ignores_ranges = ignores_ranges;
        json_of(&mut hub.command(INSPECT));
        assert_eq!(fs::read(hub.snapshot().join(HEAD_SHARD)).unwrap(), sharded()[2].1);
        let second = if ignores_ranges { "bytes=30-" } else { "bytes=50-" };
        assert!(hub.state().requests.iter().any(|request| request.contains(second)));
    }
}

#[test]
fn a_second_process_waits_for_the_first() {
    let hub = Hub::new(sharded());
    hub.state().faults = vec![Fault::Slow(Duration::from_secs(6))];
    let both = [(); 2].map(|()| hub.command(INSPECT).stdout(Stdio::null()).spawn().unwrap());
    assert!(both.map(|mut child| child.wait().unwrap()).iter().all(|status| status.success()));
    assert_eq!(hub.downloads(HEAD_SHARD), 1);
}

#[test]
fn weights_are_reused_when_the_branch_moves_and_offline_the_last_whole_commit_opens() {
    let hub = Hub::new(sharded());
    let report = json_of(&mut hub.command(INSPECT));
    let model = hub.snapshot().join("../..");
    // Another client has seen the new commit, and has fetched none of its weights.
    hub.state().commit = "beef";
    fs::write(model.join("refs/main"), "beef").unwrap();
    assert_eq!(json_of(hub.command(INSPECT).env("HF_HUB_OFFLINE", "1")), report);
    hub.state().faults = vec![Fault::Status(503, Some(0)); 5];
    assert_eq!(json_of(&mut hub.command(INSPECT)), report);
    assert_eq!(json_of(&mut hub.command(INSPECT)), report);
    assert!(hub.snapshot().join(HEAD_SHARD).exists());

    // The branch is found to have moved in the middle of a load.
    fs::remove_file(hub.snapshot().join("config.json")).unwrap();
    hub.state().commit = "f00d";
    assert_eq!(json_of(&mut hub.command(INSPECT)), report);
    assert_eq!((fs::read_to_string(model.join("refs/main")).unwrap().as_str(), hub.cached().len()), ("f00d", 4));
    assert_eq!(hub.downloads(HEAD_SHARD), 1);
}

#[cfg(unix)]
#[test]
fn the_python_clients_variables_apply() {
    let hub = Hub::new(sharded());
    hub.home.put("keys/hub", "filed\n");
    let mut command = hub.command(INSPECT);
    json_of(command.env("HOME", hub.home.path()).env("HF_HOME", "~/hf").env("HF_TOKEN_PATH", "~/keys/hub"));
    json_of(command.env("HUGGINGFACE_HUB_CACHE", "$HOME/old"));
    assert!(["hf/hub", "old"].iter().all(|cache| hub.home.path().join(cache).join("models--test--model").exists()));
    assert!(hub.state().requests.iter().all(|request| request.contains("Bearer filed")));
}

/// The library reads the Hub's address from its environment, so this test runs again in a process of its own.
#[test]
fn a_cancelled_download_is_resumed_by_the_next() {
    if std::env::var_os("BOOKEND_TEST_CANCELS").is_some() {
        static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
        let hear = |progress: bookend::Progress<'_>| {
            HAS_BEGUN.fetch_or(progress.task.contains(HEAD_SHARD) && progress.done > 0, Ordering::Relaxed);
        };
        let loader = bookend::Loader::new().progress(hear).cancel_when(|| HAS_BEGUN.load(Ordering::Relaxed));
        return assert_eq!(loader.open("test/model").unwrap_err().kind(), bookend::ErrorKind::Cancelled);
    }
    let hub = Hub::new(sharded());
    hub.state().faults = vec![Fault::Cut(20)];
    let (mut inspect, mut cancel) =
        (hub.command(INSPECT), std::process::Command::new(std::env::current_exe().unwrap()));
    for (name, value) in inspect.get_envs() {
        match value {
            Some(value) => cancel.env(name, value),
            None => cancel.env_remove(name),
        };
    }
    assert!(cancel.arg("a_cancelled_download").env("BOOKEND_TEST_CANCELS", "1").output().unwrap().status.success());
    assert!(!hub.snapshot().join(HEAD_SHARD).exists() && !hub.snapshot().join("../../refs").exists());
    json_of(&mut inspect);
    assert!(hub.state().requests.iter().any(|request| request.contains("bytes=20-")));
}
