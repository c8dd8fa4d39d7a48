//! Gradients of a gather, and tables that learn from them.

mod gradient;
mod optimizer;
mod table;

pub use gradient::SparseGradient;
pub use optimizer::Optimizer;
pub use table::TrainableTable;

use super::backend::OpenGpu;
use super::{Engine, cpu_info};
use crate::device::DeviceInfo;

impl Engine {
    /// Where gradients are summed, and trainable tables live.
    pub(crate) fn training_device(&self) -> DeviceInfo {
        self.training_gpu().map_or_else(|| cpu_info(self.cpu.isa), |gpu| gpu.info().clone())
    }

    /// The GPU to train on. The arrays are the host's and the arithmetic is slight, so it is one only if asked for.
    fn training_gpu(&self) -> Option<&OpenGpu> {
        let wishes = self.options.wishes();
        self.gpus.first().filter(|_| wishes.embedding.map_or(wishes.chose_gpu, |tier| tier != crate::Tier::Host))
    }
}
