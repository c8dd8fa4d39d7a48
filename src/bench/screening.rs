//! How near a sketch's errors come to its bound.

use crate::Vocabulary;
use crate::cpu::Sift;
use crate::error::{Result, error};
use crate::sample::Allowed;
use crate::screen::{BLOCK, DEVIATIONS};

/// The error of every row's guess for one state, in deviations, of which the bound allows 7.5. Positive is a logit
/// above its guess. A soft-cap distorts the negative ones.
pub fn errors(vocab: &Vocabulary, state: &[f32]) -> Result<Vec<f32>> {
    let cpu = &*vocab.parts().cpu;
    let screen = vocab.parts().head.first().and_then(|part| part.screen.as_ref());
    let Some((screen, building)) = screen.and_then(|screen| Some((screen, screen.on_host.as_ref()?))) else {
        return Err(error!(Input, "the head has no sketch on the host"));
    };
    let mut logits = vec![0.0; vocab.model().rows()];
    vocab.project(state, &mut logits)?;
    let (head, rows) = (&screen.head, screen.head.table().rows());
    let sift = Sift { head, norms: &[], allowed: &Allowed::all(head.ids()), hidden: state, requests: &[] };
    let [mut guesses, mut bounds] = [(); 2].map(|()| vec![[0.0; BLOCK]; rows.div_ceil(BLOCK)]);
    vocab.finish_sketch()?;
    building
        .sketch
        .with_bounds(cpu, &sift, |fill| fill(0..guesses.len(), &mut [[&mut guesses, &mut bounds]]))
        .ok_or_else(|| error!(Input, "the state cannot be bounded"))?;
    let each = logits[..rows].iter().zip(guesses.as_flattened()).zip(bounds.as_flattened());
    Ok(each.map(|((logit, guess), bound)| DEVIATIONS * (logit - guess) / (bound - guess)).collect())
}
