//! When a file counts as absent.
//!
//! A model opens without its adapter or its tokenizer, but with other logits or other draws. So a 404 alone, which
//! any proxy can send, is not believed: it takes the Hub's error code, or its list of the commit's files.

use std::rc::Rc;

use super::Hub;
use super::cache::Absence;
use super::failure::NotFound;
use super::listing::Listing;
use crate::error::{Error, Result, ensure, error};

impl Hub {
    /// Succeeds if a 404 for a file means that the model has no such file, and records that in the cache.
    pub(super) fn confirm_absence(&self, name: &str, answer: NotFound) -> Result<()> {
        let commit = match answer {
            NotFound::Model => return Err(self.no_such_model()),
            NotFound::File { commit } => commit.inspect(|commit| self.cache.mark_absent(commit, name)),
            // This writes no marker: a mirror may list only the files that it holds, and a marker outlasts the mirror.
            NotFound::Unexplained => self.listing_without(name)?.commit.clone(),
        };
        if let Some(commit) = commit {
            self.cache.note_absent(&commit, name, &self.endpoint);
            self.move_to(&commit);
        }
        Ok(())
    }

    /// The list of files, if it bears out a 404 that gave no reason.
    fn listing_without(&self, name: &str) -> Result<Rc<Listing>> {
        let listing = self.current_listing().and_then(|answer| answer.map_err(|_| self.no_such_model()));
        let listing = listing
            .map_err(|error| error.within("it answered 404, and no list of files could confirm that it is absent"))?;
        ensure!(
            !listing.has(name),
            Io,
            "the Hugging Face Hub lists it, but a request for it answered 404 without the Hub's X-Error-Code header; \
             check the proxy and HF_ENDPOINT"
        );
        Ok(listing)
    }

    /// Whether the cache says that a file is absent. What bookend has not confirmed itself is checked once against the
    /// list of files, as some clients write a marker after any 404.
    pub(super) fn is_known_absent(&self, name: &str) -> bool {
        let Some(commit) = self.commit() else { return false };
        match self.cache.absence(&commit, name, &self.endpoint) {
            Absence::Confirmed => return true,
            Absence::Unknown => return false,
            Absence::Claimed => {}
        }
        // With no list the marker stands, as it does for `huggingface_hub`.
        let Some(listing) = self.listing_if_quick(&commit, name) else { return true };
        // Wrong markers for files that this load does not read would still mislead other clients.
        for listed in &listing.names {
            self.cache.forget_absence(&commit, listed);
        }
        let is_absent = !listing.has(name);
        if is_absent {
            self.cache.note_absent(&commit, name, &self.endpoint);
        }
        is_absent
    }

    /// Whether an optional file that is not in the cache need not be asked for. A model that another client or an earlier
    /// release has cached must open with no network, so that takes only one quick look at the list of files.
    pub(super) fn does_without(&self, name: &str) -> bool {
        let Some(commit) = self.commit().filter(|_| !self.has_answered.get()) else { return false };
        if !matches!(self.cache.absence(&commit, name, &self.endpoint), Absence::Unknown) {
            return false;
        }
        let Some(listing) = self.listing_if_quick(&commit, name) else { return true };
        if !listing.has(name) {
            self.cache.note_absent(&commit, name, &self.endpoint);
        }
        !listing.has(name)
    }

    /// The list of a cached commit's files. Failing to get it is no error: the model may need no network.
    fn listing_if_quick(&self, commit: &str, name: &str) -> Option<Rc<Listing>> {
        let held = self.held_listing();
        if held.is_some() || self.is_offline.get() || self.cannot_check_markers.get() {
            return held;
        }
        let url = self.listing_url(commit);
        let listing = self.with_client(|client| Listing::parse(&client.body_if_quick(&url)?)).ok();
        // A mirror may answer for its newest commit, whichever is asked for.
        if let Some(listing) = listing.filter(|listing| listing.commit.as_deref().is_none_or(|listed| listed == commit))
        {
            return Some(self.hold_listing(listing));
        }
        self.cannot_check_markers.set(true);
        let folder = self.cache.folder().display();
        log::warn!(
            "{name} is taken as absent, as the cache at {folder} lacks it; the Hub could not be asked to confirm it"
        );
        None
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
