//! What sampling means, on every device.
//!
//! A token's *score* is its logit after the bias and the penalties. Tokens *rank* by score, and then by lowest id.
//! Each filter keeps a run from the top of that ranking, and the draw is the kept token whose score plus noise is the
//! largest.
//!
//! A [`Sampler`] turns into a [`Request`], each range of rows answers it with a [`Found`], and [`Partial`] joins those.

mod back_off;
mod brackets;
mod goal;
mod partial;
pub(crate) mod plan;
mod request;
mod sampler;
mod select;
mod settings;

pub(crate) use back_off::BackOff;
pub(crate) use brackets::{Brackets, Stop, seeds_for};
pub(crate) use goal::Goal;
pub(crate) use kernels::select::{Noise, mix};
pub use partial::{Candidate, Drawn, Partial, Query};
pub(crate) use request::{Adjustment, Allowed, Batch, Found, Request, Want};
pub use sampler::Sampler;
pub(crate) use select::Scores;
pub(crate) use settings::Filters;
pub use settings::Sampling;
#[cfg(feature = "gpu")]
pub(crate) use {
    partial::keep_best,
    request::{Entry, Normaliser},
};
