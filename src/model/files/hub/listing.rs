//! The Hub's list of a commit's files.

use serde::Deserialize;

use super::client;
use super::failure::Failure;
use crate::error::Result;
use crate::model::files::locate;

pub struct Listing {
    /// A mirror may name none.
    pub commit: Option<String>,
    /// Sorted.
    pub names: Vec<String>,
}

impl Listing {
    pub fn parse(bytes: &[u8]) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Model {
            sha: Option<String>,
            siblings: Vec<File>,
        }
        #[derive(Deserialize)]
        struct File {
            rfilename: String,
        }
        let model: Model = serde_json::from_slice(bytes)
            .map_err(|cause| Failure::Other(format!("its answer is not a list of files: {cause}").into()))?;
        let mut names: Vec<_> = model.siblings.into_iter().map(|file| file.rfilename).collect();
        names.retain(|name| locate::stays_inside(name));
        names.sort();
        Ok(Listing { commit: model.sha.filter(|sha| client::is_commit(sha)), names })
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.iter().any(|listed| listed == name)
    }
}
