//! The safetensors header: its length as a u64, then that much JSON.
//!
//! The `safetensors` crate wants the whole file in one slice, keeps offsets in `usize` and refuses a file with any
//! type that it does not know. We need to read a header alone, past 4 GiB on wasm, and skip what we do not use.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::header::{Container, Header, MAX_DIMENSIONS, MAX_TENSORS, Stop, Tensor};
use super::settings::Settings;
use crate::error::{Result, ensure, error};
use kernels::format::Format;

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

pub(super) fn parse(start: &[u8], file_len: u64) -> Result<Header, Stop> {
    ensure!(file_len > 8, Model, "the file is truncated: its {file_len} bytes are too few for a header");
    let (claimed, rest) = start.split_first_chunk().ok_or(Stop::NeedsMore)?;
    let claimed = u64::from_le_bytes(*claimed);
    let first = rest.trim_ascii_start().first();
    ensure!(first.is_none_or(|&first| first == b'{'), Model, "the file is neither safetensors nor GGUF");
    ensure!(
        claimed <= file_len - 8,
        Model,
        "the file is truncated, or its header is wrong: the header claims {claimed} bytes, but the file has {file_len}"
    );
    ensure!(claimed <= MAX_HEADER, Unsupported, "a header of {claimed} bytes is past the limit of {MAX_HEADER}");
    let json = rest.get(..claimed as usize).ok_or(Stop::NeedsMore)?;
    let mut entries: BTreeMap<String, &RawValue> = serde_json::from_slice(json)
        .map_err(|cause| error!(Model, "the safetensors header is damaged").because(cause))?;
    let metadata = entries.remove("__metadata__").and_then(|raw| Settings::from_json(raw.get().as_bytes()).ok());
    ensure!(
        entries.len() as u64 <= MAX_TENSORS,
        Unsupported,
        "{} tensors are past the limit of {MAX_TENSORS}",
        entries.len()
    );
    let tensors = entries.into_iter().map(|(name, raw)| match tensor(raw, 8 + claimed) {
        Ok(tensor) => Ok((name, tensor)),
        Err(error) => Err(error.within(format_args!("tensor {name:?}"))),
    });
    Ok(Header {
        container: Container::Safetensors,
        graph: None,
        tensors: tensors.collect::<Result<_>>()?,
        metadata: metadata.unwrap_or_default(),
        len: 8 + json.len(),
    })
}

fn tensor(raw: &RawValue, data_start: u64) -> Result<Tensor> {
    let Entry { dtype, shape, data_offsets: [start, end] } =
        serde_json::from_str(raw.get()).map_err(|cause| error!(Model, "its header entry is damaged").because(cause))?;
    ensure!(
        shape.len() <= MAX_DIMENSIONS,
        Unsupported,
        "{} dimensions are past the limit of {MAX_DIMENSIONS}",
        shape.len()
    );
    ensure!(start <= end, Model, "its data ends at {end}, before it starts at {start}");
    let format = Format::ALL.iter().copied().find(|format| format.spec().dtype == Some(&dtype));
    Ok(Tensor {
        type_name: dtype,
        format,
        shape,
        offset: data_start.saturating_add(start),
        len: end - start,
        elsewhere: None,
    })
}
