//! Which of a checkpoint's tensors are its embedding, its head and its bias: by the ends of their names and by their
//! shapes, whatever wraps them.

use super::family::lists;
use super::identity::Identity;
use super::names::{self, EMBEDDING, HEAD, Role, before, is_in_a_layer, is_in_other_tower};
use super::tables;
use super::tensors::Tensors;
use crate::error::{Error, ErrorKind, Result, error};

/// Besides a head's own `bias`.
const BIAS_ENDS: &str = "final_logits_bias predictions.bias embedding_decoder.bias";

/// Tensor names, given by the caller or found.
#[derive(Clone, Debug, Default)]
pub(super) struct Chosen {
    pub embedding: Option<String>,
    pub head: Option<String>,
    pub bias: Option<String>,
}

/// The tensor of an end, or why there is no telling which it is. `None` where nothing could be it.
pub(super) type Found = Option<Result<String>>;

struct Candidate {
    name: String,
    is_sure: bool,
    in_other_tower: bool,
    /// Lower is likelier, and two that are equal cannot be told apart.
    rank: [usize; 3],
}

impl Role {
    fn candidate(&self, name: &str) -> Option<Candidate> {
        let module = names::outer_module_of(name);
        let (order, start) = self.place(module)?;
        // With nothing before them, these are GGUF's and Meta's head, and Whisper's.
        let is_sure = order < self.sure.split(' ').count() || ["output", "proj_out"].contains(&module);
        let is_usual = start.split_terminator('.').all(names::is_usual_part);
        let is_encoders = start.split('.').any(|part| part.ends_with("encoder"));
        let among_usual = if is_usual { order * 1000 + start.len() } else { usize::MAX };
        let rank = [usize::from(is_encoders), usize::from(!is_sure), among_usual];
        Some(Candidate { name: name.into(), is_sure, in_other_tower: is_in_other_tower(start), rank })
    }

    fn either(&self, first: &str, second: &str) -> Error {
        error!(Model, "the {} could be {first:?} or {second:?}; name it by hand, with {}", self.what, self.by_hand())
    }

    fn perhaps(&self, name: &str) -> Error {
        let (what, way) = (self.what, self.by_hand());
        error!(Model, "the model has no {what} under a known name; if it is {name:?}, say so with {way}")
    }
}

struct Search<'a> {
    source: &'a mut dyn Tensors,
    identity: &'a Identity,
    /// Of the tensors outside the layers.
    names: Vec<String>,
}

impl Search<'_> {
    /// `None` for what is no table, or is in a shard that is not there.
    fn shape(&mut self, name: &str) -> Option<[u64; 2]> {
        tables::shape(self.source, name, self.identity.table_width()).ok()
    }

    fn fits_settings(&mut self, name: &str) -> Option<bool> {
        self.shape(name).map(|shape| self.identity.contradiction(name, shape).is_none())
    }

    /// Whether a tensor under a name that is only likely has a table's shape, given a candidate for the other end.
    fn is_plausible(&mut self, name: &str, other: Option<&str>) -> bool {
        let [rows, width] = match tables::shape(self.source, name, self.identity.table_width()) {
            Ok(shape) => shape,
            // Opening it then says what is wrong.
            Err(error) => return matches!(error.kind(), ErrorKind::Io | ErrorKind::Cancelled),
        };
        let by_settings = self.identity.vocab_size().is_some() && self.fits_settings(name) == Some(true);
        // The two ends may differ by a few special tokens.
        let is_like = |other: [u64; 2]| other[1] == width && other[0].abs_diff(rows) <= rows / 2;
        by_settings || other.and_then(|other| self.shape(other)).map_or(self.identity.vocab_size().is_none(), is_like)
    }

    fn choose(&mut self, role: &Role, candidates: &[Candidate], other: Option<&str>) -> Option<Result<String>> {
        let mut ranked = Vec::new();
        for Candidate { name, is_sure, rank, .. } in candidates {
            if *is_sure || self.is_plausible(name, other) {
                // Finding a shape may take a request, so one that stands alone is not looked at.
                let misfits = candidates.len() > 1 && self.fits_settings(name) == Some(false);
                ranked.push(((misfits, *rank), name));
            }
        }
        let (best, first) = *ranked.iter().min()?;
        Some(match ranked.iter().find(|&&(rank, name)| rank == best && name != first) {
            Some((_, second)) => Err(role.either(first, second)),
            None => Ok(first.clone()),
        })
    }

    /// A tensor in a module that is named as an embedding, which a lone head then does not stand in for.
    fn part_of_embedding(&self) -> Option<&str> {
        let is_part = |name: &str| name.split('.').any(|part| part != "shared" && lists(EMBEDDING.sure, part));
        let is_ours =
            |name: &str| self.identity.tied != Some(true) || !(is_in_other_tower(name) || is_in_a_layer(name));
        self.source.names().into_iter().find(|name| is_part(name) && is_ours(name))
    }

    /// The tensors under unknown names that have the shape of the only table that was found.
    fn twins(&mut self, table: &str) -> Vec<String> {
        let Some(shape) = self.shape(table) else { return Vec::new() };
        let is_unknown = |name: &String| {
            let is_known = EMBEDDING.candidate(name).or_else(|| HEAD.candidate(name)).is_some();
            let is_other = is_in_other_tower(name)
                || name.split('.').any(names::is_pefts)
                || name.contains("pos")
                || name.contains("wpe");
            let is_weights = names::module_of(name) != name || !name.contains('.');
            name != table && is_weights && !is_known && !is_other
        };
        let unknown: Vec<_> = self.names.iter().filter(|name| is_unknown(name)).cloned().collect();
        unknown.into_iter().filter(|name| self.shape(name) == Some(shape)).collect()
    }
}

/// The tensors of the embedding and the head, but for those that the caller has `chosen`.
pub(super) fn tables(source: &mut dyn Tensors, identity: &Identity, chosen: &Chosen) -> [Found; 2] {
    let names: Vec<_> = source.names().into_iter().filter(|name| !is_in_a_layer(name)).map(String::from).collect();
    let roles = [&EMBEDDING, &HEAD];
    let mut candidates = roles.map(|role| Vec::from_iter(names.iter().filter_map(|name| role.candidate(name))));
    // A wrapper's own name may look like a tower's, and then every table is in one.
    let are_all_in_towers = candidates.iter().flatten().all(|candidate| candidate.in_other_tower);
    candidates.iter_mut().for_each(|all| all.retain(|candidate| are_all_in_towers || !candidate.in_other_tower));

    let mut search = Search { source, identity, names };
    let given = [&chosen.embedding, &chosen.head];
    let mut ends = [0, 1].map(|end| {
        let likeliest = candidates[1 - end].iter().min_by_key(|other| other.rank).map(|other| &other.name);
        // A likely name is not judged by another, lest a classifier's head rule out the embedding.
        let other = likeliest.filter(|_| end == 1 || candidates[1].iter().any(|other| other.is_sure));
        let other = given[1 - end].as_ref().or(other).map(String::as_str);
        given[end].clone().map(Ok).or_else(|| search.choose(roles[end], &candidates[end], other))
    });

    let lone = match &ends {
        [None, Some(Ok(head))] => Some((0, head.clone())),
        [Some(Ok(embedding)), None] if identity.tied != Some(true) => Some((1, embedding.clone())),
        _ => None,
    };
    if let Some((lacking, table)) = lone.filter(|_| given == [&None; 2]) {
        let role = roles[lacking];
        ends[lacking] = match &search.twins(&table)[..] {
            [] if lacking == 0 => search.part_of_embedding().map(|name| Err(role.perhaps(name))),
            [] => None,
            [only] => Some(Err(role.perhaps(only))),
            [first, second, ..] => Some(Err(role.either(first, second))),
        };
    }
    ends
}

/// Whether a name is that of a head's bias, and if so, whether that head is in another tower.
fn bias_in_other_tower(name: &str) -> Option<bool> {
    let of_a_head = name.strip_suffix(".bias").filter(|module| !module.ends_with(".weight"));
    let of_a_head = of_a_head.and_then(|module| HEAD.candidate(module)).map(|head| head.in_other_tower);
    let start = || BIAS_ENDS.split(' ').find_map(|end| before(name, end));
    of_a_head.or_else(|| start().map(is_in_other_tower)).filter(|_| !is_in_a_layer(name))
}

pub(super) fn is_bias(name: &str) -> bool {
    bias_in_other_tower(name) == Some(false)
}

/// The bias of the model's head of `rows` rows, whose weights are the tensor `head`, or else the embedding's.
pub(super) fn bias(source: &mut dyn Tensors, head: Option<&str>, rows: usize) -> Option<String> {
    let own = head.map(|head| names::sibling(head, "bias"));
    if let Some(own) = own.filter(|own| source.has(own)) {
        return Some(own);
    }
    let is_ours = |is_in_other: bool| !is_in_other || head.is_some_and(is_in_other_tower);
    let is_bias = |name: &&str| bias_in_other_tower(name).is_some_and(is_ours);
    let mut names: Vec<_> = source.names().into_iter().filter(is_bias).map(String::from).collect();
    // Of `predictions.bias` and `predictions.decoder.bias`, the model adds the second.
    names.sort_by_key(|name| !name.ends_with("decoder.bias"));
    // One in a shard that is missing must not pass for none.
    let has_rows = |shape: &[u64]| shape == [rows as u64] || shape == [1, rows as u64];
    names.into_iter().find(|name| source.describe(name).map_or(true, |tensor| has_rows(&tensor.shape)))
}

/// A tensor of a head that has no `weight`, and so may be packed or factored in a way that is not known.
pub(super) fn part_of_head(source: &dyn Tensors) -> Option<&str> {
    let is_part = |name: &&str| {
        let is_known = is_bias(name) || names::is_before_the_head(name) || name.split('.').any(names::is_pefts);
        (name.starts_with("output.") || HEAD.encloses(name)) && !is_known
    };
    source.names().into_iter().filter(|name| !is_in_a_layer(name)).find(is_part)
}
