//! The crate's one error type.

use std::fmt::Display;

/// The result of anything in bookend that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the file, tensor or argument, what was found and what was expected.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    out_of_memory: bool,
}

/// What sort of failure an [`Error`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is wrong: a length, an id, a shape or a setting.
    Input,
    /// A file could not be found, read or downloaded.
    Io,
    /// A model's files are damaged, or contradict each other.
    Model,
    /// The request is sound, but past a limit or in a format that bookend does not read.
    Unsupported,
    /// A device could not be opened, ran out of memory or was lost.
    Device,
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Error { kind, message, out_of_memory: false }
    }

    /// A device's refusal to allocate, after which a smaller request may succeed.
    #[cfg(feature = "gpu")]
    pub(crate) fn out_of_memory(device: &str) -> Self {
        Error { kind: ErrorKind::Device, message: format!("{device}: out of memory"), out_of_memory: true }
    }

    pub(crate) fn is_out_of_memory(&self) -> bool {
        self.out_of_memory
    }

    /// Puts the file or tensor concerned in front of the message.
    pub(crate) fn within(self, place: impl Display) -> Self {
        Error { message: format!("{place}: {}", self.message), ..self }
    }

    /// For values that came from a file, so that wrong ones are no fault of the caller's.
    pub(crate) fn blame_file(self) -> Self {
        Error { kind: if self.kind == ErrorKind::Input { ErrorKind::Model } else { self.kind }, ..self }
    }

    /// [`Error::blame_file`] and [`Error::within`].
    pub(crate) fn in_file(self, place: impl Display) -> Self {
        self.blame_file().within(place)
    }
}

/// Makes an [`Error`] from an [`ErrorKind`] variant and format arguments.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorKind::$kind, format!($($message)+))
    };
}
pub(crate) use error;

/// Returns an [`error!`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($kind, $($message)+).into());
        }
    };
}
pub(crate) use ensure;
