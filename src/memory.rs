//! Allocations that grow with a table, a batch or an input, and so may fail without ending the process.
//!
//! Most are deep inside kernels, on helper threads. So a failure unwinds, with no panic message, to the public call,
//! which turns it into an error. State that outlives a call must be changed only after its last such allocation.
//! Where panics abort, as on wasm, so does this.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use crate::error::{Error, Result, error};

const CAN_UNWIND: bool = cfg!(panic = "unwind");

/// With the bytes that were asked for.
struct Refused(usize);

/// Makes room for `more` values.
pub(crate) fn reserve<T>(values: &mut Vec<T>, more: usize) {
    if CAN_UNWIND && values.try_reserve(more).is_err() {
        refuse(values.len().saturating_add(more).saturating_mul(size_of::<T>()));
    }
}

#[cold]
pub(crate) fn refuse(bytes: usize) -> ! {
    resume_unwind(Box::new(Refused(bytes)))
}

/// As `vec![value; len]`.
pub(crate) fn filled<T: Clone>(value: T, len: usize) -> Vec<T> {
    if !CAN_UNWIND {
        return vec![value; len];
    }
    let mut values = Vec::new();
    reserve(&mut values, len);
    values.resize(len, value);
    values
}

/// As `Vec::extend`.
#[inline(always)]
pub(crate) fn extend<T>(values: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    let more = more.into_iter();
    match more.size_hint() {
        _ if !CAN_UNWIND => values.extend(more),
        (least, Some(most)) if least == most => {
            reserve(values, least);
            values.extend(more);
        }
        _ => more.for_each(|value| {
            reserve(values, 1);
            values.push(value);
        }),
    }
}

/// As `Vec::from_iter`.
#[inline(always)]
pub(crate) fn collected<T>(values: impl IntoIterator<Item = T>) -> Vec<T> {
    if !CAN_UNWIND {
        return Vec::from_iter(values);
    }
    let mut all = Vec::new();
    extend(&mut all, values);
    all
}

/// As `to_vec`.
pub(crate) fn copied<T: Copy>(values: &[T]) -> Vec<T> {
    let mut copy = Vec::new();
    reserve(&mut copy, values.len());
    copy.extend_from_slice(values);
    copy
}

/// Any other panic goes on.
fn as_error(payload: Box<dyn Any + Send>) -> Error {
    match payload.downcast::<Refused>() {
        Ok(refused) => error!(Unsupported, "there is no memory for {} bytes", refused.0),
        Err(other) => resume_unwind(other),
    }
}

/// Runs a call, in which a lack of memory is an error.
pub(crate) fn caught<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    if !CAN_UNWIND {
        return call();
    }
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| Err(as_error(payload)))
}

/// The same for a future.
#[cfg(panic = "unwind")]
pub(crate) async fn caught_async<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let mut call = std::pin::pin!(call);
    let poll = |context: &mut std::task::Context<'_>| {
        caught(|| Ok(call.as_mut().poll(context))).unwrap_or_else(|error| std::task::Poll::Ready(Err(error)))
    };
    std::future::poll_fn(poll).await
}

#[cfg(not(panic = "unwind"))]
pub(crate) use std::convert::identity as caught_async;
