//! What a few families do to their heads, beyond a scale and a soft-cap.

use super::family::Quirk;
use super::header::Container;
use super::identity::Identity;
use super::tensors::{self, Tensors};
use super::{names, tables};
use crate::error::{Result, error};
use crate::memory;
use crate::table::{Head, Unknown};

/// The ids of Chameleon's image tokens, which llama.cpp takes as fixed.
const GGUF_IMAGE_TOKENS: std::ops::Range<u64> = 4..8196;

/// The tensor in the head's module that a quirk reads.
pub(super) fn part_of_head(quirk: Option<Quirk>) -> Option<&'static str> {
    if let Some(Quirk::ScalesRows(part, _)) = quirk { Some(part) } else { None }
}

/// Whether a quirk is a factor on a head's rows, which a second head may or may not have.
pub(super) fn changes_head(quirk: Option<Quirk>) -> bool {
    matches!(quirk, Some(Quirk::NormalisesRowsUnless(_) | Quirk::ScalesRows(..)))
}

/// `name` is the head's own tensor, if it has one.
pub(super) fn apply(source: &mut dyn Tensors, identity: &Identity, head: Head, name: Option<&str>) -> Result<Head> {
    let table = head.table().clone();
    match identity.family.and_then(|family| family.quirk) {
        Some(Quirk::NormalisesRowsUnless([least, most])) if !(least..=most).contains(&table.rows()) => {
            let table = tables::held(source, table)?;
            Ok(head.with_table(Some(table.with_row_factors(table.inverse_lengths()?)?)))
        }
        Some(Quirk::ScalesRows(part, factor)) => {
            let factor =
                identity.factor(factor, table.width(), false).map_err(|error| error.in_file(identity.origin))?;
            let mut factors = tensors::vector(source, &names::sibling(name.unwrap_or("lm_head"), part))?;
            factors.iter_mut().for_each(|each| *each *= factor);
            Ok(head.with_table(Some(table.with_row_factors(factors)?)))
        }
        Some(Quirk::BakedWithNoRecord) if name.is_none() => {
            Ok(head.doubting([Unknown::LogitScale.because("a tied GGUF of this family does not record it")]))
        }
        Some(Quirk::MasksImageTokens) => {
            let mut bias = head.bias().map_or_else(|| memory::filled(0.0, table.rows()), memory::copied)?;
            for id in image_tokens(source)?.into_iter().filter(|&id| id < table.rows() as u64) {
                bias[id as usize] = f32::NEG_INFINITY;
            }
            head.with_bias(bias)
        }
        Some(Quirk::HeadInParts) if identity.has_narrow_tables() => Err(error!(
            Unsupported,
            "this family's head is its embedding and a second tensor, which bookend does not join"
        )),
        _ => Ok(head),
    }
}

fn image_tokens(source: &dyn Tensors) -> Result<Vec<u64>> {
    if source.container() == Container::Gguf {
        return Ok(GGUF_IMAGE_TOKENS.collect());
    }
    let ids = source.settings().section("vocabulary_map")?.unwrap_or_default();
    Ok(ids.entries().filter(|(token, _)| token.starts_with("IMGIMG")).filter_map(|(_, id)| id.as_u64()).collect())
}
