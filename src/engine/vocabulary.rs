//! A loaded model, and its operations on host memory.

use super::loading::{Loaded, Loading};
use super::options::Precision;
use super::parts::Parts;
use crate::error::{Error, Result, ensure, error};
use crate::lookup::{Bags, Grid, Lookup, RowLayout, Value, check_ids};
use crate::model::Model;
use crate::placement::{Placement, Tier};

/// A model's two ends, ready to run. It is immutable, clones share its tables, and natively it is `Send + Sync`.
#[derive(Clone)]
pub struct Vocabulary {
    pub(crate) loading: Loading,
    pub(crate) precision: Precision,
    pub(crate) deduplicate: Option<bool>,
}

impl Vocabulary {
    /// The model that was loaded.
    pub fn model(&self) -> &Model {
        &self.loading.current().model
    }

    /// Where the tables are, and why. With [`Device::Auto`](crate::Device::Auto) it can change from the CPU to a GPU,
    /// when that has compiled its shaders.
    pub fn placement(&self) -> &Placement {
        &self.loading.current().placement
    }

    pub(crate) fn parts(&self) -> &Parts {
        &self.loading.current().parts
    }

    /// The GPU failure, such as a lost device or a lack of memory, since which the CPU has served that GPU's rows in
    /// the calls on host memory.
    pub fn fault(&self) -> Option<&Error> {
        let failed_load = || self.loading.later.as_ref()?.outcome()?.as_ref().err();
        self.parts().links.fault().or_else(failed_load)
    }

    /// Frees the tables' and the sketch's buffers in a browser, which would wait for its garbage collector. No call may follow.
    pub(crate) fn destroy(&self) {
        #[cfg(all(feature = "web", target_family = "wasm"))]
        {
            self.parts().links.destroy();
            for part in &self.parts().head {
                part.gpu.iter().for_each(|gpu| gpu.destroy());
                part.screen.iter().for_each(|screen| screen.destroy());
            }
        }
    }

    /// Says that these ids will be gathered soon, and returns without waiting.
    ///
    /// Rows that a GPU lacks start on their way to its row cache, by a submission that holds nothing else. With no such
    /// cache, on Unix, rows of a mapped file start to be read from the disk.
    ///
    /// # Errors
    /// If the model has no embedding, or an id is out of range.
    pub fn prefetch(&self, ids: &[u32]) -> Result<()> {
        self.check_ids(ids)?;
        let Loaded { parts, placement, .. } = self.loading.current();
        if parts.links.prefetch(ids) {
            return Ok(());
        }
        let parts = parts.embedding.iter().zip(&placement.embedding);
        for (part, _) in parts.filter(|(_, placed)| placed.tier != Tier::Device) {
            let held = part.end.ids();
            let rows = ids.iter().map(|&id| id as usize).filter(|id| held.contains(id));
            rows.for_each(|id| part.end.table().prefetch(id - held.start));
        }
        Ok(())
    }

    pub(crate) fn check_ids(&self, ids: &[u32]) -> Result<()> {
        let embedding = self.model().embedding()?;
        embedding.check()?;
        check_ids(ids, "table", embedding.all_rows())
    }

    /// The number of states, if the model has a head that can be used, and they are whole and finite.
    pub(crate) fn check_hidden(&self, hidden: &[f32]) -> Result<usize> {
        let head = self.model().head()?;
        head.check()?;
        check_hidden(hidden, head.table().width())
    }

    pub(crate) fn check_lookup(&self, lookup: &Lookup) -> Result<()> {
        let embedding = self.model().embedding()?;
        embedding.check()?;
        let is_whole = embedding.table().rows() == embedding.all_rows();
        ensure!(
            is_whole || !lookup.bags().multiplies,
            Input,
            "a slice of a table cannot multiply rows, as it may lack one"
        );
        lookup.check(embedding.all_rows())
    }

    /// Writes each id's row, times the embedding scale, to `rows` as `[id][width]`.
    ///
    /// # Errors
    /// If the model has no embedding, an id is out of range or `rows` has the wrong length. Nothing is written then.
    #[cfg(not(target_family = "wasm"))]
    pub fn embed(&self, ids: &[u32], rows: &mut [f32]) -> Result<()> {
        pollster::block_on(self.embed_async(ids, rows))
    }

    /// Gathers rows where a caller cannot block. Natively, it waits for the GPU inside the future.
    ///
    /// # Errors
    /// As for `Vocabulary::embed`.
    pub async fn embed_async(&self, ids: &[u32], rows: &mut [f32]) -> Result<()> {
        check_output("rows", rows.len(), ids.len(), self.model().embedding()?.table().width())?;
        self.check_ids(ids)?;
        let grid = Grid::plain(ids.len(), self.model().embedding_width());
        self.parts().gather(Bags::plain(ids), grid, bytemuck::cast_slice_mut(rows), self.deduplicate).await
    }

    /// Writes each token's vector to `out`, in any [`RowLayout`], as f32, f16 or bf16. Decoding, the embedding scale
    /// and the conversion are one pass. For a hashed token, each of its rows is scaled before they are combined.
    ///
    /// # Errors
    /// If the model has no embedding, the lookup does not suit it, or `out` is too short. Nothing is written then.
    #[cfg(not(target_family = "wasm"))]
    pub fn embed_into<T: Value>(&self, lookup: &Lookup, layout: RowLayout, out: &mut [T]) -> Result<()> {
        pollster::block_on(self.embed_into_async(lookup, layout, out))
    }

    /// Gathers into any layout where a caller cannot block.
    ///
    /// # Errors
    /// As for `Vocabulary::embed_into`.
    pub async fn embed_into_async<T: Value>(&self, lookup: &Lookup, layout: RowLayout, out: &mut [T]) -> Result<()> {
        self.check_lookup(lookup)?;
        let grid = layout.grid(("out", out.len()), T::FORMAT, lookup.tokens(), self.model().embedding_width())?;
        self.parts().gather(lookup.bags(), grid, bytemuck::cast_slice_mut(out), self.deduplicate).await
    }

    /// Writes the model's final logits, with its scale, bias and soft-cap, to `logits` as `[token][row]`.
    ///
    /// `hidden` is `[token][width]`: the states after the model's final norm.
    ///
    /// # Errors
    /// If the model has no head, a length is wrong or a hidden value is not finite. Nothing is written then.
    #[cfg(not(target_family = "wasm"))]
    pub fn project(&self, hidden: &[f32], logits: &mut [f32]) -> Result<()> {
        pollster::block_on(self.project_async(hidden, logits))
    }

    /// Computes logits where a caller cannot block. Natively, it waits for the GPU inside the future.
    ///
    /// # Errors
    /// As for `Vocabulary::project`.
    pub async fn project_async(&self, hidden: &[f32], logits: &mut [f32]) -> Result<()> {
        let head = self.model().head()?;
        let batch = self.check_hidden(hidden)?;
        check_output("logits", logits.len(), batch, head.table().rows())?;
        self.parts().project(hidden, logits, self.precision == Precision::Exact).await
    }
}

fn check_hidden(hidden: &[f32], width: usize) -> Result<usize> {
    let len = hidden.len();
    ensure!(
        len.is_multiple_of(width),
        Input,
        "the hidden states have {len} values, which is no multiple of the model's width of {width}"
    );
    // A fold with no early exit vectorises.
    if !hidden.iter().fold(true, |finite, value| finite & value.is_finite())
        && let Some(at) = hidden.iter().position(|value| !value.is_finite())
    {
        return Err(error!(
            Input,
            "hidden state {} has {} at column {}; it must be finite",
            at / width,
            hidden[at],
            at % width
        ));
    }
    Ok(len / width)
}

fn check_output(name: &str, len: usize, tokens: usize, each: usize) -> Result<()> {
    let needed = tokens as u128 * each as u128;
    ensure!(
        len as u128 == needed,
        Input,
        "`{name}` has room for {len} values, but {tokens} x {each} = {needed} are written"
    );
    Ok(())
}

impl std::fmt::Debug for Vocabulary {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Vocabulary").field("model", self.model()).field("placement", self.placement()).finish()
    }
}
