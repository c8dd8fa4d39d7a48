//! What a peft adapter does to the two ends: whole tables in their place, new rows for some tokens, and LoRA.
//!
//! An end that the adapter changes in any other way is refused.

mod merge;
mod parts;

use self::parts::Parts;
use super::names::{EMBEDDING, HEAD};
use super::tables;
use super::tensors::{Tensors, vector};
use crate::error::{Result, error};
use crate::table::Table;

/// The two ends' weights, the embedding's first.
pub(super) struct Weights {
    pub tables: [Result<Table>; 2],
    pub bias: Option<Vec<f32>>,
}

/// Applies the adapter, if there is one. `own` is each end's tensor, where it has one to itself. With `is_tied`, the model
/// holds one table for both.
pub(super) fn apply(
    source: &mut dyn Tensors,
    own: [Option<&str>; 2],
    is_tied: bool,
    base: Weights,
    notes: &mut Vec<String>,
) -> Weights {
    let parts = [(&EMBEDDING, own[0]), (&HEAD, own[1])].map(|(role, own)| Parts::of(source, role, own));
    if parts.iter().all(|parts| parts.as_ref().is_ok_and(Parts::is_empty)) {
        return base;
    }
    let Weights { tables: [embedding, head], mut bias } = base;
    let [for_embedding, for_head] = parts;
    let mut adapt = |table: Result<Table>, ours: &Result<Parts>, theirs: &Result<Parts>| {
        let (table, ours) = (table?, ours.as_ref().map_err(Clone::clone)?);
        let theirs = is_tied.then(|| theirs.as_ref().map_err(Clone::clone)).transpose()?;
        adapted(source, table, ours, theirs, notes)
    };
    let embedding = adapt(embedding, &for_embedding, &for_head);
    let head = adapt(head, &for_head, &for_embedding).and_then(|table| {
        bias = adapted_bias(source, bias.take(), for_head.as_ref().map_err(Clone::clone)?)?;
        Ok(table)
    });
    let head = match (&embedding, head) {
        (Ok(embedding), Ok(head)) if embedding.equals(&head) => Ok(embedding.clone()),
        (_, head) => head,
    };
    Weights { tables: [embedding, head], bias }
}

/// `theirs` are the other end's parts, if the two are tied.
fn adapted(
    source: &mut dyn Tensors,
    base: Table,
    ours: &Parts,
    theirs: Option<&Parts>,
    notes: &mut Vec<String>,
) -> Result<Table> {
    // peft copies a module that it is told to save, which unties it. Other weights are loaded into the table in place.
    let shared = theirs.filter(|_| !ours.is_copy);
    let table = match ours.weights().or(shared.and_then(Parts::weights_in_place)) {
        Some(name) => tables::table(source, name, Some(base.width() as u64))?,
        None => base.clone(),
    };
    if table.width() != base.width() {
        return Err(error!(
            Model,
            "the adapter's {} is {} wide, but the model's is {}",
            ours.role.what,
            table.width(),
            base.width()
        ));
    }
    // A tied head follows the embedding's new rows.
    let followed = shared.filter(|theirs| *ours.role == HEAD && !theirs.is_copy);
    let with_rows = [Some(ours), followed].into_iter().flatten().find(|parts| parts.new_rows().is_some());
    if with_rows.is_none() && ours.lora().is_none() {
        return Ok(table);
    }
    let mut weights = tables::held(source, table.clone())?.decoded()?;
    with_rows.map_or(Ok(()), |parts| merge::new_rows(source, parts, &mut weights, table.width()))?;
    merge::lora(source, ours, &mut weights, table.width())?;
    notes.push(format!("the {} is held as f32, with the adapter merged in", ours.role.what));
    Ok(Table::from_f32(weights, table.rows(), table.width())?.named(table.name().unwrap_or_default()))
}

fn adapted_bias(source: &mut dyn Tensors, base: Option<Vec<f32>>, parts: &Parts) -> Result<Option<Vec<f32>>> {
    let bias = parts.bias().map(|name| vector(source, name)).transpose()?.or(base);
    merge::lora_bias(source, parts, bias)
}
