//! The values that a caller in C or in a browser gives in place of a checkpoint's own.

use super::Model;
use crate::error::Result;

#[derive(Clone, Copy, Default)]
pub(crate) struct Stated {
    pub embedding_scale: Option<f32>,
    pub logit_scale: Option<f32>,
    /// Zero is none.
    pub soft_cap: Option<f32>,
    pub token_count: Option<usize>,
}

impl Stated {
    pub fn apply(self, mut model: Model) -> Result<Model> {
        if let Some(scale) = self.embedding_scale {
            model = model.with_embedding(model.embedding()?.clone().with_scale(scale)?)?;
        }
        if let Some(scale) = self.logit_scale {
            model = model.with_head(model.head()?.clone().with_scale(scale)?)?;
        }
        if let Some(cap) = self.soft_cap {
            model = model.with_head(model.head()?.clone().with_soft_cap((cap != 0.0).then_some(cap))?)?;
        }
        if let Some(tokens) = self.token_count {
            model = model.with_head(model.head()?.clone().with_tokens(tokens)?)?;
        }
        Ok(model)
    }
}
