//! A draft model's head, which has rows for only some of its target's tokens. The tensor `d2t` says which.

use super::header::Container;
use super::identity::Identity;
use super::names::{before, is_usual_part};
use super::tensors::Tensors;
use super::{gguf, tables};
use crate::error::{Result, ensure, error};
use crate::memory;
use crate::table::Head;

const NAMES: [&str; 2] = ["d2t", "draft_id_to_target_id"];
/// The most tokens of a target. The largest have a sixteenth of this.
const MOST_TOKENS: u64 = 1 << 22;

/// The name of the map from the rows of the tensor `head` to ids, if there is one. A map within a module is for the head there.
pub(super) fn map(source: &dyn Tensors, head: Option<&str>) -> Option<String> {
    let is_heads = |module: &str| {
        module.split_terminator('.').all(is_usual_part) || head.is_some_and(|head| head.starts_with(module))
    };
    let is_map = |name: &&str| NAMES.iter().filter_map(|end| before(name, end)).any(is_heads);
    source.names().into_iter().find(is_map).map(String::from)
}

/// The id of each row. GGUF holds the ids, and safetensors each id less its row.
fn ids(source: &mut dyn Tensors, map: &str) -> Result<Vec<i128>> {
    let (tensor, bytes) = source.fetch_small(map)?;
    let stored: Vec<i128> = match &tensor.type_name[..] {
        "I64" => bytes.bytes().as_chunks().0.iter().map(|&value| i64::from_le_bytes(value).into()).collect(),
        "I32" => bytes.bytes().as_chunks().0.iter().map(|&value| i32::from_le_bytes(value).into()).collect(),
        other => return Err(error!(Unsupported, "tensor {map:?} is {other}; expected I64 or I32")),
    };
    let step = i128::from(source.container() != Container::Gguf);
    Ok(stored.into_iter().zip(0..).map(|(value, row)| value + step * row).collect())
}

/// The target's tokens, as far as the checkpoint tells.
fn target_tokens(source: &mut dyn Tensors, identity: &Identity, map: &str, embedded: Option<usize>) -> Result<u64> {
    let reverse = map.replace("d2t", "t2d");
    let by_reverse = (reverse != map && source.has(&reverse)).then(|| source.describe(&reverse)).transpose()?;
    let by_reverse = by_reverse.and_then(|tensor| tensor.shape.first().copied());
    let counts =
        [by_reverse, identity.vocab_size(), embedded.map(|rows| rows as u64), gguf::listed_tokens(source.settings())];
    Ok(counts.into_iter().flatten().max().unwrap_or(0))
}

/// The head with a row for each of the target's ids. As in llama.cpp, an id that the draft lacks has a logit of minus
/// infinity. `embedded` is the rows of the embedding.
pub(super) fn over_target(
    source: &mut dyn Tensors,
    identity: &Identity,
    map: &str,
    head: &Head,
    embedded: Option<usize>,
) -> Result<Head> {
    let (ids, rows) = (ids(source, map)?, head.table().rows());
    ensure!(ids.len() == rows, Model, "tensor {map:?} has {} ids, but the head has {rows} rows", ids.len());
    let known = target_tokens(source, identity, map, embedded)?;
    // Some drafts' configs count only their own tokens.
    let limit = if known > rows as u64 { known } else { MOST_TOKENS };
    ensure!(limit <= MOST_TOKENS, Unsupported, "a target of {limit} tokens is past the limit of {MOST_TOKENS}");
    if let Some(id) = ids.iter().find(|&&id| !(0..limit.into()).contains(&id)) {
        return Err(error!(Model, "tensor {map:?} gives the id {id}; expected 0 to {}", limit - 1));
    }
    let places = Vec::from_iter(ids.iter().map(|&id| id as usize));
    let tokens = places.iter().map(|place| place + 1).fold(known as usize, usize::max);

    let mut bias = memory::filled(f32::NEG_INFINITY, tokens)?;
    let mut is_taken = memory::filled(false, tokens)?;
    for (row, &place) in places.iter().enumerate() {
        ensure!(!std::mem::replace(&mut is_taken[place], true), Model, "tensor {map:?} gives the id {place} twice");
        bias[place] = head.bias().map_or(0.0, |own| own[row]);
    }
    let table = tables::held(source, head.table().clone())?.spread(&places, tokens)?;
    Head::new(table).with_scale(head.scale())?.with_bias(bias)?.with_absent_ids().with_soft_cap(head.soft_cap())
}
