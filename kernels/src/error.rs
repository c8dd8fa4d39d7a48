//! bookend's one error type. It is in this crate because parsing a [`Format`](crate::format::Format) can fail.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// The result of anything in bookend that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. Its message names the file, tensor or argument, what was found and what was expected.
///
/// Where the system or a library gave the cause, the message includes that, and [`source`](std::error::Error::source) is
/// the cause itself.
#[derive(Clone, Debug)]
pub struct Error {
    kind: ErrorKind,
    message: String,
    device_fault: Option<DeviceFault>,
    /// It is only ever read.
    cause: Option<Arc<AssertUnwindSafe<Box<dyn std::error::Error + Send + Sync>>>>,
}

/// The failures of a device that the engine answers in their own ways.
#[derive(Clone, Copy, Debug, PartialEq)]
enum DeviceFault {
    /// A smaller request may succeed.
    OutOfMemory,
    /// The device works, but a pipeline did not compile, did not run or gave a wrong answer.
    Unproven,
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(&*self.cause.as_ref()?.0)
    }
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
    /// The request is sound, but past a limit or in a format that bookend does not read, or memory ran out.
    Unsupported,
    /// A device could not be opened, ran out of memory or was lost.
    Device,
    /// The app cancelled the task.
    Cancelled,
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

/// For bookend's own use.
#[doc(hidden)]
impl Error {
    pub fn new(kind: ErrorKind, message: String) -> Self {
        Error { kind, message, device_fault: None, cause: None }
    }

    /// An error that says only what its cause says.
    pub fn from_cause(kind: ErrorKind, cause: impl Cause) -> Self {
        Error::new(kind, cause.to_string()).with_source(cause)
    }

    /// Ends the message with its cause.
    pub fn because(self, cause: impl Cause) -> Self {
        Error { message: format!("{}: {cause}", self.message), ..self }.with_source(cause)
    }

    /// For a cause that the message already explains.
    pub fn with_source(self, cause: impl Cause) -> Self {
        Error { cause: cause.boxed().map(|cause| Arc::new(AssertUnwindSafe(cause))), ..self }
    }

    pub fn out_of_memory(device: &str) -> Self {
        Error { device_fault: Some(DeviceFault::OutOfMemory), ..error!(Device, "{device}: out of memory") }
    }

    pub fn unproven(self) -> Self {
        Error { device_fault: Some(DeviceFault::Unproven), ..self }
    }

    pub fn is_out_of_memory(&self) -> bool {
        self.device_fault == Some(DeviceFault::OutOfMemory)
    }

    pub fn is_unproven(&self) -> bool {
        self.device_fault == Some(DeviceFault::Unproven)
    }

    /// Puts the file or tensor concerned in front of the message.
    pub fn within(self, place: impl Display) -> Self {
        Error { message: format!("{place}: {}", self.message), ..self }
    }

    /// For values that came from a file, so that wrong ones are no fault of the caller's.
    pub fn blame_file(self) -> Self {
        Error { kind: if self.kind == ErrorKind::Input { ErrorKind::Model } else { self.kind }, ..self }
    }

    /// [`Error::blame_file`] and [`Error::within`].
    pub fn in_file(self, place: impl Display) -> Self {
        self.blame_file().within(place)
    }
}

/// What can be the source of an [`Error`].
pub trait Cause: Display {
    fn boxed(self) -> Option<Box<dyn std::error::Error + Send + Sync>>;
}

#[cfg(not(target_family = "wasm"))]
impl<T: std::error::Error + Send + Sync + 'static> Cause for T {
    fn boxed(self) -> Option<Box<dyn std::error::Error + Send + Sync>> {
        Some(Box::new(self))
    }
}

/// A browser's errors cannot leave their thread, so only their text is kept.
#[cfg(target_family = "wasm")]
impl<T: Display> Cause for T {
    fn boxed(self) -> Option<Box<dyn std::error::Error + Send + Sync>> {
        None
    }
}

/// Makes an [`Error`] from an [`ErrorKind`] variant and format arguments.
#[macro_export]
#[doc(hidden)]
macro_rules! make_error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}
pub use make_error as error;

/// Returns an [`error!`] unless the condition holds.
#[macro_export]
#[doc(hidden)]
macro_rules! return_error_unless {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($kind, $($message)+).into());
        }
    };
}
pub use return_error_unless as ensure;
