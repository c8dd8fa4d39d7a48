//! The right answers: reference decoders, and sums in f64.

use kernels::Isa;
use kernels::vectors::largest;

use crate::error::{Result, ensure};
use crate::table::{Embedding, Head};

/// The relative L2 error allowed where hidden states stay f32.
pub(crate) const EXACT: f64 = 1e-5;
/// What ggml's rounding of Gaussian states to bytes comes to at most, over a few hundred logits.
const GGML: f64 = 8e-3;

pub(crate) fn row(embedding: &Embedding, id: u32) -> Vec<f32> {
    let row = id as usize - embedding.ids().start;
    let weights = embedding.table().view(row..row + 1).decode_reference(0);
    if embedding.scale() == 1.0 { weights } else { weights.iter().map(|weight| weight * embedding.scale()).collect() }
}

/// The logits of one row, for each state.
pub(crate) fn logits(head: &Head, row: usize, hidden: &[f32]) -> impl Iterator<Item = f64> {
    let weights = head.table().view(row..row + 1).decode_reference(0);
    hidden.chunks_exact(weights.len()).map(move |state| {
        let product: f64 =
            weights.iter().zip(state).map(|(&weight, &value)| f64::from(weight) * f64::from(value)).sum();
        let logit = product * f64::from(head.scale()) + head.bias().map_or(0.0, |bias| bias[row].into());
        head.soft_cap().map(f64::from).map_or(logit, |cap| cap * (logit / cap).tanh())
    })
}

/// The relative L2 error over pairs of a found and an expected value. NaN if any found value is.
pub(crate) fn relative_error(pairs: impl IntoIterator<Item = (f32, f64)>) -> f64 {
    let (mut error, mut norm) = (0.0, 0.0);
    for (found, expected) in pairs {
        if f64::from(found) != expected {
            error += (f64::from(found) - expected).powi(2);
        }
        norm += if expected.is_finite() { expected * expected } else { 0.0 };
    }
    if error == 0.0 { 0.0 } else { (error / norm).sqrt() }
}

/// Holds pairs of a found and an expected value to a relative error.
pub(super) fn check(what: &str, pairs: impl IntoIterator<Item = (f32, f64)>, tolerance: f64) -> Result<()> {
    let error = relative_error(pairs);
    ensure!(error <= tolerance, Device, "{what} are wrong: their relative error is {error:.1e}, above {tolerance:.0e}");
    Ok(())
}

/// Holds gathered rows to the reference: bit for bit in the float formats, and within 1e-6 in the others.
pub(crate) fn check_rows(embedding: &Embedding, ids: &[u32], rows: &[f32]) -> Result<()> {
    let table = embedding.table();
    let tolerance = if table.format().block_weights() == 1 { None } else { Some(1e-6) };
    for (&id, found) in ids.iter().zip(rows.chunks_exact(table.width())) {
        for (column, (found, expected)) in found.iter().zip(row(embedding, id)).enumerate() {
            let close = tolerance.is_some_and(|tolerance| (found - expected).abs() <= tolerance * expected.abs());
            ensure!(
                close || found.to_bits() == expected.to_bits(),
                Device,
                "row {id} has {found} at column {column}, not {expected}"
            );
        }
    }
    Ok(())
}

/// Holds the logits of a few hundred rows, from the first to the last, to the reference.
pub(super) fn check_logits(head: &Head, hidden: &[f32], found: &[f32], exact: bool) -> Result<()> {
    let rows = head.table().rows();
    let checked = (0..rows).step_by(rows.div_ceil(251)).chain([rows - 1]);
    let pairs = checked.flat_map(|row| found[row..].iter().step_by(rows).copied().zip(logits(head, row, hidden)));
    let format = head.table().format();
    let rounds = !exact && (format.code_span().is_some() || format.may_round());
    check("the logits", pairs, if rounds { GGML } else { EXACT })
}

/// Holds drawn tokens to being among the `top_k` best of logits that have been checked, give or take their rounding.
pub(super) fn check_tokens(head: &Head, logits: &[f32], tokens: &[u32], top_k: usize, exact: bool) -> Result<()> {
    for (logits, &token) in logits.chunks_exact(head.table().rows()).zip(tokens) {
        let slack = if exact { EXACT } else { GGML } as f32 * largest(Isa::best(), logits);
        let better = logits[..head.tokens()].iter().filter(|&&logit| logit > logits[token as usize] + slack).count();
        ensure!(better < top_k, Device, "token {token} was drawn, but {better} are better, with a top-k of {top_k}");
    }
    Ok(())
}

/// After a fault, answers and times would be the CPU's under the GPU's name.
pub(super) fn check_no_fault(vocab: &crate::Vocabulary) -> Result<()> {
    vocab.fault().map_or(Ok(()), |fault| Err(fault.clone()))
}
