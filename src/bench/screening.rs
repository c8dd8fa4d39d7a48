//! How near a sketch's errors come to its bound.

use crate::Vocabulary;
use crate::error::{Result, error};
use kernels::sketch::DEVIATIONS;

/// The error of every row's guess for one state, in deviations, of which the bound allows 7.5. Positive is a logit
/// above its guess. A soft-cap distorts the negative ones.
pub fn errors(vocab: &Vocabulary, state: &[f32]) -> Result<Vec<f32>> {
    let mut logits = vec![0.0; vocab.model().rows()];
    vocab.project(state, &mut logits)?;
    vocab.finish_sketch()?;
    let screen = vocab.parts().head[0].screen.as_ref();
    let both = screen.and_then(|screen| screen.bounds(&vocab.parts().cpu, state));
    let [guesses, bounds] = both.ok_or_else(|| error!(Input, "no sketch on the host can bound this state"))?;
    let each = logits.iter().zip(guesses).zip(bounds);
    Ok(each.map(|((logit, guess), bound)| DEVIATIONS * (logit - guess) / (bound - guess)).collect())
}
