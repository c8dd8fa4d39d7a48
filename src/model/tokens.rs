//! How many tokens a tokenizer has, from its files. A head's rows past that are padding.

use std::collections::BTreeSet;
use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::settings::{Settings, decode_text};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::table::Plane;

/// Real files reach about 35 MB.
const MAX_BYTES: u64 = 256 << 20;

#[cfg(not(target_family = "wasm"))]
pub(super) const FILES: [&str; 5] =
    ["tokenizer.json", "vocab.json", "tokenizer_config.json", "tokenizer.model", "added_tokens.json"];

/// One past the largest id, or `None` if the files that `open` finds do not say.
pub(super) fn count(open: impl Fn(&str) -> Result<Option<Plane>>) -> Result<Option<u64>> {
    let config = read(&open, "tokenizer_config.json", Settings::from_json)?.unwrap_or_default();
    let with_specials = |parse: fn(&[u8]) -> Result<u64>| {
        let config = &config;
        move |bytes: &[u8]| Ok(parse(bytes)? + unlisted_specials(config, bytes))
    };
    let listed = match read(&open, "tokenizer.json", with_specials(tokenizer))? {
        None => read(&open, "vocab.json", with_specials(vocabulary))?,
        found => found,
    };
    let added = added_tokens(&config).map_err(|error| error.within("tokenizer_config.json"))?;
    // Tokenizer classes put tokens of their own around SentencePiece's, so its count needs the config's list of them.
    let base = if listed.is_none() && added > 0 { read(&open, "tokenizer.model", sentence_pieces)? } else { listed };
    let older = if base.is_some() && added == 0 { read(&open, "added_tokens.json", vocabulary)? } else { None };
    Ok(base.map(|base| base.max(added).max(older.unwrap_or(0))).filter(|&count| count > 0))
}

fn read<T>(
    open: impl Fn(&str) -> Result<Option<Plane>>,
    name: &str,
    parse: impl Fn(&[u8]) -> Result<T>,
) -> Result<Option<T>> {
    let parse = |file: Plane| {
        ensure!(file.len() <= MAX_BYTES, Unsupported, "its {} bytes are past the limit of {MAX_BYTES}", file.len());
        parse(file.bytes())
    };
    open(name).and_then(|file| file.map(parse).transpose()).map_err(|error| error.within(name))
}

/// The special tokens that only the config names, which transformers appends to the vocabulary in `file`.
fn unlisted_specials(config: &Settings, file: &[u8]) -> u64 {
    let quoted = |key: &str| serde_json::to_string(config.text(key).ok()??).ok();
    let specials =
        BTreeSet::from_iter(["bos_token", "eos_token", "unk_token", "pad_token"].into_iter().filter_map(quoted));
    let added = config.entries().find(|(key, _)| *key == "added_tokens_decoder").map(|(_, all)| all.to_string());
    let is_added = |token: &str| added.as_ref().is_some_and(|all| all.contains(token));
    specials.iter().filter(|token| !is_added(token) && !decode_text(file).contains(*token)).count() as u64
}

fn json<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_str(&decode_text(bytes)).map_err(|cause| Error::from_cause(ErrorKind::Model, cause))
}

fn tokenizer(bytes: &[u8]) -> Result<u64> {
    #[derive(Deserialize)]
    struct File {
        #[serde(default)]
        added_tokens: Option<Vec<Added>>,
        model: Model,
    }
    #[derive(Deserialize)]
    struct Added {
        id: u32,
    }
    #[derive(Deserialize)]
    struct Model {
        vocab: Count,
    }
    let File { added_tokens, model } = json(bytes)?;
    Ok(added_tokens.iter().flatten().map(|token| u64::from(token.id) + 1).fold(model.vocab.0, u64::max))
}

fn vocabulary(bytes: &[u8]) -> Result<u64> {
    json::<Count>(bytes).map(|count| count.0)
}

fn added_tokens(config: &Settings) -> Result<u64> {
    let tokens = config.section("added_tokens_decoder")?.unwrap_or_default();
    Ok(tokens.keys().filter_map(|id| id.parse::<u32>().ok()).map(|id| u64::from(id) + 1).max().unwrap_or(0))
}

/// The model is a protocol buffer whose fields all have lengths, and field 1 is a piece.
fn sentence_pieces(mut bytes: &[u8]) -> Result<u64> {
    fn number(bytes: &mut &[u8]) -> Option<u64> {
        let digits = bytes.split_off(..=bytes.iter().take(9).position(|byte| byte & 0x80 == 0)?)?;
        Some(digits.iter().rev().fold(0, |number, digit| number << 7 | u64::from(digit & 0x7F)))
    }
    let mut count = 0;
    while !bytes.is_empty() {
        let mut field = || {
            let (tag, len) = (number(&mut bytes).filter(|tag| tag % 8 == 2)?, number(&mut bytes)?);
            bytes.split_off(..usize::try_from(len).ok()?).map(|_| tag / 8)
        };
        count += u64::from(field().ok_or_else(|| error!(Model, "it is not a SentencePiece model"))? == 1);
    }
    Ok(count)
}

/// One past the largest id of a map from tokens to ids, or the length of a list of tokens. No token is kept.
struct Count(u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Count(0))
    }
}

impl<'de> Visitor<'de> for Count {
    type Value = Count;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut tokens: A) -> Result<Count, A::Error> {
        while let Some((IgnoredAny, id)) = tokens.next_entry::<_, u32>()? {
            self.0 = self.0.max(u64::from(id) + 1);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut tokens: A) -> Result<Count, A::Error> {
        while let Some(IgnoredAny) = tokens.next_element()? {
            self.0 += 1;
        }
        Ok(self)
    }
}
