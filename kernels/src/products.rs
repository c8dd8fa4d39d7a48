//! What every inner loop of the projection offers, once its states are packed.

use crate::rows::Rows;

/// Packed states, with the loop that multiplies them.
pub(crate) trait Products: Sync {
    /// Writes the product of every row of `table` with every state to `out[state][row]`.
    fn multiply(&self, table: &Rows<'_>, out: &mut [&mut [f32]]);
}

/// Some states, ready to multiply.
pub(crate) struct Prepared {
    pub products: Box<dyn Products>,
    /// The factor that the loop leaves out of each state's products.
    pub units: Vec<f32>,
    /// A bound on the norm of what rounding changed in each state.
    pub errors: Vec<f32>,
}

impl Prepared {
    /// For a loop that leaves no factor out.
    pub fn new(products: impl Products + 'static, errors: Vec<f32>) -> Self {
        Prepared { products: Box::new(products), units: vec![1.0; errors.len()], errors }
    }
}
