//! Walking through a protobuf file's fields, without reading the long ones.

use std::ops::Range;

use prost::encoding::{WireType, decode_key, decode_varint};

use crate::error::{Error, Result, ensure, error};
use crate::table::Plane;

/// The most bytes of a field's key and length.
const MOST_PREFIX: u64 = 20;
/// The least and the most that are read ahead. It doubles while the reading goes on with no jump.
const AHEAD: [u64; 2] = [16 << 10, 1 << 20];

/// Where a field lies in the file.
pub(super) struct Field {
    pub number: u32,
    pub whole: Range<u64>,
    /// The bytes of a message, a string or a packed list.
    pub body: Option<Range<u64>>,
}

pub(super) struct Reader<'a> {
    file: &'a Plane,
    /// The latest bytes, and where they start.
    window: Plane,
    start: u64,
}

pub(super) fn damaged(cause: prost::DecodeError) -> Error {
    error!(Model, "the ONNX file is damaged: {cause}")
}

impl<'a> Reader<'a> {
    pub fn new(file: &'a Plane) -> Self {
        Reader { file, window: Plane::lent(Vec::new()), start: 0 }
    }

    /// `range` is within the file.
    pub async fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let end = self.start + self.window.len();
        if range.start < self.start || range.end > end {
            let ahead = if range.start <= end { (2 * self.window.len()).clamp(AHEAD[0], AHEAD[1]) } else { AHEAD[0] };
            let len = (range.end - range.start).max(ahead).min(self.file.len() - range.start);
            let part = self.file.slice(range.start, len).ok_or_else(|| error!(Model, "the file is truncated"))?;
            (self.window, self.start) = (part.fetch(0..len).await?, range.start);
        }
        Ok(&self.window.bytes()[(range.start - self.start) as usize..(range.end - self.start) as usize])
    }

    /// Takes the first field off the rest of a message.
    pub async fn next(&mut self, rest: &mut Range<u64>) -> Result<Option<Field>> {
        if rest.is_empty() {
            return Ok(None);
        }
        let (start, prefix_end) = (rest.start, rest.end.min(rest.start + MOST_PREFIX));
        let mut prefix = self.bytes(start..prefix_end).await?;
        let (number, wire_type) = decode_key(&mut prefix).map_err(damaged)?;
        let len = match wire_type {
            WireType::LengthDelimited => decode_varint(&mut prefix).map_err(damaged)?,
            WireType::Varint => decode_varint(&mut prefix).map(|_| 0).map_err(damaged)?,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            _ => return Err(error!(Model, "the ONNX file is damaged at byte {start}")),
        };
        let body = prefix_end - prefix.len() as u64;
        ensure!(
            len <= rest.end - body,
            Model,
            "the ONNX file is truncated or damaged: the {len} bytes from byte {body} on would pass byte {}",
            rest.end
        );
        rest.start = body + len;
        let body = (wire_type == WireType::LengthDelimited).then_some(body..rest.start);
        Ok(Some(Field { number, whole: start..rest.start, body }))
    }
}
