//! A factor or a bias in a graph. Static quantisation stores even these as codes, or rounds them.

use std::ops::RangeInclusive;

use crate::error::{Result, ensure};
use crate::memory;
use crate::model::graph::Graph;
use crate::model::tensors::{self, Tensors};

pub(super) struct Constant {
    name: String,
    pub count: u64,
    coding: Option<Coding>,
}

/// A constant's `DequantizeLinear`.
struct Coding {
    scale: String,
    zero: Option<String>,
    /// The codes that a `QuantizeLinear` rounds it to, if it is stored as floats.
    rounded_to: Option<RangeInclusive<f32>>,
}

impl Constant {
    /// `None` if the value is computed.
    pub fn find(graph: &Graph, source: &mut dyn Tensors, value: &str) -> Result<Option<Constant>> {
        let Some(node) = graph.maker(value).filter(|node| node.op == "DequantizeLinear") else {
            let plain = graph.operand(source, value)?;
            return Ok(plain.map(|plain| Constant { count: plain.count(), name: plain.name, coding: None }));
        };
        let rounding = graph.rounding_before(node);
        let inputs = [rounding.unwrap_or(node).input(0), node.input(1), node.input(2)];
        let [stored, scale, zero] = inputs.map(|input| graph.operand(source, input));
        let (Some(stored), Some(scale), zero) = (stored?, scale?, zero?.map(|zero| zero.name)) else { return Ok(None) };
        let type_name = zero.as_ref().map(|zero| source.describe(zero)).transpose()?.map(|zero| zero.type_name);
        let rounded_to = match (rounding, type_name.as_deref()) {
            (None, _) if zero.is_some() || node.input(2).is_empty() => None,
            (Some(_), Some("U8")) => Some(0.0..=255.0),
            (Some(_), Some("I8")) => Some(-128.0..=127.0),
            _ => return Ok(None),
        };
        let coding = Some(Coding { scale: scale.name, zero, rounded_to });
        Ok(Some(Constant { count: stored.count(), name: stored.name, coding }))
    }

    pub fn has_floats(&self, source: &mut dyn Tensors) -> Result<bool> {
        Ok(self.coding.is_some() || tensors::has_floats(&source.describe(&self.name)?))
    }

    pub fn values(&self, source: &mut dyn Tensors) -> Result<Vec<f32>> {
        let Some(Coding { scale, zero, rounded_to }) = &self.coding else { return tensors::vector(source, &self.name) };
        let (stored, scales) = (numbers(source, &self.name)?, tensors::vector(source, scale)?);
        let zeros = zero.as_ref().map_or(Ok(vec![0.0]), |zero| numbers(source, zero))?;
        let fit = [scales.len(), zeros.len()].iter().all(|&count| count == 1 || count == stored.len());
        ensure!(fit, Unsupported, "the scales of {:?} are neither one in all nor one for each value", self.name);
        memory::collected(stored.iter().enumerate().map(|(at, &value)| {
            let (scale, zero) = (scales[at % scales.len()], zeros[at % zeros.len()]);
            let code = match rounded_to {
                Some(codes) => ((value / scale).round_ties_even() + zero).clamp(*codes.start(), *codes.end()),
                None => value,
            };
            (code - zero) * scale
        }))
    }
}

fn numbers(source: &mut dyn Tensors, name: &str) -> Result<Vec<f32>> {
    let (tensor, stored) = source.fetch_small(name)?;
    let bytes = stored.bytes();
    match &tensor.type_name[..] {
        "U8" => memory::collected(bytes.iter().map(|&code| code.into())),
        "I8" => memory::collected(bytes.iter().map(|&code| code.cast_signed().into())),
        "I32" => memory::collected(bytes.as_chunks().0.iter().map(|&code| i32::from_le_bytes(code) as f32)),
        _ => tensors::vector(source, name),
    }
}
