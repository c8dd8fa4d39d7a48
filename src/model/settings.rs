//! Keys and values from config.json, an index file or GGUF metadata.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use crate::error::{Result, ensure, error};

/// The largest index or tokenizer_config.json. Real ones reach about 20 MB.
const MAX_JSON: usize = 100_000_000;
/// The largest config.json, which takes up to thirty times its size to hold. Real ones reach about 1 MB.
const MAX_CONFIG: usize = 4 << 20;
/// How transformers writes a float that JSON cannot hold: `{"__float__": "Infinity"}`.
const FLOAT_TAG: &str = "__float__";

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Settings(Map<String, Value>);

impl Settings {
    pub fn new(values: Map<String, Value>) -> Self {
        Settings(values)
    }

    /// Reads a JSON object as Python and Windows editors write it. serde_json limits nesting to 128.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= MAX_JSON, Unsupported, "its {} bytes are past the limit of {MAX_JSON}", bytes.len());
        let text = tag_non_finite(&decode_text(bytes));
        serde_json::from_str(&text)
            .map(Settings)
            .map_err(|cause| error!(Model, "not a valid JSON object").because(cause))
    }

    pub fn from_config(bytes: &[u8]) -> Result<Self> {
        ensure!(bytes.len() <= MAX_CONFIG, Unsupported, "its {} bytes are past the limit of {MAX_CONFIG}", bytes.len());
        Settings::from_json(bytes)
    }

    /// Whether the key is there, even as a null.
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    fn typed<'a, T>(
        &'a self,
        key: &str,
        expected: &str,
        convert: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        value
            .map(|value| {
                convert(value).ok_or_else(|| error!(Model, "{key} is {:.80}; expected {expected}", value.to_string()))
            })
            .transpose()
    }

    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.typed(key, "a number", |value| value.as_f64().or_else(|| value.get(FLOAT_TAG)?.as_str()?.parse().ok()))
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.typed(key, "true or false", Value::as_bool)
    }

    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.typed(key, "a string", Value::as_str)
    }

    /// The entries of a list. There are none if it is anything else.
    pub fn list(&self, key: &str) -> &[Value] {
        self.0.get(key).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    pub fn pair(&self, key: &str) -> Result<Option<[u64; 2]>> {
        self.typed(key, "two whole numbers", |value| serde_json::from_value(value.clone()).ok())
    }

    pub fn section(&self, key: &str) -> Result<Option<Settings>> {
        self.typed(key, "an object", |value| value.as_object().cloned().map(Settings))
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn without_zeros(mut self) -> Settings {
        self.0.retain(|_, value| value.as_f64() != Some(0.0));
        self
    }

    /// The keys that start with `prefix`, without it.
    pub fn under(&self, prefix: &str) -> Settings {
        Settings(
            self.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(prefix)?.into(), value.clone()))).collect(),
        )
    }
}

pub(super) fn float_value(value: f64) -> Value {
    if value.is_finite() { value.into() } else { json!({ FLOAT_TAG: value.to_string() }) }
}

/// UTF-8, or UTF-16 with a byte order mark, which is what PowerShell redirects to a file.
pub fn decode_text(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Rewrites Python's bare `Infinity`, `-Infinity` and `NaN` in the tagged form. The parsers that read those words turn
/// them into null or zero, which would hide a bad scale, or have no limit on nesting, or do not build for wasm.
fn tag_non_finite(text: &str) -> String {
    let mut tagged = String::with_capacity(text.len());
    let (mut copied, mut in_string, mut escaped) = (0, false, false);
    for (at, character) in text.char_indices() {
        if !in_string
            && at >= copied
            && let Some(word) = ["Infinity", "-Infinity", "NaN"].into_iter().find(|word| text[at..].starts_with(word))
        {
            tagged += &text[copied..at];
            tagged += &json!({ FLOAT_TAG: word }).to_string();
            copied = at + word.len();
        }
        in_string ^= character == '"' && !escaped;
        escaped = in_string && character == '\\' && !escaped;
    }
    tagged + &text[copied..]
}
