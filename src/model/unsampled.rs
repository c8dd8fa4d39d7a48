//! The ids of a head that are never drawn: its padding, and those that the model suppresses.

use super::header::Container;
use super::settings::Settings;
use super::tensors::Tensors;
use super::{gguf, keys};
use crate::error::{ErrorKind, Result, ensure, error};
use crate::table::{Head, Unknown};

/// Marks the rows past the tokenizer's count, or past `unpadded`, as padding. A tokenizer may have tokens that the head
/// lacks.
pub(super) fn with_padding(
    source: &dyn Tensors,
    head: Head,
    reads_tokenizer: bool,
    unpadded: Option<u64>,
) -> Result<Head> {
    let rows = head.all_rows() as u64;
    let listed = match source.container() {
        Container::Gguf => Ok(gguf::token_count(source.settings())?),
        _ if reads_tokenizer => source.token_count(),
        _ => Ok(None),
    };
    match listed {
        Ok(listed) => {
            let listed = listed.map(|count| {
                special_ids(source).into_iter().filter(|&id| id < rows).fold(count, |count, id| count.max(id + 1))
            });
            let tokens = listed.into_iter().chain(unpadded).filter(|&count| count > 0).fold(rows, u64::min);
            head.with_tokens(tokens as usize)
        }
        Err(error) if error.kind() == ErrorKind::Cancelled => Err(error),
        Err(error) => Ok(head.doubting([Unknown::TokenCount.because(error)])),
    }
}

/// The ids that the settings have `generate` give, which are tokens even if the tokenizer's files lack them.
fn special_ids(source: &dyn Tensors) -> Vec<u64> {
    let generation = source.generation().and_then(|(_, settings)| settings.ok());
    let mut ids = Vec::new();
    for (key, value) in generation.iter().chain([source.settings()]).flat_map(Settings::entries) {
        if ["eos_token_id", "forced_bos_token_id", "forced_eos_token_id"].contains(&key) {
            let listed = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            ids.extend(listed.iter().filter_map(|id| id.as_u64()));
        }
    }
    ids
}

pub(super) fn with_suppressed(source: &dyn Tensors, head: Head) -> Head {
    if source.container() == Container::Gguf {
        return head.with_suppressed(gguf::suppressed(source.settings()));
    }
    let (file, settings) = source.generation().unwrap_or_else(|| ("config.json", Ok(source.settings().clone())));
    match settings.and_then(|settings| suppressed(&settings)).map_err(|error| error.within(file)) {
        Ok(ids) => head.with_suppressed(ids.into_iter()),
        Err(error) => head.doubting([Unknown::SuppressedTokens.because(error)]),
    }
}

/// What transformers' `generate` bans at every step: `suppress_tokens`, and each bad word of one token that does not end a
/// text.
fn suppressed(settings: &Settings) -> Result<Vec<u32>> {
    let value =
        |key: &str| settings.entries().find(|(own, value)| *own == key && !value.is_null()).map(|(_, value)| value);
    let is_list = value("suppress_tokens").is_none_or(|value| value.is_array());
    ensure!(is_list, Model, "suppress_tokens is not a list of ids");
    let is_biased = value("sequence_bias").is_some_and(|biases| keys::is_set("sequence_bias", biases));
    ensure!(!is_biased, Unsupported, "it has a sequence_bias, which bookend does not apply");
    let ends_text =
        |id: &serde_json::Value| value("eos_token_id") == Some(id) || settings.list("eos_token_id").contains(id);
    let words = settings.list("bad_words_ids").iter().filter_map(|word| match &word.as_array()?[..] {
        [id] if !ends_text(id) => Some(id),
        _ => None,
    });
    let mut ids = Vec::new();
    for id in settings.list("suppress_tokens").iter().chain(words) {
        let id = id.as_i64().ok_or_else(|| error!(Model, "it bans {:.80}, which is no id", id.to_string()))?;
        ids.extend(u32::try_from(id));
    }
    Ok(ids)
}
