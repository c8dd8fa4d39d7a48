//! Files on the Hugging Face Hub, through its standard cache.
//!
//! The `hf-hub` crate is not used: it sends the token along redirects, moves a branch's ref before the commit's files
//! are there, and gives up on another process's lock.

mod cache;
mod client;
mod environment;
mod id;

use std::cell::{Cell, OnceCell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use reqwest::StatusCode;

use self::cache::Cache;
use self::client::{Client, Failure};
pub(super) use self::id::Id;
use super::folder::{self, Folder};
use super::{Store, locate};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::model::header::Header;
use crate::progress::Reporter;
use crate::table::Plane;

/// The first request for a header. Each further one asks for four times as much.
const HEADER_GUESS: u64 = 64 << 10;
/// How often a model is read again because its branch has moved meanwhile.
const MOST_READS: usize = 3;
/// Between two looks at whether another process has fetched a file.
const LOCK_WAIT: Duration = Duration::from_millis(100);

struct Hub {
    id: Id,
    cache: Cache,
    reporter: Reporter,
    client: OnceCell<Client>,
    /// The commit whose files are being read, once one is known.
    commit: RefCell<Option<String>>,
    /// Whether the Hub is not to be asked, as it is switched off or has just failed.
    is_offline: Cell<bool>,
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
        commit: RefCell::new(cached.clone().or(pinned)),
        cache,
        reporter: reporter.clone(),
        client: OnceCell::new(),
        is_offline: Cell::new(environment::is_offline()),
        outage: RefCell::default(),
    });
    let read = || read(Box::new(hub.clone()), id.file.clone());
    let unmixed = (0..MOST_READS).find_map(|_| {
        let (before, outcome) = (hub.commit(), read());
        (before.is_none() || before == hub.commit()).then_some(outcome)
    });
    let outcome =
        unmixed.unwrap_or_else(|| Err(error!(Io, "its branch on the Hub keeps moving; name a commit after an @")));
    match (outcome, hub.commit()) {
        (Ok(value), Some(commit)) if cached.as_ref() != Some(&commit) && commit != id.revision => {
            hub.cache.set_commit(&id.revision, &commit).map_err(|cause| Error::from_cause(ErrorKind::Io, cause))?;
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

    fn cached(&self, name: &str) -> Option<PathBuf> {
        Some(self.cache.snapshot(&self.commit()?).join(name)).filter(|path| path.exists())
    }

    fn url(&self, name: &str) -> String {
        let name = name.replace('%', "%25").replace('#', "%23").replace('?', "%3F");
        format!("{}/{}/resolve/{}/{name}", environment::endpoint(), self.id.repository, self.id.revision)
    }

    /// Makes a request. `None` means that the Hub has no such thing.
    fn ask<T: Send>(&self, request: impl FnOnce(&Client) -> Result<T, Failure> + Send) -> Result<Option<T>> {
        if self.is_offline.get() {
            let switched_off = "it is not in the Hugging Face cache, and HF_HUB_OFFLINE is set";
            return Err(self
                .outage
                .borrow()
                .clone()
                .unwrap_or(error!(Io, "no such local file or folder, {switched_off}")));
        }
        let reporter = self.reporter.clone();
        let client = self
            .client
            .get()
            .map_or_else(|| apart(|| Client::new(reporter)).map(|new| self.client.get_or_init(|| new)), Ok);
        match client.and_then(|client| apart(|| request(client))) {
            Ok(value) => Ok(Some(value)),
            Err(Failure::Status(StatusCode::NOT_FOUND, _)) => Ok(None),
            Err(failure) => {
                self.is_offline.set(failure.is_of_the_network());
                Err(self.outage.borrow_mut().insert(failure.explained()).clone())
            }
        }
    }

    fn download(&self, name: &str) -> Result<Option<PathBuf>> {
        let (url, cache, reporter) = (self.url(name), &self.cache, &self.reporter);
        let Some(version) = self.ask(|client| client.version(&url))? else { return Ok(None) };
        self.commit.replace(Some(version.commit.clone()));
        let task = format!("downloading {name}");
        let report = |done, total| reporter.report(&task, done, total).map_err(Failure::Cancelled);
        let path = self.ask(|client| {
            let finish = |file: &mut _| client.finish(&url, &version, file, report);
            cache.add([&version.commit, name, &version.tag], || client.wait(LOCK_WAIT), finish)
        })?;
        // It must not be marked as absent.
        path.ok_or_else(|| error!(Io, "the Hugging Face Hub lists it, but its download answered 404")).map(Some)
    }
}

/// Runs a task on a thread of its own, as reqwest cannot wait inside a caller's async runtime.
fn apart<T: Send>(task: impl FnOnce() -> Result<T, Failure> + Send) -> Result<T, Failure> {
    std::thread::scope(|scope| {
        let outcome = std::thread::Builder::new().spawn_scoped(scope, task)?.join();
        outcome.map_err(|_| std::io::Error::other("the client failed"))?
    })
}

impl Store for Rc<Hub> {
    fn list(&self) -> Result<Vec<String>> {
        #[derive(serde::Deserialize)]
        struct Listing {
            siblings: Vec<Listed>,
        }
        #[derive(serde::Deserialize)]
        struct Listed {
            rfilename: String,
        }
        let url =
            format!("{}/api/models/{}/revision/{}", environment::endpoint(), self.id.repository, self.id.revision);
        let listing = self.ask(|client| client.json::<Listing>(&url))?;
        let listing = listing
            .ok_or_else(|| error!(Io, "no such local file or folder, and no such model on the Hugging Face Hub"))?;
        let mut names: Vec<_> =
            listing.siblings.into_iter().map(|file| file.rfilename).filter(|name| locate::stays_inside(name)).collect();
        names.sort();
        Ok(names)
    }

    fn is_local(&self, name: &str) -> bool {
        self.cached(name).is_some()
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        self.cached(name)
    }

    fn open(&self, name: &str) -> Result<Option<Plane>> {
        let is_absent = self.commit().is_some_and(|commit| self.cache.is_marked_absent(&commit, name));
        let path = match self.cached(name) {
            None if !is_absent => self.download(name)?,
            cached => cached,
        };
        if let (None, Some(commit)) = (&path, self.commit()) {
            // Without the mark, the next call just asks again.
            _ = self.cache.mark_absent(&commit, name);
        }
        path.as_deref().map(folder::map).transpose()
    }

    fn list_local(&self) -> Vec<String> {
        let list = |commit: String| Folder::around(&self.cache.snapshot(&commit), true).ok()?.0.list().ok();
        self.commit().and_then(list).unwrap_or_default()
    }

    fn has(&self, name: &str) -> Result<bool> {
        let url = self.url(name);
        Ok(self.ask(|client| client.start(&url, 1))?.is_some())
    }

    fn remote_header(&self, name: &str) -> Result<Option<Header>> {
        let (url, mut len) = (self.url(name), HEADER_GUESS);
        while let Some((start, file_len)) = self.ask(|client| client.start(&url, len))? {
            if let Some(header) = Header::parse(&start, file_len)? {
                return Ok(Some(header));
            }
            ensure!(start.len() as u64 >= len, Io, "the Hub sent {} bytes where {len} were asked for", start.len());
            len *= 4;
        }
        Ok(None)
    }
}
