//! A GPU as a device for the engine. An operation gives an answer from proven pipelines, or says that it has none.
//! `../absent.rs` stands in for this module in a build with no GPU.

mod device;
mod embedding;
mod head;
mod link;
mod proofs;
mod train;

pub(crate) use device::{OpenGpu, Opening};
pub(crate) use embedding::EmbeddingOnGpu;
pub(crate) use head::HeadOnGpu;
pub(crate) use link::{Link, Links, Role};
#[cfg(not(target_family = "wasm"))]
pub(crate) use proofs::PATIENCE;
pub(crate) use proofs::{Proofs, Use, run_all};
pub(crate) use train::TrainableOnGpu;
pub(crate) use wgpu::Adapter;

pub(crate) use super::open::adapters;
