//! What a checkpoint leaves unknown about an end. Using the end is an error until the caller states the value.

use std::fmt::Display;

use crate::error::{Error, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unknown {
    EmbeddingScale,
    LogitScale,
    SoftCap,
    /// Nothing says which of the two the head may have, so stating either will do.
    LogitScaleOrCap,
    /// This and the next hold up only the calls that choose tokens.
    TokenCount,
    SuppressedTokens,
}

#[derive(Clone, Debug)]
pub(crate) struct Doubt {
    pub unknown: Unknown,
    pub error: Error,
}

impl Unknown {
    /// `cause` names what was found. The message adds the way on.
    pub fn because(self, cause: impl Display) -> Doubt {
        let (what, natively, in_a_browser) = match self {
            Unknown::EmbeddingScale => {
                ("the embedding's scale is", "--embedding-scale or Embedding::with_scale", "`embeddingScale`")
            }
            Unknown::LogitScale => ("the logits' scale is", "--logit-scale or Head::with_scale", "`logitScale`"),
            Unknown::SoftCap => ("the soft-cap is", "--soft-cap or Head::with_soft_cap", "`softCap`"),
            Unknown::LogitScaleOrCap => (
                "the logits' scale and soft-cap are",
                "--logit-scale and --soft-cap, or Head::with_scale and with_soft_cap",
                "`logitScale` and `softCap`",
            ),
            Unknown::TokenCount => ("the token count is", "--token-count or Head::with_tokens", "`tokenCount`"),
            Unknown::SuppressedTokens => {
                let error = error!(Model, "the tokens to suppress are unknown: {cause}; mend or remove that file");
                return Doubt { unknown: self, error };
            }
        };
        let way = if cfg!(target_family = "wasm") { in_a_browser } else { natively };
        Doubt { unknown: self, error: error!(Unsupported, "{what} unknown: {cause}. To go on, state that with {way}") }
    }

    pub(super) fn bears_on_logits(self) -> bool {
        matches!(self, Unknown::LogitScale | Unknown::SoftCap | Unknown::LogitScaleOrCap)
    }
}
