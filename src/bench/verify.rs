//! Making each kind of call once, and holding its answer to the reference.

use half::f16;

use super::reference::{self, check, check_no_fault};
use crate::error::Result;
use crate::table::Layout;
use crate::{
    Engine, Format, Lookup, Optimizer, Precision, RowLayout, Sampler, SparseGradient, Table, TrainableTable, Value,
    Vocabulary,
};

pub(super) const RATE: f64 = 1e-2;

pub(super) async fn rows<T: Value>(
    vocab: &Vocabulary,
    lookup: &Lookup,
    layout: RowLayout,
    out: &mut [T],
    widen: fn(T) -> f32,
) -> Result<()> {
    let (embedding, ways) = (vocab.model().embedding()?, lookup.bags().ways);
    let (grid, _) = layout.reach("out", T::FORMAT, lookup.tokens(), embedding.table().width())?;
    vocab.embed_into_async(lookup, layout, out).await?;
    check_no_fault(vocab)?;
    let step = if grid.channel_first { grid.stride } else { 1 };
    let found = |token: usize| {
        out[grid.part(token..token + 1).offset..].iter().step_by(step).take(grid.width).map(|&value| widen(value))
    };
    let found: Vec<_> = (0..grid.tokens).flat_map(found).collect();
    if (ways, T::FORMAT) == (1, Format::F32) {
        return reference::check_rows(embedding, lookup.rows(), &found);
    }
    let expected = lookup.rows().chunks(ways).flat_map(|bag| {
        let rows: Vec<_> = bag.iter().map(|&id| reference::row(embedding, id)).collect();
        (0..grid.width).map(move |column| rows.iter().map(|row| f64::from(row[column])).sum())
    });
    let expected = expected.map(|sum: f64| if T::FORMAT == Format::F16 { f16::from_f64(sum).to_f64() } else { sum });
    let tolerance = if T::FORMAT == Format::F32 { reference::EXACT } else { f16::EPSILON.to_f64() };
    check("the rows", found.into_iter().zip(expected), tolerance)
}

pub(super) async fn logits(vocab: &Vocabulary, hidden: &[f32], logits: &mut [f32]) -> Result<()> {
    vocab.project_async(hidden, logits).await?;
    check_no_fault(vocab)?;
    reference::check_logits(vocab.model().head()?, hidden, logits, vocab.precision == Precision::Exact)
}

/// Each token must be among the `top_k` best.
pub(super) async fn draws(vocab: &Vocabulary, hidden: &[f32], samplers: &mut [Sampler], top_k: usize) -> Result<()> {
    let mut found = vec![0.0; samplers.len() * vocab.model().rows()];
    logits(vocab, hidden, &mut found).await?;
    let tokens = vocab.sample_batch_async(hidden, samplers).await?;
    check_no_fault(vocab)?;
    reference::check_tokens(vocab.model().head()?, &found, &tokens, top_k, vocab.precision == Precision::Exact)
}

/// From channel-first gradients.
pub(super) async fn gradient(
    engine: &Engine,
    lookup: &Lookup,
    gradients: &[f32],
    shape: Layout,
) -> Result<SparseGradient> {
    let (Layout { rows, width, .. }, layout) = (shape, RowLayout::CHANNEL_FIRST);
    let sparse = engine.sparse_gradient_async(lookup, gradients, layout, [rows, width]).await?;
    let mut sums = vec![0.0; sparse.rows().len()];
    for (token, id) in lookup.rows().iter().enumerate() {
        let sums = sums.iter_mut().skip(sparse.ids().partition_point(|other| other < id) * width);
        sums.zip(gradients[token..].iter().step_by(lookup.tokens())).for_each(|(sum, &term)| *sum += f64::from(term));
    }
    check("the gradients", sparse.rows().iter().copied().zip(sums), reference::EXACT).map(|()| sparse)
}

/// Adam's first step is the rate times the gradient's sign, but for epsilon.
pub(super) async fn update(engine: &Engine, source: &Table, sparse: &SparseGradient) -> Result<TrainableTable> {
    let (mut table, mut moved) = (engine.trainable_async(source).await?, vec![0.0f32; sparse.rows().len()]);
    table.step_async(sparse, Optimizer::adam(RATE)).await?;
    table.embed_into_async(&Lookup::new(sparse.ids()), RowLayout::TOKEN_FIRST, &mut moved).await?;
    let before = sparse.ids().iter().flat_map(|&id| source.view(0..source.rows()).decode_reference(id as usize));
    let step = |gradient: f64| RATE * gradient / (gradient.abs() + 1e-8 / 0.001f64.sqrt());
    let expected = before.zip(sparse.rows()).map(|(weight, &gradient)| f64::from(weight) - step(gradient.into()));
    check("the updated rows", moved.into_iter().zip(expected), reference::EXACT).map(|()| table)
}
