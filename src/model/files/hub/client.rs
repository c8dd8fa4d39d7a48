//! Requests to the Hub: who sees the token, and what is tried again.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::time::{Duration, Instant, SystemTime};

use reqwest::blocking::{self, Response};
use reqwest::header::{CONTENT_LENGTH, CONTENT_RANGE, ETAG, HeaderMap, LOCATION, RANGE, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode};

use super::environment;
use crate::error::{Error, error};
use crate::progress::Reporter;

/// How long a server may send nothing.
const PATIENCE: Duration = Duration::from_secs(30);
/// In a row, with no new bytes.
const MOST_RETRIES: u32 = 4;
/// It doubles with each retry.
const FIRST_WAIT: Duration = Duration::from_millis(250);
/// The Hub's rate limits have windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 10;

pub enum Failure {
    /// With how long the server asks us to wait.
    Status(StatusCode, Option<Duration>),
    Unreachable(reqwest::Error),
    /// The connection broke or stalled.
    Cut(io::Error),
    /// One that trying again would not mend.
    Other(io::Error),
    Cancelled(Error),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Failure::Other(cause)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(cause: reqwest::Error) -> Self {
        // A storage address holds a signature.
        match cause.without_url() {
            cause if cause.is_connect() => Failure::Unreachable(cause),
            cause if cause.is_builder() || cause.is_redirect() => Failure::Other(io::Error::other(cause)),
            cause => Failure::Cut(io::Error::other(cause)),
        }
    }
}

impl Failure {
    /// Whether it says nothing of the model itself.
    pub fn is_of_the_network(&self) -> bool {
        match self {
            Failure::Status(status, _) => status.is_server_error() || *status == StatusCode::TOO_MANY_REQUESTS,
            Failure::Unreachable(_) | Failure::Cut(_) => true,
            Failure::Other(_) | Failure::Cancelled(_) => false,
        }
    }

    pub fn explained(self) -> Error {
        let cause = match self {
            Failure::Status(status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                let advice = "check the id, and set HF_TOKEN for a private or gated model";
                return error!(
                    Io,
                    "no such local file or folder, and the Hugging Face Hub answered {status}: {advice}"
                );
            }
            Failure::Cancelled(error) => return error,
            Failure::Status(status, None) => io::Error::other(format!("it answered {status}")),
            Failure::Status(status, Some(wait)) => {
                io::Error::other(format!("it answered {status}, and asks for a wait of {} s", wait.as_secs()))
            }
            Failure::Unreachable(cause) => io::Error::other(cause),
            Failure::Cut(cause) | Failure::Other(cause) => cause,
        };
        let root = std::iter::successors(Some(&cause as &dyn std::error::Error), |cause| cause.source()).last();
        let root = root.unwrap_or(&cause);
        error!(Io, "no such local file or folder, and fetching it from the Hugging Face Hub failed: {root}")
            .with_source(cause)
    }
}

/// Tries until it works, or has failed too often in a row. `attempt` moves its argument on as it gets further.
fn with_retries<T>(client: &Client, mut attempt: impl FnMut(&mut u64) -> Result<T, Failure>) -> Result<T, Failure> {
    let (mut retries, mut furthest) = (0, 0);
    loop {
        let mut reached = 0;
        let failure = match attempt(&mut reached) {
            Err(failure @ (Failure::Status(..) | Failure::Cut(_))) if failure.is_of_the_network() => failure,
            outcome => return outcome,
        };
        if reached > furthest {
            (retries, furthest) = (0, reached);
        }
        let wait = if let Failure::Status(_, Some(asked)) = failure { asked } else { FIRST_WAIT * (1 << retries) };
        if retries == MOST_RETRIES || wait > LONGEST_WAIT {
            return Err(failure);
        }
        log::info!("trying the Hub again in {wait:?}");
        client.wait(wait)?;
        retries += 1;
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn checked(response: Response) -> Result<Response, Failure> {
    if response.error_for_status_ref().is_ok() {
        return Ok(response);
    }
    let until =
        |date| Some(httpdate::parse_http_date(date).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    let asked = text(response.headers(), RETRY_AFTER.as_str());
    Err(Failure::Status(
        response.status(),
        asked.and_then(|text| text.parse().ok().map(Duration::from_secs).or_else(|| until(text))),
    ))
}

/// The first byte of a response's body in its file, and the file's length.
fn extent(response: &Response) -> (u64, Option<u64>) {
    let range =
        text(response.headers(), CONTENT_RANGE.as_str()).filter(|_| response.status() == StatusCode::PARTIAL_CONTENT);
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
    size: Option<u64>,
}

impl Version {
    fn of(response: &Response) -> Option<Self> {
        let header = |name| text(response.headers(), name);
        let commit = header("x-repo-commit")
            .filter(|commit| !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_hexdigit()))?;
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
    reporter: Reporter,
    /// The only one that sends the token. It stops at a redirect to any other origin.
    at_hub: blocking::Client,
    elsewhere: blocking::Client,
}

impl Client {
    pub fn new(reporter: Reporter) -> Result<Self, Failure> {
        let same_origin = Policy::custom(|attempt| match attempt.previous() {
            previous if previous.len() > MOST_REDIRECTS => attempt.error("too many redirects"),
            [first, ..] if first.origin() == attempt.url().origin() => attempt.follow(),
            _ => attempt.stop(),
        });
        let agent = concat!("bookend/", env!("CARGO_PKG_VERSION"));
        let client = |policy| blocking::Client::builder().user_agent(agent).timeout(PATIENCE).redirect(policy).build();
        Ok(Client {
            token: environment::token(),
            reporter,
            at_hub: client(same_origin)?,
            elsewhere: client(Policy::limited(MOST_REDIRECTS))?,
        })
    }

    /// Sleeps, unless the app cancels.
    pub fn wait(&self, time: Duration) -> Result<(), Failure> {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.reporter.report("waiting for the Hub", 0, 0).map_err(Failure::Cancelled)?;
            std::thread::sleep(left.min(FIRST_WAIT));
        }
        Ok(())
    }

    fn ask_hub(&self, method: Method, url: &str, headers: &HeaderMap) -> Result<Response, Failure> {
        let request = self.at_hub.request(method, url).headers(headers.clone());
        checked(self.token.iter().fold(request, |request, token| request.bearer_auth(token)).send()?)
    }

    /// Follows a response of the Hub's to where it points, if it does.
    fn follow(&self, method: Method, response: Response, headers: HeaderMap) -> Result<Response, Failure> {
        if !response.status().is_redirection() {
            return Ok(response);
        }
        let next = text(response.headers(), LOCATION.as_str()).and_then(|location| response.url().join(location).ok());
        let next = next.ok_or(Failure::Status(response.status(), None))?;
        checked(self.elsewhere.request(method, next).headers(headers).send()?)
    }

    /// With the version that the Hub says it is of.
    fn get(&self, url: &str, range: Option<String>) -> Result<(Response, Option<Version>), Failure> {
        let headers = range.and_then(|range| Some((RANGE, range.parse().ok()?))).into_iter().collect();
        let first = self.ask_hub(Method::GET, url, &headers)?;
        let version = Version::of(&first);
        Ok((self.follow(Method::GET, first, headers)?, version))
    }

    pub fn json<T: serde::de::DeserializeOwned>(&self, url: &str) -> Result<T, Failure> {
        let bytes = with_retries(self, |_| Ok(self.get(url, None)?.0.bytes()?))?;
        Ok(serde_json::from_slice(&bytes).map_err(io::Error::from)?)
    }

    pub fn version(&self, url: &str) -> Result<Version, Failure> {
        with_retries(self, |_| {
            let response = self.ask_hub(Method::HEAD, url, &HeaderMap::new())?;
            // A mirror may send all its callers on to the Hub.
            let version = match Version::of(&response) {
                None => Version::of(&self.follow(Method::HEAD, response, HeaderMap::new())?),
                found => found,
            };
            Ok(version.ok_or_else(|| io::Error::other("its answer names no commit"))?)
        })
    }

    /// Up to `len` bytes from the start of a file, and the file's length.
    pub fn start(&self, url: &str, len: u64) -> Result<(Vec<u8>, u64), Failure> {
        with_retries(self, |_| {
            let (response, _) = self.get(url, Some(format!("bytes=0-{}", len - 1)))?;
            let size = extent(&response).1.ok_or_else(|| io::Error::other("its answer gives no length"))?;
            let mut bytes = Vec::new();
            response.take(len).read_to_end(&mut bytes).map_err(Failure::Cut)?;
            Ok((bytes, size))
        })
    }

    /// Appends what `file` lacks of a version. `report` hears of the bytes that it has, and of all that there are.
    pub fn finish(
        &self,
        url: &str,
        version: &Version,
        file: &mut File,
        report: impl Fn(u64, u64) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut buffer = vec![0; 1 << 18];
        with_retries(self, |done| {
            let held = file.metadata()?.len();
            if version.size == Some(held) {
                return Ok(());
            }
            let resumes = held > 0 && version.size.is_some_and(|size| held < size);
            let (mut response, served) = self.get(url, resumes.then(|| format!("bytes={held}-")))?;
            let (first, size) = extent(&response);
            let is_other = served.is_some_and(|served| served.commit != version.commit && served.tag != version.tag);
            if is_other || first > held {
                return Err(io::Error::other("the file changed while it was fetched; try again").into());
            }
            // A server that ignores the range starts from the first byte.
            file.set_len(first)?;
            *done = file.seek(SeekFrom::End(0))?;
            let size = version.size.or(size);
            loop {
                report(*done, size.unwrap_or(0))?;
                match response.read(&mut buffer).map_err(Failure::Cut)? {
                    0 if size.is_none_or(|size| size == *done) => return Ok(()),
                    0 => {
                        return Err(Failure::Cut(io::Error::other(format!(
                            "{done} bytes came, of {}",
                            size.unwrap_or(0)
                        ))));
                    }
                    count => *done += file.write_all(&buffer[..count]).map(|()| count as u64)?,
                }
            }
        })
    }
}
