//! The two ends of an ONNX model. Its graph says which tensors they are and what is done around them, so names and
//! families play no part.

mod blocks;
mod fields;
mod operand;
mod outline;
mod trace;
mod weights;

pub(super) use outline::{header, is_onnx};
use trace::{End, Step, Tracer};

use super::Model;
use super::find::Chosen;
use super::graph::Graph;
use super::tensors::{self, Tensors, listed_tokens};
use crate::error::{Error, ErrorKind, Result, ensure, error};
use crate::table::{Embedding, Head, Table};

/// Some steps as one: `scale * value + bias`, and perhaps a soft-cap on that.
struct Finishing {
    scale: f32,
    bias: Option<Vec<f32>>,
    cap: Option<f32>,
}

impl Finishing {
    fn of(source: &mut dyn Tensors, end: &End) -> Result<Finishing> {
        // The bias is kept in units of the scale, so a later factor changes only that.
        let (mut scale, mut bias, mut cap) = (f64::from(end.scale), None, None);
        for step in &end.steps {
            match (step, &cap, &bias) {
                (Step::Times(name) | Step::Over(name), ..) => {
                    let [value] = tensors::vector(source, name)?[..] else {
                        return Err(error!(Unsupported, "the logits' factor {name:?} is more than one number"));
                    };
                    let factor = if matches!(step, Step::Over(_)) { 1.0 / f64::from(value) } else { value.into() };
                    scale *= factor;
                    cap = cap.map(|cap| cap * factor);
                }
                (Step::Plus(name), None, None) => bias = Some((tensors::vector(source, name)?, scale)),
                (Step::Tanh, None, _) => cap = Some(1.0),
                _ => {
                    return Err(error!(
                        Unsupported,
                        "the graph adds to the logits twice, or goes on after their soft-cap"
                    ));
                }
            }
        }
        let scaled = |(values, unit): (Vec<f32>, f64)| {
            values.iter().map(|&value| (f64::from(value) * (scale / unit)) as f32).collect()
        };
        Ok(Finishing { scale: scale as f32, bias: bias.map(scaled), cap: cap.map(|cap| cap as f32) })
    }
}

/// One end. The inner error spares the other: the graph lacks this one, or has it in a form that bookend does not read.
fn open(source: &mut dyn Tensors, end: Result<End>, warnings: &mut Vec<String>) -> Result<Result<(Table, Finishing)>> {
    let opened = end.and_then(|end| {
        let finishing = Finishing::of(source, &end)?;
        warnings.extend(end.doubt);
        Ok((end.weights.table(source, warnings)?, finishing))
    });
    match opened {
        Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
        opened => Ok(opened),
    }
}

pub(super) fn assemble(
    source: &mut dyn Tensors,
    graph: &Graph,
    chosen: &Chosen,
    reads_tokenizer: bool,
) -> Result<Model> {
    let mut tracer = Tracer { graph, source };
    let (embedding, head) = (tracer.embedding(chosen.embedding.as_deref()), tracer.head(chosen.head.as_deref()));
    let mut warnings = Vec::new();
    let tokens = if head.is_ok() && reads_tokenizer { listed_tokens(source, &mut warnings)? } else { None };
    let (embedding, head) = (open(source, embedding, &mut warnings)?, open(source, head, &mut warnings)?);
    let embedding = match (embedding, &head) {
        (Err(lack), Err(other)) => return Err(error!(Unsupported, "{lack}; {other}")),
        (Ok((ours, _)), Ok((theirs, _))) if ours.width() != theirs.width() => {
            let lack = format!("the embedding is {} wide, but the head is {}", ours.width(), theirs.width());
            ensure!(chosen.embedding.is_none(), Model, "{lack}");
            Err(error!(Model, "{lack}"))
        }
        (Ok((table, finishing)), _) => Ok(Embedding::new(table).with_scale(finishing.scale)?),
        (Err(lack), _) => Err(lack),
    };
    let head = match head {
        Ok((table, Finishing { scale, bias, cap })) => {
            let tied = embedding.iter().map(Embedding::table).find(|other| other.is(&table) || other.equals(&table));
            let head = Head::new(tied.cloned().unwrap_or(table)).with_scale(scale)?.with_soft_cap(cap)?;
            let named = chosen.bias.as_ref().map(|name| tensors::vector(source, name)).transpose()?;
            Ok(named.or(bias).map_or(Ok(head.clone()), |bias| head.with_bias(bias))?)
        }
        Err(lack) => Err(lack),
    };
    warnings.dedup();
    warnings.extend([embedding.as_ref().err(), head.as_ref().err()].into_iter().flatten().map(Error::to_string));
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    Model { embedding, head, family: None, warnings, files: Default::default() }.checked()?.with_token_count(tokens)
}

/// The rows and the width of the head, or else of the embedding.
pub(super) fn shape(source: &mut dyn Tensors, graph: &Graph, chosen: &Chosen) -> Result<[u64; 2]> {
    let mut tracer = Tracer { graph, source };
    let head = tracer.head(chosen.head.as_deref());
    head.or_else(|_| tracer.embedding(chosen.embedding.as_deref()))?.weights.shape()
}
