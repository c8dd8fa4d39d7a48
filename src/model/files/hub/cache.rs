//! One model's folder in the cache that `huggingface_hub` keeps. A file's bytes are in `blobs/` under its tag, each
//! commit in `snapshots/` has links to its files, and `refs/` has each branch's commit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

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

    fn mark(&self, commit: &str, name: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(name)
    }

    pub fn is_marked_absent(&self, commit: &str, name: &str) -> bool {
        self.mark(commit, name).exists()
    }

    pub fn mark_absent(&self, commit: &str, name: &str) -> io::Result<()> {
        let mark = self.mark(commit, name);
        make_parent(&mark).and_then(|_| fs::write(&mark, ""))
    }

    /// Puts the blob `tag` in a commit's snapshot. If it is not there yet, `finish` appends what a file still lacks.
    /// It calls `wait` for as long as another process is fetching the same blob.
    pub fn add<E: From<io::Error>>(
        &self,
        [commit, name, tag]: [&str; 3],
        wait: impl Fn() -> Result<(), E>,
        finish: impl FnOnce(&mut File) -> Result<(), E>,
    ) -> Result<PathBuf, E> {
        let (blob, link) = (self.folder.join("blobs").join(tag), self.snapshot(commit).join(name));
        fs::create_dir_all(&self.locks)?;
        let lock = File::create(self.locks.join(format!("{tag}.lock")))?;
        // A file system with no locks gives another error, and is no reason to fail.
        while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
            wait()?;
        }
        if !blob.exists() {
            let partial = make_parent(&blob)?.join(format!("{tag}.incomplete"));
            finish(&mut File::options().write(true).create(true).truncate(false).open(&partial)?)?;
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
        Ok(link)
    }
}

#[cfg(unix)]
use std::os::unix::fs::symlink;

#[cfg(not(unix))]
fn symlink(_: &Path, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
