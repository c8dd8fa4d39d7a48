//! The engine's use of GPUs: opening them, loading parts on to them, and serving those.

#[cfg(not(target_family = "wasm"))]
mod automatic;
mod head;
pub mod interop;
mod link;
mod load;
mod proofs;
#[cfg(not(target_family = "wasm"))]
mod race;
mod sketch;
mod sketching;
mod train;

use std::sync::Arc;

#[cfg(not(target_family = "wasm"))]
pub(crate) use automatic::{load, race};
pub(crate) use head::HeadOnGpu;
pub(crate) use link::{Link, Links};
pub(crate) use train::TrainableOnGpu;
pub(crate) use wgpu::Adapter;

use crate::device::DeviceInfo;
use crate::engine::Options;
use crate::error::Result;
use crate::gpu::memory::rules::{Imports, rule_of};
pub(crate) use crate::gpu::open::adapters;
use crate::gpu::ops::gather::Gather;
use crate::gpu::ops::kernel::Kernel;
use crate::gpu::runtime::Gpu;
use crate::gpu::stored::winners::{self, Choice, Winner};
use crate::gpu::{open, ops};
use crate::lookup::{Bags, Grid};
use crate::placement::Offer;
use crate::table::Head;

/// A browser has no threads to compile on, and its CPU path has no more than one to race with.
#[cfg(target_family = "wasm")]
pub(crate) async fn load(engine: &crate::Engine, model: &crate::Model) -> Result<crate::engine::loading::Loading> {
    load::carry_out(engine, model, None).await.map(Into::into)
}

#[cfg(target_family = "wasm")]
pub(crate) fn race(_: &crate::Engine, _: &crate::Model) -> Option<crate::Race> {
    None
}

/// One of an engine's GPUs.
#[derive(Clone)]
pub(crate) struct OpenGpu {
    pub gpu: Arc<Gpu>,
    /// The kernels that tuning found fastest.
    pub winners: Vec<Winner>,
    /// Where its races are remembered.
    #[cfg(not(target_family = "wasm"))]
    pub races: Option<std::path::PathBuf>,
}

fn stored_winners(adapter: &DeviceInfo, options: &Options) -> Vec<Winner> {
    if options.untuned { Vec::new() } else { winners::load(adapter) }
}

impl OpenGpu {
    pub async fn open(adapter: &Adapter, info: &DeviceInfo, options: &Options) -> Result<Self> {
        let winners = stored_winners(info, options);
        let mut kernels = winners.iter().flat_map(|winner| &winner.kernels);
        let with_matrices = options.tunes || kernels.any(|kernel| matches!(kernel, Kernel::Matrices(_)));
        Ok(OpenGpu::with(open::open(adapter, options.max_binding, with_matrices).await?, winners, options))
    }

    /// A device that is open already.
    pub fn around(gpu: Gpu, options: &Options) -> Self {
        let winners = stored_winners(&gpu.info, options);
        OpenGpu::with(gpu, winners, options)
    }

    #[cfg_attr(target_family = "wasm", expect(unused_variables))]
    fn with(gpu: Gpu, winners: Vec<Winner>, options: &Options) -> Self {
        OpenGpu {
            #[cfg(not(target_family = "wasm"))]
            // How many lent threads take part is not known, so their times say nothing of a later load.
            races: crate::gpu::stored::races::path(&gpu.info).filter(|_| !options.untuned && options.threads.lender.is_none()),
            gpu: Arc::new(gpu),
            winners,
        }
    }

    pub fn info(&self) -> &DeviceInfo {
        &self.gpu.info
    }

    pub fn is_tuned(&self) -> bool {
        !self.winners.is_empty()
    }

    pub fn offer(&self, budget: Option<u64>) -> Offer {
        let shares_files =
            !cfg!(target_family = "wasm") && rule_of(&self.gpu.device.adapter_info()).imports == Imports::AnyPages;
        Offer { info: self.info().clone(), budget, shares_files }
    }

    /// Whether its bindings are large enough to screen a head.
    pub fn can_screen(&self, head: &Head) -> bool {
        ops::screen::check_fits(&self.gpu, head).is_ok()
    }

    fn choice(&self, options: &Options) -> Choice<'_> {
        Choice { winners: &self.winners, profile: self.gpu.profile(), exact: options.is_exact() }
    }
}

/// A part of the embedding that a GPU can read.
pub(crate) struct EmbeddingOnGpu {
    link: Arc<Link>,
    pub rows: Gather,
}

impl EmbeddingOnGpu {
    pub fn works(&self) -> bool {
        self.link.fault().is_none()
    }

    /// Whether one dispatch sees all the rows of a bag.
    pub fn is_direct(&self, bags: Bags<'_>) -> bool {
        self.rows.is_direct(bags)
    }

    /// Says whether the GPU did it.
    pub async fn gather(&self, bags: Bags<'_>, grid: Grid, out: &mut [u8]) -> Result<bool> {
        Ok(self.link.kept(self.rows.run(&self.link.gpu, bags, grid, out).await)?.is_some())
    }
}
