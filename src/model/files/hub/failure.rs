//! How a request to the Hub can fail, and what the user is told.

use std::error::Error as StdError;
use std::io;
use std::path::Path;
use std::time::Duration;

use reqwest::StatusCode;

use crate::error::{Error, error};

/// What a 404 says in its `X-Error-Code` header.
#[derive(Debug)]
pub enum NotFound {
    /// The Hub has the model, and no such file in this commit.
    File { commit: Option<String> },
    /// The Hub has no such model or revision.
    Model,
    /// There is no code. Some mirrors answer so for a file that is absent, and some proxies for one that is not.
    Unexplained,
}

#[derive(Debug)]
pub enum Failure {
    NotFound(NotFound),
    /// A 401 or a 403 from the Hub's own origin.
    Denied {
        status: StatusCode,
        has_token: bool,
    },
    /// Any other error status, with how long the server asks us to wait.
    Status {
        status: StatusCode,
        wait: Option<Duration>,
    },
    /// No connection was made.
    Unreachable(reqwest::Error),
    /// The connection broke or stalled.
    Cut(io::Error),
    /// The bytes are not those of the file that the Hub described. The text says how they differ.
    WrongBytes(String),
    /// The cache could not be read or written.
    Disk(io::Error),
    /// Anything else that trying again would not mend.
    Other(Box<dyn StdError + Send + Sync>),
    Cancelled(Error),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Failure::Disk(cause)
    }
}

impl From<reqwest::Error> for Failure {
    fn from(cause: reqwest::Error) -> Self {
        // A storage address holds a signature.
        match cause.without_url() {
            cause if cause.is_connect() => Failure::Unreachable(cause),
            cause if cause.is_builder() || cause.is_redirect() => Failure::Other(cause.into()),
            cause => Failure::Cut(io::Error::other(cause)),
        }
    }
}

/// An error, then its source, and so on.
fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&cause| cause.source())
}

impl Failure {
    /// Whether it says nothing of the model itself, so that an older cached commit may serve.
    pub fn is_of_the_network(&self) -> bool {
        matches!(self, Failure::Unreachable(_)) || self.is_transient()
    }

    /// Whether the same request may work in a moment.
    pub fn is_transient(&self) -> bool {
        use io::ErrorKind::{ConnectionAborted, ConnectionRefused, ConnectionReset, TimedOut};
        match self {
            Failure::Status { status, .. } => {
                status.is_server_error()
                    || matches!(*status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
            }
            // A server that restarts refuses connections for a moment. A wait mends no bad certificate or missing network.
            Failure::Unreachable(error) => {
                causes(error).filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| {
                    matches!(cause.kind(), ConnectionRefused | ConnectionReset | ConnectionAborted | TimedOut)
                })
            }
            Failure::Cut(_) => true,
            _ => false,
        }
    }

    /// The error for the user. `cache` is the model's folder in the cache.
    pub fn explained(self, cache: &Path) -> Error {
        let cause = match self {
            Failure::Cancelled(error) => return error,
            Failure::Denied { status, has_token } => return denied(status, has_token),
            Failure::Disk(cause) => {
                return error!(Io, "the Hugging Face cache at {} cannot be used", cache.display()).because(cause);
            }
            Failure::WrongBytes(fault) => {
                let advice = "check the proxy and HF_ENDPOINT";
                return error!(Io, "its download from the Hugging Face Hub was not kept: {fault}; {advice}");
            }
            Failure::NotFound(_) => io::Error::other("it answered 404 Not Found"),
            Failure::Status { status, wait: None } => io::Error::other(format!("it answered {status}")),
            Failure::Status { status, wait: Some(wait) } => {
                io::Error::other(format!("it answered {status}, and asks for a wait of {} s", wait.as_secs()))
            }
            Failure::Unreachable(cause) => io::Error::other(cause),
            Failure::Other(cause) => io::Error::other(cause),
            Failure::Cut(cause) => cause,
        };
        let root = causes(&cause).last().unwrap_or(&cause);
        error!(Io, "no such local file or folder, and fetching it from the Hugging Face Hub failed: {root}")
            .with_source(cause)
    }
}

fn denied(status: StatusCode, has_token: bool) -> Error {
    let advice = match (has_token, status) {
        (false, _) => "check the id, and set HF_TOKEN for a private or gated model",
        (true, StatusCode::UNAUTHORIZED) => {
            "it refuses the token, and has no such public model; check the id, and renew HF_TOKEN or log in again"
        }
        (true, _) => "the token has no access to this model; accept its terms on its page, or widen the token's rights",
    };
    error!(Io, "no such local file or folder, and the Hugging Face Hub answered {status}: {advice}")
}
