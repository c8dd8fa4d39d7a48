//! Requests to the Hub, and who sees the token.

use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use reqwest::blocking::{self, RequestBuilder, Response};
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, HeaderMap, LOCATION, RANGE};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};

use super::failure::{Failure, NotFound};
use super::retry;
use crate::progress::Reporter;

/// How long a server may send nothing.
const PATIENCE: Duration = Duration::from_secs(30);
/// The same, for a request that the load can do without.
const SHORT_PATIENCE: Duration = Duration::from_secs(5);
/// How often a wait looks whether the app has cancelled.
const CANCEL_INTERVAL: Duration = Duration::from_millis(250);
const MOST_REDIRECTS: usize = 10;

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Whether a server's text is a commit, and so fit to be a folder's name.
pub fn is_commit(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn commit(response: &Response) -> Option<&str> {
    header(response, "x-repo-commit").filter(|commit| is_commit(commit))
}

fn is_denial(status: StatusCode) -> bool {
    matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// Turns an error status into a failure.
fn checked(response: Response) -> Result<Response, Failure> {
    match response.status() {
        StatusCode::NOT_FOUND => Err(Failure::NotFound(match header(&response, "x-error-code") {
            Some("EntryNotFound") => NotFound::File { commit: commit(&response).map(Into::into) },
            Some("RepoNotFound" | "RevisionNotFound") => NotFound::Model,
            _ => NotFound::Unexplained,
        })),
        status if status.is_client_error() || status.is_server_error() => {
            Err(Failure::Status { status, wait: retry::asked_wait(status, response.headers(), SystemTime::now()) })
        }
        _ => Ok(response),
    }
}

/// The first byte of a response's body in its file, and the file's length.
pub fn extent(response: &Response) -> (u64, Option<u64>) {
    let range = header(response, CONTENT_RANGE.as_str()).filter(|_| response.status() == StatusCode::PARTIAL_CONTENT);
    let parsed = range.and_then(|range| {
        let (first, rest) = range.strip_prefix("bytes ")?.split_once('-')?;
        Some((first.parse().ok()?, rest.split_once('/')?.1.parse().ok()))
    });
    parsed.unwrap_or((0, response.content_length()))
}

/// What the Hub says of a file.
pub struct Version {
    pub commit: String,
    /// The same for the same bytes, and fit to be a file's name.
    pub tag: String,
    pub size: Option<u64>,
}

impl Version {
    fn of(response: &Response) -> Option<Self> {
        let commit = commit(response)?;
        let header = |name| header(response, name);
        let tag =
            header("x-linked-etag").or(header(ETAG.as_str())).map(|tag| tag.trim_start_matches("W/").trim_matches('"'));
        // A mirror may give none.
        let tag =
            tag.filter(|tag| !tag.is_empty()).map_or_else(|| format!("{commit}{}", response.url().path()), Into::into);
        let own_size = header(CONTENT_LENGTH.as_str()).filter(|_| response.status().is_success());
        Some(Version {
            commit: commit.into(),
            tag: tag.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-', "_"),
            size: header("x-linked-size").or(own_size).and_then(|size| size.parse().ok()),
        })
    }
}

pub struct Client {
    token: Option<String>,
    /// Whether the Hub has refused the token, and then served the model without it.
    is_token_stale: AtomicBool,
    reporter: Reporter,
    /// The only one that sends the token. It stops at a redirect to any other origin.
    at_hub: blocking::Client,
    elsewhere: blocking::Client,
}

impl Client {
    pub fn new(token: Option<String>, reporter: Reporter) -> Result<Self, Failure> {
        let same_origin = Policy::custom(|attempt| match attempt.previous() {
            previous if previous.len() > MOST_REDIRECTS => attempt.error("too many redirects"),
            [first, ..] if first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        });
        let agent = concat!("bookend/", env!("CARGO_PKG_VERSION"));
        let client = |policy| blocking::Client::builder().user_agent(agent).timeout(PATIENCE).redirect(policy).build();
        Ok(Client {
            token,
            is_token_stale: AtomicBool::new(false),
            reporter,
            at_hub: client(same_origin)?,
            elsewhere: client(Policy::limited(MOST_REDIRECTS))?,
        })
    }

    /// Sleeps, unless the app cancels.
    pub fn wait(&self, mut time: Duration) -> Result<(), Failure> {
        while !time.is_zero() {
            self.reporter.report("waiting for the Hub", 0, 0).map_err(Failure::Cancelled)?;
            let step = time.min(CANCEL_INTERVAL);
            std::thread::sleep(step);
            time -= step;
        }
        Ok(())
    }

    /// Sends a request to the Hub's own origin, with the token.
    fn ask_hub(&self, request: impl Fn(&blocking::Client) -> RequestBuilder) -> Result<Response, Failure> {
        let token = self.token.as_ref().filter(|_| !self.is_token_stale.load(Ordering::Relaxed));
        let mut response = match token {
            Some(token) => request(&self.at_hub).bearer_auth(token).send()?,
            None => request(&self.at_hub).send()?,
        };
        // The Hub refuses an expired or revoked token even for a public model, which needs none.
        if token.is_some() && response.status() == StatusCode::UNAUTHORIZED {
            response = request(&self.at_hub).send()?;
            if response.error_for_status_ref().is_ok() {
                log::warn!("the Hugging Face Hub refused the token, so none is sent: renew or unset HF_TOKEN");
                self.is_token_stale.store(true, Ordering::Relaxed);
            }
        }
        match response.status() {
            status if is_denial(status) => Err(Failure::Denied { status, has_token: self.token.is_some() }),
            _ => checked(response),
        }
    }

    /// Follows a response of the Hub's to where it points, if it does.
    fn follow(&self, method: Method, response: Response, headers: HeaderMap) -> Result<Response, Failure> {
        if !response.status().is_redirection() {
            return Ok(response);
        }
        let next = header(&response, LOCATION.as_str()).and_then(|location| response.url().join(location).ok());
        let next = next.ok_or(Failure::Status { status: response.status(), wait: None })?;
        checked(self.elsewhere.request(method, next).headers(headers).send()?)
    }

    /// One try at a file or a range of it, with the version that the Hub says it is of.
    pub fn get(&self, url: &str, range: Option<String>) -> Result<(Response, Option<Version>), Failure> {
        let headers: HeaderMap = range.and_then(|range| Some((RANGE, range.parse().ok()?))).into_iter().collect();
        let first = self.ask_hub(|client| client.get(url).headers(headers.clone()))?;
        let version = Version::of(&first);
        Ok((self.follow(Method::GET, first, headers)?, version))
    }

    /// [`retry::with_retries`], with waits that the app can cancel.
    pub fn with_retries<T>(&self, attempt: impl FnMut(&mut u64) -> Result<T, Failure>) -> Result<T, Failure> {
        retry::with_retries(|time| self.wait(time), attempt)
    }

    pub fn body(&self, url: &str) -> Result<Vec<u8>, Failure> {
        self.with_retries(|_| Ok(self.get(url, None)?.0.bytes()?.into()))
    }

    /// One short try, for a request that must not hold up a cached model when there is no network.
    pub fn body_if_quick(&self, url: &str) -> Result<Vec<u8>, Failure> {
        let first = self.ask_hub(|client| client.get(url).timeout(SHORT_PATIENCE))?;
        Ok(self.follow(Method::GET, first, HeaderMap::new())?.bytes()?.into())
    }

    pub fn version(&self, url: &str) -> Result<Version, Failure> {
        self.with_retries(|_| {
            let response = self.ask_hub(|client| client.head(url))?;
            // A mirror may send all its callers on to the Hub.
            let version = match Version::of(&response) {
                None => Version::of(&self.follow(Method::HEAD, response, HeaderMap::new())?),
                found => found,
            };
            let fault =
                "the answer has no X-Repo-Commit header, so it is not the Hub's: check the proxy and HF_ENDPOINT";
            version.ok_or_else(|| Failure::Other(fault.into()))
        })
    }

    /// Up to `len` bytes from the start of a file, and the file's length.
    pub fn start(&self, url: &str, len: u64) -> Result<(Vec<u8>, u64), Failure> {
        self.with_retries(|_| {
            let (response, _) = self.get(url, Some(format!("bytes=0-{}", len - 1)))?;
            let size = extent(&response).1.ok_or_else(|| Failure::Other("its answer gives no length".into()))?;
            let mut bytes = Vec::new();
            response.take(len).read_to_end(&mut bytes).map_err(Failure::Cut)?;
            Ok((bytes, size))
        })
    }
}
