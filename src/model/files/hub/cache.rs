//! One model's folder in the cache that `huggingface_hub` keeps. A file's bytes are in `blobs/` under its tag, each
//! commit in `snapshots/` has links to its files, and `refs/` has each branch's commit. An empty file in `.no_exist/`,
//! a marker, tells every client that a commit lacks that file. `.bookend/` is ours alone: other clients do not read it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::failure::Failure;
use super::verify;

/// What the cache knows of a file that a commit's snapshot lacks.
pub enum Absence {
    /// This endpoint has told bookend that the commit has no such file.
    Confirmed,
    /// Another client or another endpoint has said so, and may have been wrong.
    Claimed,
    Unknown,
}

/// Where a blob's bytes come from.
pub trait Source {
    /// Makes `file` whole and right, from whatever it holds.
    fn fill(&self, file: &mut File) -> Result<(), Failure>;
    /// Fails with [`Failure::WrongBytes`] unless `file` is whole and right.
    fn check(&self, file: &mut File) -> Result<(), Failure>;
    /// Lets some time pass, while another process fetches the same blob.
    fn wait(&self) -> Result<(), Failure>;
}

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

fn make_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent).map(|()| parent)
}

fn entries(folder: PathBuf) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Those of the refs in a folder. A pull request's lies in folders within it.
fn commits_under(folder: PathBuf) -> Vec<String> {
    let of =
        |path: PathBuf| fs::read_to_string(&path).map_or_else(|_| commits_under(path), |text| vec![text.trim().into()]);
    entries(folder).flat_map(|entry| of(entry.path())).collect()
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Cache { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    /// The commit that a branch or a tag was last seen at.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.join("refs").join(revision)).ok()?.trim().into())
    }

    pub fn set_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        let path = self.folder.join("refs").join(revision);
        // Not a private file, which is `tempfile`'s default: a cache may be shared.
        let mut file = tempfile::Builder::new().make_in(make_parent(&path)?, |path| File::create_new(path))?;
        file.write_all(commit.as_bytes())?;
        file.persist(path).map(drop).map_err(|failure| failure.error)
    }

    /// The commits that no branch or tag is at any more, the newest first.
    pub fn past_commits(&self) -> Vec<String> {
        let current = commits_under(self.folder.join("refs"));
        let all = entries(self.folder.join("snapshots")).filter_map(|entry| entry.file_name().into_string().ok());
        let mut past: Vec<_> = all.filter(|commit| !current.contains(commit)).collect();
        past.sort_by_cached_key(|commit| {
            std::cmp::Reverse(fs::metadata(self.snapshot(commit)).and_then(|found| found.modified()).ok())
        });
        past
    }

    fn marker(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    /// Our own record that a file is absent. It holds a digest of the endpoint that said so.
    fn note(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".bookend").join("absent").join(commit).join(name)
    }

    pub fn absence(&self, commit: &str, name: &str, endpoint: &str) -> Absence {
        match fs::read_to_string(self.note(commit, name)) {
            Ok(noted) if noted == digest_of(endpoint) => Absence::Confirmed,
            Ok(_) => Absence::Claimed,
            Err(_) if self.marker(commit, name).is_file() => Absence::Claimed,
            Err(_) => Absence::Unknown,
        }
    }

    /// Tells every client that a file is absent. They never ask again, so only the Hub's `EntryNotFound` may lead here.
    pub fn mark_absent(&self, commit: &str, name: &str) {
        write_if_possible(&self.marker(commit, name), "");
    }

    /// Tells later runs of bookend, and no other client, that a file is absent.
    pub fn note_absent(&self, commit: &str, name: &str, endpoint: &str) {
        write_if_possible(&self.note(commit, name), &digest_of(endpoint));
    }

    /// Removes what says that a file is absent. `huggingface_hub` believes a marker even where the file is cached.
    pub fn forget_absence(&self, commit: &str, name: &str) {
        _ = fs::remove_file(self.marker(commit, name));
        _ = fs::remove_file(self.note(commit, name));
    }

    /// Puts the blob `tag` in a commit's snapshot, and returns its path there. Only checked bytes get that far.
    pub fn add(&self, commit: &str, name: &str, tag: &str, source: &impl Source) -> Result<PathBuf, Failure> {
        let blob = self.folder.join("blobs").join(tag);
        let link = self.snapshot(commit).join(name);
        fs::create_dir_all(&self.locks)?;
        let lock = File::create(self.locks.join(format!("{tag}.lock")))?;
        // A file system with no locks gives another error, and is no reason to fail.
        while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            source.wait()?;
        }
        if !holds_right_bytes(&blob, source)? {
            let partial = make_parent(&blob)?.join(format!("{tag}.incomplete"));
            fill(&partial, source)?;
            fs::rename(partial, &blob)?;
        }
        if !link.exists() {
            make_parent(&link)?;
            // A link whose blob was deleted may be in the way.
            _ = fs::remove_file(&link);
            let target = Path::new(&"../".repeat(2 + name.matches('/').count())).join("blobs").join(tag);
            // Windows lets few users make symbolic links, and some disks have no links of either kind.
            symlink(&target, &link).or_else(|_| fs::hard_link(&blob, &link)).or_else(|_| fs::rename(&blob, &link))?;
        }
        self.forget_absence(commit, name);
        Ok(link)
    }
}

/// An endpoint's address may hold a password, and a cache may be shared.
fn digest_of(endpoint: &str) -> String {
    verify::hex(&Sha256::digest(endpoint))
}

/// A cache may be read-only. The next load then asks the Hub again.
fn write_if_possible(path: &Path, text: &str) {
    _ = make_parent(path).and_then(|_| fs::write(path, text));
}

/// A blob that is already there may have been written by a client that checks nothing.
fn holds_right_bytes(blob: &Path, source: &impl Source) -> Result<bool, Failure> {
    if !blob.exists() {
        return Ok(false);
    }
    match source.check(&mut File::open(blob)?) {
        Err(Failure::WrongBytes(fault)) => {
            log::warn!("{} is fetched again: {fault}", blob.display());
            Ok(false)
        }
        outcome => outcome.map(|()| true),
    }
}

/// Completes a partial file. After a failure it stays for the next run to resume, unless its bytes are wrong.
fn fill(partial: &Path, source: &impl Source) -> Result<(), Failure> {
    let outcome = source.fill(&mut File::options().read(true).write(true).create(true).truncate(false).open(partial)?);
    if let Err(Failure::WrongBytes(_)) = outcome {
        _ = fs::remove_file(partial);
    }
    outcome
}

#[cfg(unix)]
use std::os::unix::fs::symlink;

#[cfg(not(unix))]
fn symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    /// Another process, which holds a blob's lock, and finishes the blob while we wait.
    struct OtherProcess {
        lock: RefCell<Option<File>>,
        blob: PathBuf,
    }

    impl Source for OtherProcess {
        fn fill(&self, _: &mut File) -> Result<(), Failure> {
            panic!("the blob is fetched a second time")
        }

        fn check(&self, _: &mut File) -> Result<(), Failure> {
            Ok(())
        }

        fn wait(&self) -> Result<(), Failure> {
            write_if_possible(&self.blob, "theirs");
            self.lock.take();
            Ok(())
        }
    }

    #[test]
    fn a_second_process_waits_for_the_first_and_takes_its_blob() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path(), "a/b");
        fs::create_dir_all(&cache.locks).unwrap();
        let lock = File::create(cache.locks.join("tag.lock")).unwrap();
        lock.lock().unwrap();
        let other = OtherProcess { lock: RefCell::new(Some(lock)), blob: cache.folder.join("blobs/tag") };
        let path = cache.add("c0ffee", "m.gguf", "tag", &other).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "theirs");
    }
}
