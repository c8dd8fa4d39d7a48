//! Fetching one version of one file, from wherever an earlier try stopped.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::Duration;

use super::cache::Source;
use super::client::{self, Client, Version};
use super::failure::Failure;
use super::verify;
use crate::progress::Reporter;

/// Between two looks at whether another process has fetched the file.
const LOCK_WAIT: Duration = Duration::from_millis(100);

pub struct Download<'a> {
    pub client: &'a Client,
    pub reporter: &'a Reporter,
    pub name: &'a str,
    pub url: &'a str,
    pub version: &'a Version,
}

impl Source for Download<'_> {
    fn fill(&self, file: &mut File) -> Result<(), Failure> {
        // What an earlier run left is only resumed if a hash can show that it was right.
        if file.metadata()?.len() > 0 && verify::is_hash(&self.version.tag) {
            match self.complete(file) {
                Err(Failure::WrongBytes(fault)) => log::warn!("{} is fetched again from its start: {fault}", self.name),
                outcome => return outcome,
            }
        }
        file.set_len(0)?;
        self.complete(file)
    }

    fn check(&self, file: &mut File) -> Result<(), Failure> {
        let task = format!("checking {}", self.name);
        verify::check(self.name, self.version, file, &|done, total| self.report(&task, done, total))
    }

    fn wait(&self) -> Result<(), Failure> {
        self.client.wait(LOCK_WAIT)
    }
}

impl Download<'_> {
    fn report(&self, task: &str, done: u64, total: u64) -> Result<(), Failure> {
        self.reporter.report(task, done, total).map_err(Failure::Cancelled)
    }

    /// Appends what `file` lacks, and checks the whole.
    fn complete(&self, file: &mut File) -> Result<(), Failure> {
        self.client.with_retries(|done| self.append(file, done))?;
        self.check(file)
    }

    /// Makes one request for what `file` lacks. `done` follows the file's length.
    fn append(&self, file: &mut File, done: &mut u64) -> Result<(), Failure> {
        let version = self.version;
        let held = file.metadata()?.len();
        if version.size == Some(held) {
            return Ok(());
        }
        let resumes = held > 0 && version.size.is_some_and(|size| held < size);
        let (mut response, served) = self.client.get(self.url, resumes.then(|| format!("bytes={held}-")))?;
        let (first, served_size) = client::extent(&response);
        let is_other = served.is_some_and(|served| served.commit != version.commit && served.tag != version.tag);
        if is_other || first > held {
            return Err(Failure::Other("the file changed while it was fetched; try again".into()));
        }
        // A server that ignores the range starts from the first byte.
        file.set_len(first)?;
        *done = file.seek(SeekFrom::End(0))?;

        // A body that is whole by its own length was not cut. If the file has another length, the check refuses it.
        let size = served_size.or(version.size);
        let task = format!("downloading {}", self.name);
        let mut buffer = vec![0; 1 << 18];
        loop {
            self.report(&task, *done, size.unwrap_or(0))?;
            let count = response.read(&mut buffer).map_err(Failure::Cut)?;
            if count == 0 {
                break;
            }
            if *done == 0 && verify::is_web_page(self.name, &buffer[..count]) {
                return Err(Failure::WrongBytes(verify::WEB_PAGE.into()));
            }
            file.write_all(&buffer[..count])?;
            *done += count as u64;
        }
        match size {
            Some(size) if *done < size => Err(Failure::Cut(io::Error::other(format!("{done} bytes came, of {size}")))),
            _ => Ok(()),
        }
    }
}
