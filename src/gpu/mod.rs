//! The GPU side, in layers. Each may use only those before it.
//!
//! | Layer | Its job |
//! |---|---|
//! | [`runtime`] | the device, its pipelines, and running a [`Recording`](runtime::Recording) |
//! | [`memory`] | getting a table's bytes where the GPU reads them |
//! | [`ops`] | adding each operation's dispatches to a recording, with no device |
//! | [`calls`] | recordings as round trips from host memory, and their known answers |
//! | [`screen`] | all those three for a sketch |
//! | [`stored`] | what is remembered of an adapter between runs |
//! | [`serve`] | the GPU as a device for the engine: proven operations, and what a failure means |

pub(crate) mod calls;
pub(crate) mod memory;
pub(crate) mod open;
pub(crate) mod ops;
pub(crate) mod runtime;
pub(crate) mod screen;
pub(crate) mod serve;
pub(crate) mod stored;
