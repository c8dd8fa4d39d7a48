//! Gradients of a gather, and tables that learn from them.

mod gradient;
mod optimizer;
mod table;

pub use gradient::SparseGradient;
pub use optimizer::Optimizer;
pub use table::TrainableTable;
