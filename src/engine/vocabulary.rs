//! A loaded model, and its operations on host memory.

use std::sync::Arc;

use super::Precision;
use crate::cpu::Cpu;
use crate::error::{Error, Result, ensure, error};
use crate::model::Model;
use crate::placement::Placement;

/// A model's two ends, ready to run. It is immutable, clones share its tables, and natively it is `Send + Sync`.
#[derive(Clone)]
pub struct Vocabulary {
    pub(crate) model: Model,
    pub(crate) cpu: Arc<Cpu>,
    #[cfg(feature = "gpu")]
    pub(crate) on_gpu: Option<Arc<super::on_gpu::OnGpu>>,
    pub(crate) precision: Precision,
    pub(crate) placement: Placement,
}

impl Vocabulary {
    pub(crate) fn on_cpu(cpu: Arc<Cpu>, model: &Model, precision: Precision, placement: Placement) -> Self {
        Vocabulary {
            model: model.clone(),
            cpu,
            #[cfg(feature = "gpu")]
            on_gpu: None,
            precision,
            placement,
        }
    }

    /// The model that was loaded.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Where the tables were put, and why.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// The GPU failure, such as a lost device, since which the CPU has served the calls on host memory.
    pub fn fault(&self) -> Option<&Error> {
        #[cfg(feature = "gpu")]
        if let Some(on_gpu) = &self.on_gpu {
            return on_gpu.fault.get();
        }
        None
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
        let embedding = self.model.embedding()?;
        let table = embedding.table();
        check_output("rows", rows.len(), ids.len(), table.width())?;
        if let Some(position) = ids.iter().position(|&id| id as usize >= table.rows()) {
            let (id, count) = (ids[position], table.rows());
            return Err(error!(Input, "token id {id} at position {position} is past the table's {count} rows"));
        }
        #[cfg(feature = "gpu")]
        if let Some(on_gpu) = &self.on_gpu
            && on_gpu.gather(ids, rows).await
        {
            return Ok(());
        }
        self.cpu.gather(embedding, ids, rows);
        Ok(())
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
        let head = self.model.head()?;
        let batch = check_hidden(hidden, head.table().width())?;
        check_output("logits", logits.len(), batch, head.table().rows())?;
        #[cfg(feature = "gpu")]
        if let Some(on_gpu) = &self.on_gpu
            && on_gpu.project(hidden, logits).await
        {
            return Ok(());
        }
        self.cpu.project(head, hidden, logits, self.precision == Precision::Exact);
        Ok(())
    }
}

/// The number of states, if they are whole and finite.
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
        f.debug_struct("Vocabulary").field("model", &self.model).field("placement", &self.placement).finish()
    }
}
