//! Files on the Hugging Face Hub, through its standard cache.
//!
//! The `hf-hub` crate (1.0) is not used: it resumes no download, checks no hash, and takes any 404 that names a commit
//! for a missing file. It also brings in the Xet client and its dependencies.

mod absence;
mod cache;
mod client;
mod download;
mod environment;
mod failure;
mod id;
mod listing;
mod retry;
mod verify;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;

use self::cache::Cache;
use self::client::Client;
use self::download::Download;
use self::failure::{Failure, NotFound};
pub(super) use self::id::Id;
use self::listing::Listing;
use super::Store;
use super::folder::{self, Folder};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::model::header::Header;
use crate::progress::Reporter;
use crate::table::Plane;

/// The first request for a header. Each further one asks for four times as much.
const HEADER_GUESS: u64 = 64 << 10;
/// How often a model is read again because its branch has moved meanwhile.
const MOST_READS: usize = 3;

struct Hub {
    id: Id,
    endpoint: String,
    cache: Cache,
    reporter: Reporter,
    client: OnceCell<Client>,
    /// The commit whose files are being read, once one is known.
    commit: RefCell<Option<String>>,
    /// Whether the Hub has named another commit since this read began.
    has_moved: Cell<bool>,
    /// Whether this read has opened a file in the cache.
    has_opened: Cell<bool>,
    /// The last list of files that the Hub gave.
    listing: RefCell<Option<Rc<Listing>>>,
    /// Whether the list that markers are checked against could not be had. It is asked for only once in a load.
    cannot_check_markers: Cell<bool>,
    /// Whether the Hub is not to be asked, as it is switched off or has just failed.
    is_offline: Cell<bool>,
    /// Whether it has answered a request of this load.
    has_answered: Cell<bool>,
    /// Why it failed.
    outage: RefCell<Option<Error>>,
}

/// Reads a model from the files of one commit: the cached one while that has all that is needed, else the Hub's
/// newest, and with no network the last one that is whole.
pub(super) fn read<T>(
    id: &Id,
    reporter: &Reporter,
    read: impl Fn(Box<dyn Store>, Option<String>) -> Result<T>,
) -> Result<T> {
    let cache = Cache::new(&environment::cache()?, &id.repository);
    let cached = cache.commit_of(&id.revision);
    // A revision that is a commit has no ref.
    let pinned = Some(id.revision.clone()).filter(|revision| cache.snapshot(revision).exists());
    let hub = Rc::new(Hub {
        id: id.clone(),
        endpoint: environment::endpoint(),
        commit: RefCell::new(cached.clone().or(pinned)),
        has_moved: Cell::new(false),
        has_opened: Cell::new(false),
        listing: RefCell::default(),
        cannot_check_markers: Cell::new(false),
        cache,
        reporter: reporter.clone(),
        client: OnceCell::new(),
        is_offline: Cell::new(environment::is_offline()),
        has_answered: Cell::new(false),
        outage: RefCell::default(),
    });
    let read = || {
        hub.has_opened.set(false);
        read(Box::new(hub.clone()), id.file.clone()).map_err(|error| hub.with_place_in_cache(error))
    };
    let unmixed = (0..MOST_READS).find_map(|_| {
        let outcome = read();
        (!hub.has_moved.take()).then_some(outcome)
    });
    let outcome =
        unmixed.unwrap_or_else(|| Err(error!(Io, "its branch on the Hub keeps moving; name a commit after an @")));
    match (outcome, hub.commit()) {
        (Ok(value), Some(commit)) if cached.as_ref() != Some(&commit) && commit != id.revision => {
            hub.cache.set_commit(&id.revision, &commit).map_err(|cause| hub.explain(cause.into()))?;
            Ok(value)
        }
        (Err(error), _) if error.kind() == ErrorKind::Io && hub.is_offline.get() && cached.is_some() => {
            let whole = cached.into_iter().chain(hub.cache.past_commits()).find_map(|commit| {
                hub.commit.replace(Some(commit.clone()));
                read().ok().inspect(|_| log::warn!("the Hub cannot be asked, so the cached commit {commit} is used"))
            });
            whole.ok_or(error)
        }
        (outcome, _) => outcome,
    }
}

impl Hub {
    fn commit(&self) -> Option<String> {
        self.commit.borrow().clone()
    }

    /// Takes the commit that the Hub says the revision is at.
    fn move_to(&self, commit: &str) {
        if self.commit.replace(Some(commit.into())).is_some_and(|before| before != commit) {
            self.has_moved.set(true);
        }
    }

    /// Adds the snapshot's folder to an error about the contents of files, so that the user can look at them.
    fn with_place_in_cache(&self, error: Error) -> Error {
        let is_of_contents = self.has_opened.get() && !matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled);
        match self.commit().filter(|_| is_of_contents) {
            Some(commit) => error.within(format_args!("cached in {}", self.cache.snapshot(&commit).display())),
            None => error,
        }
    }

    fn explain(&self, failure: Failure) -> Error {
        failure.explained(self.cache.folder())
    }

    fn cached(&self, name: &str) -> Option<PathBuf> {
        Some(self.cache.snapshot(&self.commit()?).join(name)).filter(|path| path.exists())
    }

    fn url(&self, name: &str) -> String {
        let name = name.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
        format!("{}/{}/resolve/{}/{name}", self.endpoint, self.id.repository, self.id.revision)
    }

    fn with_client<T: Send>(&self, request: impl FnOnce(&Client) -> Result<T, Failure> + Send) -> Result<T, Failure> {
        let client = match self.client.get() {
            Some(client) => client,
            None => {
                let reporter = self.reporter.clone();
                let new = apart(|| Client::new(environment::token(), reporter))?;
                self.client.get_or_init(|| new)
            }
        };
        apart(|| request(client))
    }

    /// Makes a request. A 404 is left for the caller to judge, as it need not come from the Hub.
    fn ask<T: Send>(&self, request: impl FnOnce(&Client) -> Result<T, Failure> + Send) -> Result<Result<T, NotFound>> {
        if self.is_offline.get() {
            let switched_off = "it is not in the Hugging Face cache, and HF_HUB_OFFLINE is set";
            let outage = self.outage.borrow().clone();
            return Err(outage.unwrap_or_else(|| error!(Io, "no such local file or folder, {switched_off}")));
        }
        let answer = self.with_client(request);
        self.has_answered.set(self.has_answered.get() || matches!(answer, Ok(_) | Err(Failure::NotFound(_))));
        match answer {
            Ok(value) => Ok(Ok(value)),
            Err(Failure::NotFound(answer)) => Ok(Err(answer)),
            Err(failure) => {
                self.is_offline.set(failure.is_of_the_network());
                Err(self.outage.borrow_mut().insert(self.explain(failure)).clone())
            }
        }
    }

    /// Fetches a file into the cache. `None` means that the Hub has no such file.
    fn download(&self, name: &str) -> Result<Option<PathBuf>> {
        let url = self.url(name);
        let version = match self.ask(|client| client.version(&url))? {
            Ok(version) => version,
            Err(answer) => return self.confirm_absence(name, answer).map(|()| None),
        };
        self.move_to(&version.commit);
        let (cache, reporter) = (&self.cache, &self.reporter);
        let path = self.ask(|client| {
            let download = Download { client, reporter, name, url: &url, version: &version };
            cache.add(&version.commit, name, &version.tag, &download)
        })?;
        path.map(Some).map_err(|_| error!(Io, "the Hugging Face Hub lists it, but its download answered 404"))
    }

    fn map(&self, path: PathBuf) -> Result<Plane> {
        self.has_opened.set(true);
        folder::map(&path).map_err(|error| error.within(format_args!("cached as {}", path.display())))
    }

    /// A file from the cache. A web page that a client has kept in its place is unlinked, so that it is fetched again.
    fn open_cached(&self, name: &str) -> Result<Option<Plane>> {
        let Some(path) = self.cached(name) else { return Ok(None) };
        let file = self.map(path.clone())?;
        if !verify::is_web_page(name, file.bytes()) {
            return Ok(Some(file));
        }
        // Windows deletes no mapped file.
        drop(file);
        let is_unlinked = !self.is_offline.get() && std::fs::remove_file(&path).is_ok();
        ensure!(is_unlinked, Io, "{} is a web page, not the model's file; delete it and load online", path.display());
        Ok(None)
    }
}

/// Runs a task on a thread of its own, as reqwest cannot wait inside a caller's async runtime.
fn apart<T: Send>(task: impl FnOnce() -> Result<T, Failure> + Send) -> Result<T, Failure> {
    std::thread::scope(|scope| {
        let spawned = std::thread::Builder::new().spawn_scoped(scope, task);
        let thread = spawned.map_err(|cause| Failure::Other(cause.into()))?;
        thread.join().map_err(|_| Failure::Other("the client failed".into()))?
    })
}

impl Store for Rc<Hub> {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.current_listing()?.map_err(|_| self.no_such_model())?.names.clone())
    }

    fn is_local(&self, name: &str) -> bool {
        self.cached(name).is_some()
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.cached(name)
    }

    fn open(&self, name: &str) -> Result<Option<Plane>> {
        if let Some(file) = self.open_cached(name)? {
            return Ok(Some(file));
        }
        if self.is_known_absent(name) {
            return Ok(None);
        }
        self.download(name)?.map(|path| self.map(path)).transpose()
    }

    fn open_optional(&self, name: &str) -> Result<Option<Plane>> {
        if self.cached(name).is_none() && self.does_without(name) { Ok(None) } else { self.open(name) }
    }

    fn list_local(&self) -> Vec<String> {
        let list = |commit: String| Folder::around(&self.cache.snapshot(&commit), true).ok()?.0.list().ok();
        self.commit().and_then(list).unwrap_or_default()
    }

    fn has(&self, name: &str) -> Result<bool> {
        let url = self.url(name);
        match self.ask(|client| client.start(&url, 1))? {
            Ok(_) => Ok(true),
            // Where there is no list either, the caller finds another main file or fails.
            Err(NotFound::Unexplained) => Ok(self.current_listing()?.is_ok_and(|listing| listing.has(name))),
            Err(NotFound::File { .. } | NotFound::Model) => Ok(false),
        }
    }

    fn remote_header(&self, name: &str) -> Result<Option<Header>> {
        let (url, mut len) = (self.url(name), HEADER_GUESS);
        // After a 404 the caller opens the file, which finds out whether it is absent.
        while let Ok((start, file_len)) = self.ask(|client| client.start(&url, len))? {
            if let Some(header) = Header::parse(&start, file_len)? {
                return Ok(Some(header));
            }
            ensure!(start.len() as u64 >= len, Io, "the Hub sent {} bytes where {len} were asked for", start.len());
            len *= 4;
        }
        Ok(None)
    }
}
