//! A factor or a bias in a graph. Static quantisation stores even these as codes.

use crate::error::{Result, ensure, error};
use crate::memory;
use crate::model::graph::Graph;
use crate::model::tensors::{self, Tensors};

pub(super) struct Constant {
    name: String,
    pub count: u64,
    /// The scale and any zero point of its `DequantizeLinear`, if it has one.
    coding: Option<(String, Option<String>)>,
}

impl Constant {
    /// `None` if the value is computed.
    pub fn find(graph: &Graph, source: &mut dyn Tensors, value: &str) -> Result<Option<Constant>> {
        let mut stored = |value: &str| graph.operand(source, value);
        let Some(node) = graph.maker(value).filter(|node| node.op == "DequantizeLinear") else {
            return Ok(stored(value)?.map(|plain| Constant { count: plain.count(), name: plain.name, coding: None }));
        };
        let [codes, scale, zero] = [0, 1, 2].map(|place| stored(node.input(place)));
        let (Some(codes), Some(scale), zero) = (codes?, scale?, zero?) else { return Ok(None) };
        let has_all = zero.is_some() || node.input(2).is_empty();
        let coding = Some((scale.name, zero.map(|zero| zero.name)));
        Ok(has_all.then(|| Constant { count: codes.count(), name: codes.name, coding }))
    }

    pub fn has_floats(&self, source: &mut dyn Tensors) -> Result<bool> {
        Ok(self.coding.is_some() || tensors::has_floats(&source.describe(&self.name)?))
    }

    pub fn values(&self, source: &mut dyn Tensors) -> Result<Vec<f32>> {
        let Some((scale, zero)) = &self.coding else { return tensors::vector(source, &self.name) };
        let (codes, scales) = (integers(source, &self.name)?, tensors::vector(source, scale)?);
        let zeros = zero.as_ref().map_or(Ok(vec![0]), |zero| integers(source, zero))?;
        let fit = [scales.len(), zeros.len()].iter().all(|&count| count == 1 || count == codes.len());
        ensure!(fit, Unsupported, "the scales of {:?} are neither one in all nor one for each value", self.name);
        let value = |at: usize| (codes[at] - zeros[at % zeros.len()]) as f32 * scales[at % scales.len()];
        memory::collected((0..codes.len()).map(value))
    }
}

fn integers(source: &mut dyn Tensors, name: &str) -> Result<Vec<i64>> {
    let (tensor, stored) = source.fetch_small(name)?;
    let bytes = stored.bytes();
    match &tensor.type_name[..] {
        "U8" => memory::collected(bytes.iter().map(|&code| code.into())),
        "I8" => memory::collected(bytes.iter().map(|&code| code.cast_signed().into())),
        "I32" => memory::collected(bytes.as_chunks().0.iter().map(|&code| i32::from_le_bytes(code).into())),
        other => Err(error!(Unsupported, "the codes in {name:?} are {other}; expected integers of 8 or 32 bits")),
    }
}
