//! Files on the Hugging Face Hub, through its standard cache.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fs};

use hf_hub::api::tokio::{Api, ApiBuilder, ApiError, Progress};
use hf_hub::{Cache, Repo, RepoType};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, HeaderName, RANGE};

use super::folder::{self, Folder};
use super::{Store, locate};
use crate::error::{Error, Result, ensure, error};
use crate::model::header::Header;
use crate::progress::Reporter;
use crate::table::Plane;

/// How long the Hub may send nothing before a request is given up.
const PATIENCE: Duration = Duration::from_secs(120);
/// The first request for a header. Each further one asks for four times as much.
const HEADER_GUESS: u64 = 64 << 10;

/// `[owner/]name[@revision][/file]`, where a file needs an owner.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Id {
    repository: String,
    revision: String,
    pub file: Option<String>,
}

impl Id {
    /// `None` for what can only be meant as a local path.
    pub fn parse(text: &str) -> Option<Id> {
        let allowed = |character: char| character.is_ascii_alphanumeric() || "-_./@+".contains(character);
        if !text.chars().all(allowed) || text.starts_with(['.', '-']) || !locate::stays_inside(text) {
            return None;
        }
        let (repository, file) = match text.match_indices('/').nth(1) {
            Some((at, _)) => (&text[..at], Some(&text[at + 1..])),
            None => (text, None),
        };
        let is_file = |name: &str| {
            [".safetensors", ".gguf", ".json", ".bin", ".npy"].iter().any(|end| name.to_lowercase().ends_with(end))
        };
        let (repository, revision) = repository.split_once('@').unwrap_or((repository, "main"));
        (!is_file(repository) && file.is_none_or(is_file) && locate::stays_inside(revision)).then(|| Id {
            repository: repository.into(),
            revision: revision.into(),
            file: file.map(Into::into),
        })
    }
}

pub(super) struct Hub {
    repo: Repo,
    cache: Cache,
    token: Option<String>,
    reporter: Reporter,
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

impl Hub {
    /// Reads the environment as the Python client does.
    pub fn new(id: &Id, reporter: Reporter) -> Result<Self> {
        let caches = || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
        let home = variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches()?.join("huggingface")));
        let cache = variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home.as_ref()?.join("hub")));
        let cache =
            cache.ok_or_else(|| error!(Io, "there is no home folder for the Hugging Face cache; set HF_HOME"))?;
        let stored = || fs::read_to_string(home?.join("token")).ok();
        Ok(Hub {
            repo: Repo::with_revision(id.repository.clone(), RepoType::Model, id.revision.clone()),
            cache: Cache::new(cache),
            token: variable("HF_TOKEN")
                .or_else(stored)
                .map(|token| token.trim().into())
                .filter(|token: &String| !token.is_empty()),
            reporter,
        })
    }

    /// The cached commit's folder of `kind`: `snapshots`, or `.no_exist`, which marks files that the Hub lacks.
    fn folder(&self, kind: &str) -> PathBuf {
        let (root, revision) = (self.cache.path().join(self.repo.folder_name()), self.repo.revision());
        // The Python client keeps no ref for a revision that is a commit.
        let commit = fs::read_to_string(root.join("refs").join(revision)).unwrap_or_else(|_| revision.into());
        root.join(kind).join(commit.trim())
    }

    fn cached(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder("snapshots").join(name)).filter(|path| path.exists())
    }

    /// Makes a request. `None` means that the Hub has no such thing. The request adds to its counter as bytes come.
    fn ask<T: Send>(
        &self,
        request: impl AsyncFnOnce(Api, Arc<AtomicU64>) -> Result<T, ApiError> + Send,
    ) -> Result<Option<T>> {
        let offline = variable("HF_HUB_OFFLINE")
            .is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()));
        ensure!(
            !offline,
            Io,
            "no such local file or folder, it is not in the Hugging Face cache, and HF_HUB_OFFLINE is set"
        );
        let run = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let mut builder =
                ApiBuilder::from_cache(self.cache.clone()).with_progress(false).with_token(self.token.clone());
            if let Some(endpoint) = variable("HF_ENDPOINT") {
                builder = builder.with_endpoint(endpoint.trim_end_matches('/').into());
            }
            let received = Arc::new(AtomicU64::new(0));
            runtime.block_on(async {
                let mut request = std::pin::pin!(request(builder.build()?, received.clone()));
                loop {
                    let before = received.load(Ordering::Relaxed);
                    match tokio::time::timeout(PATIENCE, &mut request).await {
                        Ok(outcome) => return outcome,
                        Err(_) if received.load(Ordering::Relaxed) > before => {}
                        Err(_) => return Err(io::Error::from(io::ErrorKind::TimedOut).into()),
                    }
                }
            })
        };
        // On a thread of its own, as the caller may be inside a runtime already.
        let outcome = std::thread::scope(|scope| scope.spawn(run).join());
        match outcome.map_err(|_| error!(Io, "the Hugging Face client failed"))? {
            Ok(value) => Ok(Some(value)),
            Err(cause) if status(&cause) == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(cause) => Err(explain(&cause).with_source(cause)),
        }
    }

    /// hf-hub reads a file's commit from a ranged GET, but mirrors made for the Python client give it only on HEAD.
    /// The file goes straight into the snapshot, as in a cache without links.
    async fn download_from_mirror(&self, api: &Api, name: &str, mut meter: Meter) -> Result<PathBuf, ApiError> {
        const COMMIT: HeaderName = HeaderName::from_static("x-repo-commit");
        let url = api.repo(self.repo.clone()).url(name);
        let head = api.client().head(&url).send().await?.error_for_status()?;
        let header = |name: HeaderName| {
            head.headers().get(&name).and_then(|value| value.to_str().ok()).ok_or(ApiError::MissingHeader(name))
        };
        let (commit, size) = (header(COMMIT)?, header(CONTENT_LENGTH)?.parse()?);
        if commit.is_empty() || !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(ApiError::InvalidHeader(COMMIT));
        }
        let cache = self.cache.repo(self.repo.clone());
        let path = cache.pointer_path(commit).join(name);
        let folder = path.parent().unwrap_or(&path);
        fs::create_dir_all(folder)?;
        let mut partial = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        let mut response = api.client().get(&url).send().await?.error_for_status()?;
        meter.init(size, name).await;
        while let Some(chunk) = response.chunk().await? {
            partial.write_all(&chunk)?;
            meter.update(chunk.len()).await;
        }
        let received = partial.as_file().metadata()?.len();
        if received != size as u64 {
            return Err(io::Error::other(format!("{received} bytes came, of {size}")).into());
        }
        partial.persist(&path).map_err(|failure| failure.error)?;
        cache.create_ref(commit)?;
        meter.finish().await;
        Ok(path)
    }

    /// Up to `len` bytes from the start of a file, and the file's length.
    fn start(&self, name: &str, len: u64) -> Result<Option<(Vec<u8>, u64)>> {
        self.ask(async |api, received| {
            let request =
                api.client().get(api.repo(self.repo.clone()).url(name)).header(RANGE, format!("bytes=0-{}", len - 1));
            let mut response = request.send().await?.error_for_status()?;
            let total = response
                .headers()
                .get(CONTENT_RANGE)
                .and_then(|range| range.to_str().ok()?.rsplit('/').next()?.parse().ok());
            let total = total.or(response.content_length()).ok_or(ApiError::MissingHeader(CONTENT_RANGE))?;
            let mut bytes = Vec::new();
            while (bytes.len() as u64) < len
                && let Some(chunk) = response.chunk().await?
            {
                received.fetch_add(chunk.len() as u64, Ordering::Relaxed);
                bytes.extend(chunk);
            }
            Ok((bytes, total))
        })
    }
}

fn status(cause: &ApiError) -> Option<StatusCode> {
    match cause {
        ApiError::RequestError(cause) => cause.status(),
        ApiError::TooManyRetries(cause) => status(cause),
        _ => None,
    }
}

fn explain(cause: &ApiError) -> Error {
    if let Some(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)) = status(cause) {
        return error!(
            Io,
            "no such local file or folder, and the Hugging Face Hub answered {status}: check the id, and set HF_TOKEN for a private or gated model"
        );
    }
    let root = std::iter::successors(Some(cause as &dyn std::error::Error), |cause| cause.source()).last();
    error!(
        Io,
        "no such local file or folder, and fetching it from the Hugging Face Hub failed: {}",
        root.unwrap_or(cause)
    )
}

impl Store for Hub {
    fn list(&self) -> Result<Vec<String>> {
        let info = self.ask(async |api, _| {
            Ok(api.repo(self.repo.clone()).info_request().send().await?.error_for_status()?.json().await?)
        })?;
        let info: hf_hub::api::RepoInfo =
            info.ok_or_else(|| error!(Io, "no such local file or folder, and no such model on the Hugging Face Hub"))?;
        let mut names: Vec<_> =
            info.siblings.into_iter().map(|file| file.rfilename).filter(|name| locate::stays_inside(name)).collect();
        names.sort();
        Ok(names)
    }

    fn is_local(&self, name: &str) -> bool {
        self.cached(name).is_some()
    }

    fn open(&self, name: &str) -> Result<Option<Plane>> {
        let download = || {
            self.ask(async |api, done| {
                let task = format!("downloading {name}").into();
                let meter = Meter { reporter: self.reporter.clone(), task, done, total: Arc::default() };
                match api.repo(self.repo.clone()).download_with_progress(name, meter.clone()).await {
                    Err(ApiError::MissingHeader(_)) => self.download_from_mirror(&api, name, meter).await,
                    outcome => outcome,
                }
            })
        };
        let absent = self.folder(".no_exist").join(name);
        let path = match self.cached(name) {
            None if !absent.exists() => download()?,
            cached => cached,
        };
        if path.is_none() && self.folder("snapshots").exists() {
            // Without the mark, the next call just asks again.
            _ = absent.parent().map(|folder| fs::create_dir_all(folder).and_then(|()| fs::write(&absent, "")));
        }
        path.as_deref().map(folder::map).transpose()
    }

    fn list_local(&self) -> Vec<String> {
        Folder::around(&self.folder("snapshots"), true).and_then(|(folder, _)| folder.list()).unwrap_or_default()
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(self.start(name, 1)?.is_some())
    }

    fn remote_header(&self, name: &str) -> Result<Option<Header>> {
        let mut len = HEADER_GUESS;
        while let Some((start, file_len)) = self.start(name, len)? {
            if let Some(header) = Header::parse(&start, file_len)? {
                return Ok(Some(header));
            }
            ensure!(start.len() as u64 >= len, Io, "the Hub sent {} bytes where {len} were asked for", start.len());
            len *= 4;
        }
        Ok(None)
    }
}

/// Passes hf-hub's progress on. It is cloned for each chunk of a download.
#[derive(Clone)]
struct Meter {
    reporter: Reporter,
    task: Arc<str>,
    done: Arc<AtomicU64>,
    total: Arc<OnceLock<u64>>,
}

impl Meter {
    fn total(&self) -> u64 {
        self.total.get().copied().unwrap_or(0)
    }
}

impl Progress for Meter {
    async fn init(&mut self, size: usize, _: &str) {
        self.reporter.report(&self.task, 0, *self.total.get_or_init(|| size as u64));
    }

    async fn update(&mut self, size: usize) {
        let done = self.done.fetch_add(size as u64, Ordering::Relaxed) + size as u64;
        if done < self.total() {
            self.reporter.report(&self.task, done, self.total());
        }
    }

    async fn finish(&mut self) {
        self.reporter.report(&self.task, self.total(), self.total());
    }
}

#[cfg(test)]
mod tests {
    use super::Id;

    #[test]
    fn ids_are_told_from_missing_paths() {
        let id = Id { repository: "a/b-1.5".into(), revision: "v2".into(), file: Some("q/m.gguf".into()) };
        assert_eq!(Id::parse("a/b-1.5@v2/q/m.gguf"), Some(id));
        assert!(Id::parse("gpt2").is_some());
        for path in [
            "",
            "./a",
            "../a",
            "/a/b",
            "a/",
            "m.gguf",
            "a/m.safetensors",
            "a/b/c",
            "a b",
            "C:\\m",
            "a/b/../m.gguf",
            "a/b@..",
        ] {
            assert_eq!(Id::parse(path), None, "{path}");
        }
    }
}
