//! Runs every operation, format, device and kernel variant against the f64 reference.
//!
//! lavapipe takes a second or two to compile each shader, so by default every format and every operation runs on one GPU
//! target. With `BOOKEND_SWEEP` set, they run in all their combinations on three.

#[cfg(feature = "gpu")]
mod automatic;
#[cfg(feature = "gpu")]
mod calls;
#[cfg(feature = "gpu")]
mod classes;
#[cfg(feature = "gpu")]
mod counted;
mod decoders;
#[cfg(feature = "gpu")]
mod drivers;
mod exact_tokens;
mod faults;
mod gathers;
#[cfg(feature = "gpu")]
#[path = "../suite/no_adapter.rs"]
mod no_adapter;
mod panels;
#[cfg(feature = "gpu")]
mod placements;
#[cfg(feature = "gpu")]
mod proofs;
mod properties;
mod sampling;
mod screening;
#[cfg(feature = "gpu")]
mod shaders;
mod shapes;
mod sketch_lifecycle;
mod targets;
mod training;
#[cfg(feature = "gpu")]
mod variants;

use targets::Target;

use crate::bench::reference;
use crate::{Embedding, Head, Model, Table, Vocabulary};

/// The relative error allowed where states are rounded to 16 bits. ggml's is about 5e-3.
const ROUNDED_TO_16_BITS: f64 = 2e-4;

/// The relative error to expect from rounding each 32 values of a state to bytes, as ggml does.
fn byte_rounding_error(head: &Head, state: &[f32], logits: &[f64]) -> f64 {
    let rows = head.table().view(0..head.table().rows());
    let squares = |values: &[f32]| values.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
    let step = |values: &[f32]| f64::from(values.iter().fold(0.0, |most, value| value.abs().max(most))) / 127.0;
    let variance = |row| -> f64 {
        let weights = rows.decode_reference(row);
        weights
            .chunks(32)
            .zip(state.chunks(32))
            .map(|(weights, values)| squares(weights) * step(values).powi(2) / 12.0)
            .sum()
    };
    let norm: f64 = logits.iter().map(|logit| logit * logit).sum();
    f64::from(head.scale()) * ((0..logits.len()).map(variance).sum::<f64>() / norm.max(f64::MIN_POSITIVE)).sqrt()
}

/// How far the error over a table's logits can be above its expectation by chance, once in a million times. It is a chi
/// variable, by Wilson and Hilferty's approximation. Its variance has two terms: the state's errors, which all rows
/// share, and the rows.
fn chance_factor(table: &Table) -> f64 {
    let ninth = 2.0 / 9.0 * (1.0 / table.width() as f64 + 1.0 / table.rows() as f64);
    (1.0 - ninth + 4.75 * ninth.sqrt()).powf(1.5)
}

fn is_sweep() -> bool {
    std::env::var_os("BOOKEND_SWEEP").is_some()
}

/// `all` in a sweep, and otherwise `few`.
fn swept<'a, T>(few: &'a [T], all: &'a [T]) -> &'a [T] {
    if is_sweep() { all } else { few }
}

fn tied(table: Table) -> Model {
    Model::from_tables(Some(Embedding::new(table.clone())), Some(Head::new(table))).unwrap()
}

fn headed(head: Head) -> Model {
    Model::from_tables(None, Some(head)).unwrap()
}

#[cfg(feature = "gpu")]
fn rows_on_gpu(vocab: &Vocabulary) -> &crate::gpu::ops::project::GpuHead {
    vocab.parts().head[0].gpu.as_ref().map(|on_gpu| &on_gpu.rows).unwrap()
}

/// The outputs start as NaN, so one that is not written shows. A fallback to the CPU fails the test.
fn project(vocab: &Vocabulary, hidden: &[f32]) -> Vec<f32> {
    let mut logits = vec![f32::NAN; hidden.len() / vocab.model().width() * vocab.model().rows()];
    vocab.project(hidden, &mut logits).unwrap();
    assert!(vocab.fault().is_none(), "{:?}", vocab.fault());
    logits
}

fn embed(vocab: &Vocabulary, ids: &[u32]) -> Vec<f32> {
    let mut rows = vec![f32::NAN; ids.len() * vocab.model().width()];
    vocab.embed(ids, &mut rows).unwrap();
    assert!(vocab.fault().is_none(), "{:?}", vocab.fault());
    rows
}

/// The reference logits, as `[token][row]`.
fn expected_logits(head: &Head, hidden: &[f32]) -> Vec<Vec<f64>> {
    let mut tokens = vec![Vec::new(); hidden.len() / head.table().width()];
    for row in 0..head.table().rows() {
        tokens.iter_mut().zip(reference::logits(head, row, hidden)).for_each(|(logits, logit)| logits.push(logit));
    }
    tokens
}

impl Target {
    /// Holds each token's logits to the reference by itself, so that one bad token cannot hide among good ones.
    #[track_caller]
    fn check_logits(&self, vocab: &Vocabulary, hidden: &[f32]) {
        let head = vocab.model().head().unwrap();
        let (table, found) = (head.table(), project(vocab, hidden));
        let batch = hidden.len() / table.width();
        for (token, (found, expected)) in found.chunks(table.rows()).zip(expected_logits(head, hidden)).enumerate() {
            let state = &hidden[token * table.width()..][..table.width()];
            let tolerance = match self.may_round(table.format()) {
                true if table.format().takes_scales() => ROUNDED_TO_16_BITS,
                true => byte_rounding_error(head, state, &expected) * chance_factor(table),
                false => reference::EXACT,
            };
            let error = reference::relative_error(found.iter().copied().zip(expected));
            assert!(error <= tolerance, "{self}, {table:?}, token {token} of {batch}: relative error {error:e}");
        }
    }

    #[track_caller]
    fn check_rows(&self, vocab: &Vocabulary, ids: &[u32]) {
        let embedding = vocab.model().embedding().unwrap();
        if let Err(error) = reference::check_rows(embedding, ids, &embed(vocab, ids)) {
            panic!("{self}, {:?}: {error}", embedding.table());
        }
    }
}
