//! The Hub's list of a commit's files.

use std::rc::Rc;

use serde::Deserialize;

use super::failure::{Failure, NotFound};
use super::{Hub, client};
use crate::error::{Error, Result, error};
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

impl Hub {
    pub(super) fn listing_url(&self, revision: &str) -> String {
        format!("{}/api/models/{}/revision/{revision}", self.endpoint, self.id.repository)
    }

    /// The list that this load has already fetched, unless it is of another commit than the one being read.
    pub(super) fn held_listing(&self) -> Option<Rc<Listing>> {
        let commit = self.commit();
        self.listing.borrow().clone().filter(|listing| commit.is_none() || listing.commit == commit)
    }

    pub(super) fn hold_listing(&self, listing: Listing) -> Rc<Listing> {
        self.listing.borrow_mut().insert(Rc::new(listing)).clone()
    }

    /// The list that is held, or else that of the commit which the revision is at now.
    pub(super) fn current_listing(&self) -> Result<Result<Rc<Listing>, NotFound>> {
        if let Some(listing) = self.held_listing() {
            return Ok(Ok(listing));
        }
        let url = self.listing_url(&self.id.revision);
        let answer = self.ask(|client| Listing::parse(&client.body(&url)?))?;
        Ok(answer.map(|listing| self.hold_listing(listing)))
    }

    pub(super) fn no_such_model(&self) -> Error {
        let revision = &self.id.revision;
        error!(Io, "no such local file or folder, and no such model on the Hugging Face Hub at revision {revision}")
    }
}
