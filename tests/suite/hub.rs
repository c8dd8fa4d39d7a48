//! Models by id, from a stand-in for the Hub on this machine.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::cli::{bookend, fail, json_of};
use crate::files::{sharded, split};
use crate::support::*;

/// Serves the repository `test/model`, and refuses `test/gated`.
struct Hub {
    address: String,
    requests: Arc<Mutex<Vec<String>>>,
    home: Folder,
}

impl Hub {
    fn new(files: Vec<(&'static str, Vec<u8>)>) -> Self {
        Hub::start(files, false)
    }

    /// A mirror gives a file's commit only on HEAD.
    fn start(files: Vec<(&'static str, Vec<u8>)>, mirror: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let hub = Hub {
            address: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
            home: Folder::new(),
        };
        let requests = hub.requests.clone();
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| answer(stream.unwrap(), &files, mirror, &requests))
        });
        hub
    }

    fn command(&self, args: &str) -> Command {
        let mut command = bookend(&self.home, args);
        command.env("HF_ENDPOINT", &self.address).env("HF_HOME", self.home.path()).env("NO_PROXY", "127.0.0.1");
        command.env_remove("HF_HUB_CACHE").env_remove("HF_HUB_OFFLINE").env_remove("HF_TOKEN");
        command
    }

    fn cached(&self) -> Vec<String> {
        let snapshot = std::fs::read_dir(self.home.path().join("hub/models--test--model/snapshots/c0ffee")).unwrap();
        let mut names: Vec<_> = snapshot.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }
}

fn answer(mut stream: TcpStream, files: &[(&str, Vec<u8>)], mirror: bool, requests: &Mutex<Vec<String>>) {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let path = lines[0].split(' ').nth(1).unwrap();
    requests.lock().unwrap().push(path.into());
    let file = files.iter().find(|(name, _)| path.strip_prefix("/test/model/resolve/main/") == Some(name));
    let is_head = lines[0].starts_with("HEAD");
    let (status, headers, body) = if let Some((name, bytes)) = file {
        let range = lines.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
        let (first, last) = range.unwrap_or(("0", ""));
        let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(usize::MAX).min(bytes.len() - 1));
        let mut headers = format!("content-range: bytes {first}-{last}/{}\r\n", bytes.len());
        if is_head || !mirror {
            headers += &format!("x-repo-commit: c0ffee\r\netag: \"{name}\"\r\n");
        }
        (if range.is_some() { 206 } else { 200 }, headers, bytes[first..=last].to_vec())
    } else if path.starts_with("/api/models/test/model") {
        let siblings: Vec<_> = files.iter().map(|(name, _)| json!({ "rfilename": name })).collect();
        (200, String::new(), json!({ "sha": "c0ffee", "siblings": siblings }).to_string().into())
    } else {
        (if path.contains("gated") { 401 } else { 404 }, String::new(), Vec::new())
    };
    let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    _ = stream.write_all(&[head.into_bytes(), if is_head { Vec::new() } else { body }].concat());
}

#[test]
fn only_the_shards_with_tables_are_fetched_and_then_the_cache_serves() {
    [false, true].map(|mirror| Hub::start(sharded(), mirror)).iter().for_each(fetch_and_reuse);
}

fn fetch_and_reuse(hub: &Hub) {
    let report = json_of(&mut hub.command("inspect test/model --json --device cpu"));
    assert_eq!(report["head"]["tensor"], "lm_head.weight");
    let shard = |number| format!("model-0000{number}-of-00003.safetensors");
    assert_eq!(hub.cached(), ["config.json".into(), shard(1), shard(3), "model.safetensors.index.json".into()]);
    hub.requests.lock().unwrap().clear();
    assert_eq!(json_of(&mut hub.command("inspect test/model --json --device cpu")), report);
    assert!(hub.requests.lock().unwrap().is_empty());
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
    for hub in
        [Hub::new(bare), Hub::new(vec![("m.gguf", std::fs::read(fixture("families/llama/model.gguf")).unwrap())])]
    {
        let mut inspect = hub.command("inspect test/model --json --device cpu");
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
    hub.requests.lock().unwrap().clear();
    assert_mentions(fail(hub.command("inspect test/model").env("HF_HUB_OFFLINE", "1"), 1), &["HF_HUB_OFFLINE"]);
    assert_mentions(fail(&mut hub.command("inspect test/model.gguf"), 1), &["no such file or folder"]);
    assert!(hub.requests.lock().unwrap().is_empty());
}
