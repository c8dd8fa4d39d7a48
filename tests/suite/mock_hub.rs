//! A stand-in for the Hub on this machine. It serves the repository `test/model`, and refuses `test/gated`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::cli::bookend;
use crate::support::Folder;

#[derive(Clone, Copy)]
pub enum Fault {
    /// Of any request, with the seconds of `Retry-After`.
    Status(u32, Option<u32>),
    /// The head's shard ends after so many bytes.
    Cut(usize),
    /// The head's shard starts late.
    Slow(Duration),
}

#[derive(Default)]
pub struct State {
    files: Vec<(&'static str, Vec<u8>)>,
    pub commit: &'static str,
    /// A mirror gives a file's commit only on HEAD.
    pub is_mirror: bool,
    pub ignores_ranges: bool,
    /// Where requests for weights are sent on to.
    pub storage: Option<String>,
    /// Each happens once, in order.
    pub faults: Vec<Fault>,
    /// With their headers.
    pub requests: Vec<String>,
}

pub struct Hub {
    pub address: String,
    pub home: Folder,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn new(files: Vec<(&'static str, Vec<u8>)>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { files, commit: "c0ffee", ..State::default() }));
        let hub = Hub {
            address: format!("http://{}", listener.local_addr().unwrap()),
            home: Folder::new(),
            state: state.clone(),
        };
        thread::spawn(move || {
            for (stream, state) in listener.incoming().zip(std::iter::repeat(state)) {
                thread::spawn(move || serve(stream.unwrap(), &state));
            }
        });
        hub
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn command(&self, args: &str) -> Command {
        let mut command = bookend(&self.home, args);
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("HF_") || name.starts_with("HUGGING")) {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &self.address).env("HF_HOME", self.home.path()).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// The cache's folder for the current commit.
    pub fn snapshot(&self) -> PathBuf {
        self.home.path().join("hub/models--test--model/snapshots").join(self.state().commit)
    }

    pub fn cached(&self) -> Vec<String> {
        let snapshot = std::fs::read_dir(self.snapshot()).unwrap();
        let mut names: Vec<_> = snapshot.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// How often a whole file was asked for.
    pub fn downloads(&self, name: &str) -> usize {
        let is_of_it =
            |request: &&String| request.starts_with("GET") && request.contains(name) && !request.contains("range");
        self.state().requests.iter().filter(is_of_it).count()
    }
}

impl State {
    /// The status, the headers and the body.
    fn answer(&self, lines: &[String]) -> (u32, String, Vec<u8>) {
        let path = lines[0].split(' ').nth(1).unwrap();
        if let Some(path) = path.strip_prefix("/stored") {
            return (302, format!("location: {path}\r\n"), Vec::new());
        }
        if path.starts_with("/api/models/test/model") {
            let siblings: Vec<_> = self.files.iter().map(|(name, _)| json!({ "rfilename": name })).collect();
            return (200, String::new(), json!({ "sha": self.commit, "siblings": siblings }).to_string().into());
        }
        let file = self.files.iter().find(|(name, _)| path.strip_prefix("/test/model/resolve/main/") == Some(name));
        let Some((name, bytes)) = file else {
            return (if path.contains("gated") { 401 } else { 404 }, String::new(), Vec::new());
        };
        let version = format!("x-repo-commit: {}\r\netag: \"{name}\"\r\n", self.commit);
        if let Some(storage) = self.storage.as_ref().filter(|_| name.ends_with(".safetensors")) {
            return (
                302,
                format!("{version}x-linked-size: {}\r\nlocation: {storage}/stored{path}\r\n", bytes.len()),
                Vec::new(),
            );
        }
        let range = lines.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
        let range = range.filter(|_| !self.ignores_ranges);
        let (first, last) = range.unwrap_or(("0", ""));
        let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(usize::MAX).min(bytes.len() - 1));
        let version = if lines[0].starts_with("HEAD") || !self.is_mirror { &version } else { "" };
        let headers = format!("{version}content-range: bytes {first}-{last}/{}\r\n", bytes.len());
        (if range.is_some() { 206 } else { 200 }, headers, bytes[first..=last].to_vec())
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let mut state = state.lock().unwrap();
    state.requests.push(lines.join("\n"));
    let (mut status, mut headers, mut body) = state.answer(&lines);
    let is_of_head = lines[0].starts_with("GET") && lines[0].contains("00003-of");
    let is_due = state.faults.first().is_some_and(|fault| is_of_head || matches!(fault, Fault::Status(..)));
    let (fault, length) = (is_due.then(|| state.faults.remove(0)), body.len());
    drop(state);
    match fault {
        Some(Fault::Status(code, wait)) => {
            (status, headers) = (code, wait.map(|wait| format!("retry-after: {wait}\r\n")).unwrap_or_default());
        }
        Some(Fault::Cut(len)) => body.truncate(len),
        Some(Fault::Slow(delay)) => thread::sleep(delay),
        None => {}
    }
    let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n");
    _ = stream.write_all(&[head.into_bytes(), if lines[0].starts_with("HEAD") { Vec::new() } else { body }].concat());
}
