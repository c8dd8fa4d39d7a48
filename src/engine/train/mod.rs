//! Gradients of a gather, and tables that learn from them.

mod gradient;
mod optimizer;
mod table;

pub use gradient::SparseGradient;
pub use optimizer::Optimizer;
pub use table::TrainableTable;

#[cfg(feature = "gpu")]
use super::Engine;

#[cfg(feature = "gpu")]
impl Engine {
    /// The GPU to train on. The arrays are the host's and the arithmetic is slight, so it is one only if asked for.
    fn training_gpu(&self) -> Option<&std::sync::Arc<crate::gpu::Gpu>> {
        let wishes = self.options.wishes();
        self.gpus.first().filter(|_| wishes.embedding.map_or(wishes.chose_gpu, |tier| tier != crate::Tier::Host))
    }
}
