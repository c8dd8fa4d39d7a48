//! A stand-in for the Hub on this machine. It serves the repository `test/model`, and refuses `test/gated`.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use serde_json::json;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::support::Folder;

/// The Hub refuses this token, whatever is asked for.
pub const STALE_TOKEN: &str = "stale";

#[derive(Clone)]
pub enum Fault {
    /// Any request gets this status and this header.
    Status(u32, &'static str),
    /// A request whose first line has this text gets a 404 with no error code, as from a proxy.
    Plain404(&'static str),
    /// A download of this file ends after so many bytes.
    Cut(&'static str, usize),
    /// A download of this file has these bytes in place of its own.
    Body(&'static str, Vec<u8>),
}

#[derive(Default)]
pub struct State {
    pub files: Vec<(&'static str, Vec<u8>)>,
    pub commit: &'static str,
    /// A mirror gives a file's commit only on HEAD, and no error codes.
    pub is_mirror: bool,
    /// Whether a file's ETag is its name, and so no hash.
    pub has_no_hashes: bool,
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

    /// Gives a command this Hub and its empty cache, and none of the user's settings.
    pub fn serving(&self, mut command: Command) -> Command {
        let is_setting = |name: &str| ["HF_", "HUGGING", "TRANSFORMERS_"].iter().any(|start| name.starts_with(start));
        for (name, _) in std::env::vars().filter(|(name, _)| is_setting(name)) {
            command.env_remove(name);
        }
        command.env("HF_ENDPOINT", &self.address).env("HF_HOME", self.home.path()).env("NO_PROXY", "127.0.0.1");
        command
    }

    /// A path in the model's folder in the cache.
    pub fn in_cache(&self, path: &str) -> PathBuf {
        self.home.path().join("hub").join("models--test--model").join(path)
    }

    pub fn put_in_cache(&self, path: &str, bytes: impl AsRef<[u8]>) {
        self.home.put(&format!("hub/models--test--model/{path}"), bytes);
    }

    /// The cache's folder for the current commit.
    pub fn snapshot(&self) -> PathBuf {
        self.in_cache("snapshots").join(self.state().commit)
    }

    /// The files in that folder.
    pub fn cached(&self) -> Vec<String> {
        let snapshot = std::fs::read_dir(self.snapshot()).unwrap();
        let mut names: Vec<_> = snapshot.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn tag(&self, name: &str) -> String {
        self.state().tag(name)
    }

    /// How often a whole file was asked for.
    pub fn downloads(&self, name: &str) -> usize {
        let is_of_it =
            |request: &&String| request.starts_with("GET") && request.contains(name) && !request.contains("range");
        self.state().requests.iter().filter(is_of_it).count()
    }

    pub fn was_sent(&self, text: &str) -> bool {
        self.state().requests.iter().any(|request| request.contains(text))
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state().requests)
    }
}

#[derive(Default)]
struct Answer {
    status: u32,
    /// Each ends its line.
    headers: String,
    body: Vec<u8>,
}

impl Answer {
    fn empty(status: u32, headers: String) -> Self {
        Answer { status, headers, body: Vec::new() }
    }
}

impl State {
    /// A file's ETag. As on the Hub, JSON is in git and the rest in LFS.
    fn tag(&self, name: &str) -> String {
        let bytes = &self.files.iter().find(|file| file.0 == name).unwrap().1;
        let hash = match name {
            _ if self.has_no_hashes => return name.replace('.', "-"),
            _ if name.ends_with(".json") => {
                Sha1::new_with_prefix(format!("blob {}\0", bytes.len())).chain_update(bytes).finalize().to_vec()
            }
            _ => Sha256::digest(bytes).to_vec(),
        };
        hash.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    fn not_found(&self, code: &str) -> Answer {
        let headers = format!("x-error-code: {code}\r\nx-repo-commit: {}\r\n", self.commit);
        Answer::empty(404, if self.is_mirror { String::new() } else { headers })
    }

    fn answer(&self, lines: &[String]) -> Answer {
        let path = lines[0].split(' ').nth(1).unwrap();
        let token = lines.iter().find_map(|line| line.strip_prefix("authorization: Bearer "));
        if token == Some(STALE_TOKEN) {
            return Answer::empty(401, String::new());
        }
        if path.contains("test/gated") {
            return Answer::empty(if token.is_some() { 403 } else { 401 }, String::new());
        }
        if let Some(path) = path.strip_prefix("/stored") {
            return Answer::empty(302, format!("location: {path}\r\n"));
        }
        if path.starts_with("/api/models/test/model") {
            let siblings: Vec<_> = self.files.iter().map(|(name, _)| json!({ "rfilename": name })).collect();
            let body = json!({ "sha": self.commit, "siblings": siblings }).to_string().into();
            return Answer { status: 200, body, ..Answer::default() };
        }
        let Some(name) = path.strip_prefix("/test/model/resolve/main/") else { return self.not_found("RepoNotFound") };
        let Some((_, bytes)) = self.files.iter().find(|file| file.0 == name) else {
            return self.not_found("EntryNotFound");
        };
        let version = format!("x-repo-commit: {}\r\netag: \"{}\"\r\n", self.commit, self.tag(name));
        if let Some(storage) = self.storage.as_ref().filter(|_| name.ends_with(".safetensors")) {
            let size = bytes.len();
            return Answer::empty(
                302,
                format!("{version}x-linked-size: {size}\r\nlocation: {storage}/stored{path}\r\n"),
            );
        }
        let range = lines.iter().find_map(|line| line.strip_prefix("range: bytes=")?.split_once('-'));
        let range = range.filter(|_| !self.ignores_ranges);
        let (first, last) = range.unwrap_or(("0", ""));
        let (first, last) = (first.parse().unwrap(), last.parse().unwrap_or(usize::MAX).min(bytes.len() - 1));
        let version = if lines[0].starts_with("HEAD") || !self.is_mirror { &version } else { "" };
        Answer {
            status: if range.is_some() { 206 } else { 200 },
            headers: format!("{version}content-range: bytes {first}-{last}/{}\r\n", bytes.len()),
            body: bytes[first..=last].to_vec(),
        }
    }

    /// The next fault, if it applies to the request that has this first line.
    fn due_fault(&mut self, request: &str) -> Option<Fault> {
        let is_due = match self.faults.first()? {
            Fault::Status(..) => true,
            Fault::Plain404(text) => request.contains(text),
            Fault::Cut(name, _) | Fault::Body(name, _) => request.starts_with("GET") && request.contains(name),
        };
        is_due.then(|| self.faults.remove(0))
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) {
    let lines: Vec<_> =
        BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let mut state = state.lock().unwrap();
    state.requests.push(lines.join("\n"));
    let mut answer = state.answer(&lines);
    let mut sent = if lines[0].starts_with("HEAD") { 0 } else { usize::MAX };
    match state.due_fault(&lines[0]) {
        Some(Fault::Status(status, header)) => answer = Answer::empty(status, format!("{header}\r\n")),
        Some(Fault::Plain404(_)) => answer = Answer::empty(404, String::new()),
        Some(Fault::Cut(_, len)) => sent = len,
        Some(Fault::Body(_, bytes)) => answer.body = bytes,
        None => {}
    }
    drop(state);
    let Answer { status, headers, mut body } = answer;
    let head = format!("HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    body.truncate(sent);
    _ = stream.write_all(&[head.into_bytes(), body].concat());
}
