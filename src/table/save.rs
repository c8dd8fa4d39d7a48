//! Writing a table as a safetensors file.

use std::path::Path;

use super::{Layout, Table};
use crate::error::{Result, ensure};
use crate::replace::replace;
use kernels::format::Format;

impl Table {
    /// Saves an F32, F16 or BF16 table as a safetensors file of one tensor. Named `model.embed_tokens.weight`, it opens
    /// as a model; under any name, it opens with [`Loader::open_table`](crate::Loader::open_table).
    ///
    /// The file appears whole or not at all. One that is there already is replaced, and is not written to.
    ///
    /// # Errors
    /// If the table is in another format, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>, tensor: &str) -> Result<()> {
        let is_plain = matches!(self.format(), Format::F32 | Format::F16 | Format::BF16) && self.scales.is_none();
        ensure!(
            is_plain,
            Unsupported,
            "a table in {} cannot be saved; compress it to f16 or bf16 first",
            self.format()
        );
        save(path.as_ref(), tensor, self.layout, self.weights.bytes())
    }
}

pub(crate) fn save(path: &Path, tensor: &str, layout: Layout, bytes: &[u8]) -> Result<()> {
    ensure!(!["", "__metadata__"].contains(&tensor), Input, "a tensor cannot be named {tensor:?}");
    let (dtype, shape) = (layout.format.name().to_uppercase(), [layout.rows, layout.width]);
    let entry = serde_json::json!({ "dtype": dtype, "shape": shape, "data_offsets": [0, bytes.len()] });
    let mut header = serde_json::json!({ "__metadata__": { "format": "pt" }, tensor: entry }).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(8), b' ');
    replace(path, &[&(header.len() as u64).to_le_bytes(), &header, bytes])
}
