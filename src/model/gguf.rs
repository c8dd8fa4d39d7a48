//! The GGUF header, versions 2 and 3: counts, typed keys and values, then a description of each tensor.
//!
//! The GGUF crates that parse from plain bytes allocate what a header's counts claim, or fail on a tensor type newer
//! than they are. This one allocates only for what it has read, and keeps no long array.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::header::{Container, Header, MAX_DIMENSIONS, MAX_TENSORS, Stop, Tensor};
use super::settings::{Settings, float_value};
use crate::error::{Result, ensure, error};
use kernels::format::Format;

/// Real headers reach about 15 MB, nearly all of it the tokenizer.
const MAX_HEADER: u64 = 256 << 20;
const MAX_KEYS: u64 = 1 << 16;
/// The format's own limit on a key. Longer text values are skipped.
const MAX_NAME: u64 = 65_535;
/// How deep arrays may nest.
const MAX_NESTING: usize = 8;
const DEFAULT_ALIGNMENT: u64 = 32;

/// The tokens' texts and their types. Converters fill both up to the table's rows.
const TOKEN_KEYS: [&str; 2] = ["tokenizer.ggml.tokens", "tokenizer.ggml.token_type"];
/// Where the parser keeps the length of the first.
const LISTED_KEY: &str = "tokenizer.ggml.tokens.length";
const UNUSED_TOKEN: u32 = 5;
const SUPPRESSED_KEY: &str = "tokenizer.ggml.suppress_tokens";
const MAX_SUPPRESSED: u64 = 1 << 20;

const UINT32: u32 = 4;
const INT32: u32 = 5;
const STRING: u32 = 8;
const ARRAY: u32 = 9;

/// The numbers and the sizes of I32 and I64, which hold a draft's ids.
const INTEGER_TYPES: [(u32, u64); 2] = [(26, 4), (27, 8)];

/// ggml's tensor types by number, for error messages. Gaps are types that it has dropped.
const TYPE_NAMES: [&str; 43] = [
    "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K",
    "Q8_K", "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64",
    "F64", "IQ1_M", "BF16", "", "", "", "TQ1_0", "TQ2_0", "", "", "", "MXFP4", "NVFP4", "Q1_0", "Q2_0",
];

pub(super) fn parse(start: &[u8], file_len: u64) -> Result<Header, Stop> {
    let mut reader = Reader { bytes: start, position: 4, file_len };
    let version = reader.u32()?;
    ensure!(
        !matches!(version.swap_bytes(), 1..=3),
        Unsupported,
        "the file is big-endian GGUF, which bookend does not read"
    );
    ensure!(
        matches!(version, 2 | 3),
        Unsupported,
        "the file is GGUF version {version}; bookend reads versions 2 and 3"
    );
    let (tensor_count, key_count) = (reader.u64()?, reader.u64()?);
    ensure!(
        tensor_count <= MAX_TENSORS,
        Unsupported,
        "the header claims {tensor_count} tensors, past the limit of {MAX_TENSORS}"
    );
    ensure!(key_count <= MAX_KEYS, Unsupported, "the header claims {key_count} keys, past the limit of {MAX_KEYS}");

    let mut values = Map::new();
    for _ in 0..key_count {
        let (key, kind) = (reader.name()?, reader.u32()?);
        if kind == ARRAY && key == TOKEN_KEYS[0] {
            let mut array = Reader { ..reader };
            values.insert(LISTED_KEY.into(), array.u32().and_then(|_| array.u64())?.into());
        }
        let value = match kind {
            ARRAY if TOKEN_KEYS.contains(&key.as_str()) => reader.tokens()?,
            ARRAY if key == SUPPRESSED_KEY => reader.ids()?,
            _ => reader.value(kind)?,
        };
        values.insert(key, value);
    }
    let alignment = values.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), Value::as_u64);
    let alignment = alignment.filter(|alignment| alignment.is_power_of_two());
    let alignment = alignment.ok_or_else(|| error!(Model, "general.alignment is not a power of two"))?;

    let mut tensors = BTreeMap::new();
    for _ in 0..tensor_count {
        let name = reader.name()?;
        let tensor = reader.tensor(&name)?;
        ensure!(!tensors.contains_key(&name), Model, "the header lists tensor {name:?} twice");
        tensors.insert(name, tensor);
    }
    let data_start = (reader.position as u64).next_multiple_of(alignment);
    for tensor in tensors.values_mut() {
        tensor.offset = tensor.offset.saturating_add(data_start);
    }
    Ok(Header {
        container: Container::Gguf,
        tensors,
        metadata: Settings::new(values),
        len: reader.position,
        graph: None,
    })
}

/// The number of tokens before the padding, if the metadata has a tokenizer.
pub(super) fn token_count(metadata: &Settings) -> Result<Option<u64>> {
    let [texts, types] = TOKEN_KEYS.map(|key| metadata.number(key));
    Ok([texts?, types?].into_iter().flatten().map(|count| count as u64).filter(|&count| count > 0).min())
}

/// The same with the padding.
pub(super) fn listed_tokens(metadata: &Settings) -> Option<u64> {
    metadata.number(LISTED_KEY).ok()?.map(|count| count as u64)
}

/// The tokens that the model must never give.
pub(super) fn suppressed(metadata: &Settings) -> impl Iterator<Item = u32> {
    metadata.list(SUPPRESSED_KEY).iter().filter_map(|id| id.as_u64()?.try_into().ok())
}

/// The text of each token, from a whole header. Empty if it has no tokenizer.
#[cfg(all(feature = "web", target_family = "wasm"))]
pub(super) fn token_texts(header: &[u8]) -> Result<Vec<String>, Stop> {
    let mut reader = Reader { bytes: header, position: 16, file_len: header.len() as u64 };
    for _ in 0..reader.u64()? {
        let (key, kind) = (reader.name()?, reader.u32()?);
        if kind == ARRAY && key == TOKEN_KEYS[0] {
            let count = if reader.u32()? == STRING { reader.u64()? } else { 0 };
            return (0..count).map(|_| reader.name()).collect();
        }
        reader.value(kind)?;
    }
    Ok(Vec::new())
}

struct Reader<'a> {
    bytes: &'a [u8],
    position: usize,
    file_len: u64,
}

impl<'a> Reader<'a> {
    /// Fails unless the file and the limit both allow `len` more bytes.
    fn expect(&self, len: u64) -> Result<usize> {
        let (end, file_len) = (len.saturating_add(self.position as u64), self.file_len);
        ensure!(
            end <= file_len,
            Model,
            "the file is truncated, or its header is wrong: the header runs to byte {end}, but the file has {file_len}"
        );
        ensure!(end <= MAX_HEADER, Unsupported, "the header runs to byte {end}, past the limit of {MAX_HEADER}");
        Ok(end as usize)
    }

    fn take(&mut self, len: u64) -> Result<&'a [u8], Stop> {
        let bytes = self.bytes.get(self.position..self.expect(len)?).ok_or(Stop::NeedsMore)?;
        self.position += bytes.len();
        Ok(bytes)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Stop> {
        self.take(N as u64)?.first_chunk().copied().ok_or(Stop::NeedsMore)
    }

    fn u32(&mut self) -> Result<u32, Stop> {
        self.fixed().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64, Stop> {
        self.fixed().map(u64::from_le_bytes)
    }

    fn text(&mut self) -> Result<&'a [u8], Stop> {
        let len = self.u64()?;
        self.take(len)
    }

    fn name(&mut self) -> Result<String, Stop> {
        let text = self.text()?;
        ensure!(
            text.len() as u64 <= MAX_NAME,
            Unsupported,
            "a name of {} bytes is past the limit of {MAX_NAME}",
            text.len()
        );
        Ok(String::from_utf8_lossy(text).into())
    }

    /// Long texts are skipped, and read as null. So are arrays, which read as a list of one null.
    fn value(&mut self, kind: u32) -> Result<Value, Stop> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.fixed()?).into(),
            1 => i8::from_le_bytes(self.fixed()?).into(),
            2 => u16::from_le_bytes(self.fixed()?).into(),
            3 => i16::from_le_bytes(self.fixed()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.fixed()?).into(),
            6 => float_value(f32::from_le_bytes(self.fixed()?).into()),
            7 => (self.fixed()? != [0]).into(),
            STRING => {
                Some(self.text()?).filter(|text| text.len() as u64 <= MAX_NAME).map(String::from_utf8_lossy).into()
            }
            ARRAY => vec![self.skip_array(1)?].into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.fixed()?).into(),
            12 => float_value(f64::from_le_bytes(self.fixed()?)),
            _ => return Err(error!(Model, "the header has a value of unknown type {kind}").into()),
        })
    }

    /// One of [`TOKEN_KEYS`], as the number of its entries up to the last that is no padding.
    fn tokens(&mut self) -> Result<Value, Stop> {
        let start = self.position;
        self.skip_array(1)?;
        let mut array = Reader { position: start, ..*self };
        let (kind, count, mut tokens) = (array.u32()?, array.u64()?, 0);
        for id in 0..count {
            let is_padding = match kind {
                STRING => {
                    array.text().map(|text| text.starts_with(b"[PAD") && text == format!("[PAD{id}]").as_bytes())?
                }
                INT32 => array.u32()? == UNUSED_TOKEN,
                _ => return Ok(Value::Null),
            };
            tokens = if is_padding { tokens } else { id + 1 };
        }
        Ok(tokens.into())
    }

    fn ids(&mut self) -> Result<Value, Stop> {
        let (kind, count) = (self.u32()?, self.u64()?);
        ensure!(matches!(kind, UINT32 | INT32) || count == 0, Model, "{SUPPRESSED_KEY} is not a list of ids");
        ensure!(count <= MAX_SUPPRESSED, Unsupported, "{SUPPRESSED_KEY} is past the limit of {MAX_SUPPRESSED} ids");
        (0..count).map(|_| self.value(kind)).collect()
    }

    fn skip_array(&mut self, depth: usize) -> Result<(), Stop> {
        ensure!(depth <= MAX_NESTING, Unsupported, "arrays nest deeper than the limit of {MAX_NESTING}");
        let (kind, count) = (self.u32()?, self.u64()?);
        let least_size = match kind {
            0 | 1 | 7 => 1,
            2 | 3 => 2,
            4..=6 => 4,
            STRING | ARRAY | 10..=12 => 8,
            _ => return Err(error!(Model, "the header has an array of unknown type {kind}").into()),
        };
        let least = count.saturating_mul(least_size);
        self.expect(least)?;
        match kind {
            STRING => (0..count).try_for_each(|_| self.text().map(drop)),
            ARRAY => (0..count).try_for_each(|_| self.skip_array(depth + 1)),
            _ => self.take(least).map(drop),
        }
    }

    fn tensor(&mut self, name: &str) -> Result<Tensor, Stop> {
        let dimensions = self.u32()? as usize;
        ensure!(
            dimensions <= MAX_DIMENSIONS,
            Unsupported,
            "tensor {name:?} has {dimensions} dimensions, past the limit of {MAX_DIMENSIONS}"
        );
        let mut shape = (0..dimensions).map(|_| self.u64()).collect::<Result<Vec<_>, _>>()?;
        shape.reverse();
        let (kind, offset) = (self.u32()?, self.u64()?);
        let format = Format::ALL.iter().copied().find(|format| format.spec().ggml_type == Some(kind));
        let weights = shape.iter().fold(1u64, |product, &size| product.saturating_mul(size));
        let integer_bytes = INTEGER_TYPES.iter().find(|(own, _)| *own == kind).map_or(0, |&(_, bytes)| bytes);
        let len = format.map_or(weights.saturating_mul(integer_bytes), |format| {
            (weights / format.block_weights() as u64).saturating_mul(format.block_bytes() as u64)
        });
        let type_name = match TYPE_NAMES.get(kind as usize) {
            Some(&name) if !name.is_empty() => name.into(),
            _ => format!("GGUF type {kind}"),
        };
        Ok(Tensor { type_name, format, shape, offset, len, elsewhere: None })
    }
}
