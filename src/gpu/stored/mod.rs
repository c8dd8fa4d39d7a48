//! What is remembered of an adapter and its driver between runs. A browser keeps nothing.

#[cfg(not(target_family = "wasm"))]
mod file;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod races;
pub(crate) mod winners;
