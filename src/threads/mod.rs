//! Running work on several threads.

mod background;
mod lock;
mod pool;
mod share;
#[cfg(target_family = "wasm")]
pub(crate) mod spin;

pub(crate) use background::{Background, MaybeSend};
pub(crate) use lock::{Lock, locked};
#[cfg(all(any(feature = "capi", test), not(target_family = "wasm")))]
pub(crate) use pool::default_count;
pub(crate) use share::{Grain, Lender, Runner, Threads, Wanted};
