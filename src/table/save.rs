//! Writing a table as a safetensors file.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::{Layout, Table};
use crate::error::{Result, ensure, error};
use crate::format::Format;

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
        .map_err(|cause| error!(Io, "cannot write {}: {cause}", path.display()))
}

/// A link is replaced too, as what it points to may be a model in the Hub's cache.
fn replace(path: &Path, parts: &[&[u8]]) -> io::Result<()> {
    let (path, existing) = (std::path::absolute(path)?, fs::symlink_metadata(path).ok());
    let existing = existing.filter(|existing| !existing.is_symlink());
    if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it is not an ordinary file"));
    }
    let folder = path.parent().unwrap_or(&path);
    let mut partial = tempfile::Builder::new().prefix(".bookend-").make_in(folder, |path| File::create_new(path))?;
    if let Some(existing) = existing {
        partial.as_file().set_permissions(existing.permissions())?;
    }
    parts.iter().try_for_each(|bytes| partial.write_all(bytes))?;
    partial.as_file().sync_all()?;
    partial.into_temp_path().persist(path).map_err(|failure| failure.error)
}
