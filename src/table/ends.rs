//! A table together with what a model does around it.

use std::ops::Range;
use std::sync::Arc;

use kernels::gather::Source;

use super::{Doubt, Table, Unknown};
use crate::error::{Result, ensure};

/// The input end of a model: an id gives `scale * row`.
#[derive(Clone, Debug)]
pub struct Embedding {
    table: Table,
    scale: f32,
    first_id: usize,
    /// The rows of the whole table, of which this may be a slice.
    all_rows: usize,
    doubts: Vec<Doubt>,
}

impl Embedding {
    /// An embedding that returns the table's rows as they are.
    pub fn new(table: Table) -> Self {
        Embedding { all_rows: table.rows(), table, scale: 1.0, first_id: 0, doubts: Vec::new() }
    }

    /// Sets the factor on every row, such as Gemma's square root of the width. If the checkpoint left that unknown, the
    /// embedding can then be used.
    ///
    /// # Errors
    /// If the scale is not finite.
    pub fn with_scale(self, scale: f32) -> Result<Self> {
        ensure!(scale.is_finite(), Input, "the embedding scale is {scale}; it must be finite");
        Ok(Embedding { scale, doubts: Vec::new(), ..self })
    }

    pub(crate) fn doubting(self, doubts: Vec<Doubt>) -> Self {
        Embedding { doubts, ..self }
    }

    pub(crate) fn doubts(&self) -> &[Doubt] {
        &self.doubts
    }

    /// Fails unless its rows would be the model's.
    pub(crate) fn check(&self) -> Result<()> {
        self.doubts.first().map_or_else(|| self.table.check_unchanged(), |doubt| Err(doubt.error.clone()))
    }

    /// The same, over a table of the same shape if one is given.
    pub(crate) fn with_table(self, table: Option<Table>) -> Self {
        Embedding { table: table.unwrap_or(self.table), ..self }
    }

    /// The weights.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The token ids of its rows. They start at zero unless it came from [`Model::slice`](crate::Model::slice).
    pub fn ids(&self) -> Range<usize> {
        self.first_id..self.first_id + self.table.rows()
    }

    pub(crate) fn all_rows(&self) -> usize {
        self.all_rows
    }

    /// Its rows, for the CPU to gather from.
    pub(crate) fn source(&self) -> Source<'_> {
        Source::new(self.table.view(0..self.table.rows()), self.first_id, self.scale)
    }

    /// The part for some of its ids.
    pub(crate) fn slice(&self, ids: Range<usize>) -> Self {
        let table = self.table.slice(ids.start - self.first_id..ids.end - self.first_id);
        Embedding { table, first_id: ids.start, ..self.clone() }
    }

    /// The factor on every row.
    pub fn scale(&self) -> f32 {
        self.scale
    }
}

/// The output end of a model: a row's logit is `scale * dot(row, hidden) + bias[row]`, and with a soft-cap,
/// `cap * tanh(that / cap)`.
///
/// ```
/// use bookend::{Head, Table};
///
/// let table = Table::from_f32(vec![1.0, 0.0, 0.0, 1.0], 2, 2)?;
/// let head = Head::new(table).with_bias(vec![0.5, -0.5])?.with_soft_cap(Some(30.0))?;
/// assert_eq!(head.soft_cap(), Some(30.0));
/// # Ok::<(), bookend::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Head {
    table: Table,
    scale: f32,
    /// Slices share it, so it comes with the id of its first value.
    bias: Option<(Arc<[f32]>, usize)>,
    soft_cap: Option<f32>,
    first_id: usize,
    /// The rows of the whole table, of which this may be a slice.
    all_rows: usize,
    tokens: usize,
    /// Ids that are never sampled, sorted.
    suppressed: Arc<[u32]>,
    /// Whether its bias marks ids that it has no row for. A soft-cap would give those a finite logit.
    has_absent_ids: bool,
    doubts: Vec<Doubt>,
}

impl Head {
    /// A head that returns plain dot products.
    pub fn new(table: Table) -> Self {
        Head {
            all_rows: table.rows(),
            tokens: table.rows(),
            table,
            scale: 1.0,
            bias: None,
            soft_cap: None,
            first_id: 0,
            suppressed: Arc::default(),
            has_absent_ids: false,
            doubts: Vec::new(),
        }
    }

    pub(crate) fn doubting(mut self, doubts: impl IntoIterator<Item = Doubt>) -> Self {
        self.doubts.extend(doubts);
        self
    }

    /// The caller has stated these.
    fn settling(mut self, known: &[Unknown]) -> Self {
        self.doubts.retain(|doubt| !known.contains(&doubt.unknown));
        self
    }

    pub(crate) fn doubts(&self) -> &[Doubt] {
        &self.doubts
    }

    /// Fails unless its logits would be the model's.
    pub(crate) fn check(&self) -> Result<()> {
        let doubt = self.doubts.iter().find(|doubt| doubt.unknown.bears_on_logits());
        doubt.map_or_else(|| self.table.check_unchanged(), |doubt| Err(doubt.error.clone()))
    }

    /// Fails unless it is known which of its ids may be chosen.
    pub(crate) fn check_tokens(&self) -> Result<()> {
        let doubt = self.doubts.iter().find(|doubt| !doubt.unknown.bears_on_logits());
        doubt.map_or(Ok(()), |doubt| Err(doubt.error.clone()))
    }

    /// Sets the factor on every dot product. A model's scales on the hidden state and on the logits both go here.
    ///
    /// Where a checkpoint leaves this, the soft-cap or the token count unknown, using the head is an error until it is set.
    ///
    /// # Errors
    /// If the scale is not finite.
    pub fn with_scale(self, scale: f32) -> Result<Self> {
        ensure!(scale.is_finite(), Input, "the logit scale is {scale}; it must be finite");
        Ok(Head { scale, ..self }.settling(&[Unknown::LogitScale, Unknown::LogitScaleOrCap]))
    }

    /// Sets a term to add for each row.
    ///
    /// # Errors
    /// If there is not one value for each row.
    pub fn with_bias(self, bias: impl Into<Arc<[f32]>>) -> Result<Self> {
        let bias = bias.into();
        let (values, rows) = (bias.len(), self.table.rows());
        ensure!(values == rows, Input, "the bias has {values} values, but the head has {rows} rows");
        Ok(Head { bias: Some((bias, self.first_id)), ..self })
    }

    /// Says that only the ids below `tokens` are tokens. The rows past that are padding: `project` still gives their
    /// logits, but they are never sampled.
    ///
    /// # Errors
    /// If that is zero, or more than the rows.
    pub fn with_tokens(self, tokens: usize) -> Result<Self> {
        let rows = self.all_rows;
        ensure!(
            (1..=rows).contains(&tokens),
            Input,
            "the token count is {tokens}; it must be from 1 to the head's {rows} rows"
        );
        Ok(Head { tokens, ..self }.settling(&[Unknown::TokenCount]))
    }

    /// Bans ids from every sampler. Those past the rows are left out.
    pub(crate) fn with_suppressed(self, ids: impl Iterator<Item = u32>) -> Self {
        let mut ids: Vec<_> = ids.filter(|&id| (id as usize) < self.all_rows).collect();
        ids.sort_unstable();
        ids.dedup();
        Head { suppressed: ids.into(), ..self }
    }

    pub(crate) fn suppressed(&self) -> &[u32] {
        &self.suppressed
    }

    /// Sets or removes the soft-cap.
    ///
    /// # Errors
    /// If the cap is not finite and above zero.
    pub fn with_soft_cap(self, soft_cap: Option<f32>) -> Result<Self> {
        if let Some(cap) = soft_cap {
            ensure!(cap.is_normal() && cap > 0.0, Input, "the soft-cap is {cap}; it must be finite and above zero");
            ensure!(!self.has_absent_ids, Unsupported, "bookend cannot apply a soft-cap to a draft's head with d2t");
        }
        Ok(Head { soft_cap, ..self }.settling(&[Unknown::SoftCap, Unknown::LogitScaleOrCap]))
    }

    pub(crate) fn with_absent_ids(self) -> Self {
        Head { has_absent_ids: true, ..self }
    }

    /// The same, over a table of the same shape if one is given.
    pub(crate) fn with_table(self, table: Option<Table>) -> Self {
        Head { table: table.unwrap_or(self.table), ..self }
    }

    /// The weights.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The token ids of its rows. They start at zero unless it came from [`Model::slice`](crate::Model::slice).
    pub fn ids(&self) -> Range<usize> {
        self.first_id..self.first_id + self.table.rows()
    }

    /// Its ids that are no padding.
    pub(crate) fn token_ids(&self) -> Range<usize> {
        self.first_id..self.ids().end.min(self.tokens)
    }

    /// The bytes of this many of its rows.
    pub(crate) fn bytes_of_rows(&self, rows: usize) -> u64 {
        (u128::from(self.table.size()) * rows as u128 / self.table.rows() as u128) as u64
    }

    /// The part for some of its ids.
    pub(crate) fn slice(&self, ids: Range<usize>) -> Self {
        if ids == self.ids() {
            return self.clone();
        }
        let rows = ids.start - self.first_id..ids.end - self.first_id;
        Head { table: self.table.slice(rows), first_id: ids.start, ..self.clone() }
    }

    /// The factor on every dot product.
    pub fn scale(&self) -> f32 {
        self.scale
    }

    /// The number of the model's ids that are no padding: from its tokenizer where that is known, and else all.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    pub(crate) fn all_rows(&self) -> usize {
        self.all_rows
    }

    /// The term added for each row.
    pub fn bias(&self) -> Option<&[f32]> {
        let (values, first_id) = self.bias.as_ref()?;
        Some(&values[self.first_id - first_id..][..self.table.rows()])
    }

    /// The bound that logits approach.
    pub fn soft_cap(&self) -> Option<f32> {
        self.soft_cap
    }
}
