//! Following values through a graph, for `embedding` and `head`.

use super::constant::Constant;
use super::linear::Linear;
use super::operand::Operand;
use super::weights::Weights;
use crate::error::{Result, ensure, error};
use crate::model::graph::proto::Node;
use crate::model::graph::{Graph, KEEPING, MOST_STEPS};
use crate::model::tensors::Tensors;

/// The nodes that are a norm, or a model's last.
pub(super) const NORMS: &str = "LayerNormalization SimplifiedLayerNormalization RMSNormalization SkipLayerNormalization \
    SkipSimplifiedLayerNormalization";
/// These pick, repeat or round values. bookend leaves out the rounding of states and logits, as it does for any runtime.
const MOVING: &str = "Slice Expand Dropout QuantizeLinear DequantizeLinear DynamicQuantizeLinear";
/// How deep an expression of constants is worked out.
const MOST_DEPTH: usize = 8;

/// What is done around the gather or the product.
pub(super) enum Step {
    Times(f64),
    Plus(Constant),
    Tanh,
}

pub(super) struct End {
    pub weights: Weights,
    pub steps: Vec<Step>,
    /// A node on the way that may change the answer.
    pub doubt: Option<String>,
}

impl End {
    pub fn plain(weights: Weights) -> End {
        End { weights, steps: Vec::new(), doubt: None }
    }
}

/// What a value is made of.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Value {
    Number(f64),
    /// Several constants.
    Tensor,
    /// Constants or sizes, in a way that is not worked out.
    Fixed,
    /// One of the graph's inputs, as it is.
    Input,
    Computed,
}

pub(super) struct Tracer<'a> {
    pub graph: &'a Graph,
    pub source: &'a mut dyn Tensors,
}

/// Whether a node passes on the values of its first input.
pub(super) fn passes_on(node: &Node) -> bool {
    (node.is_any(KEEPING) || node.is_any(MOVING)) && (node.op != "Cast" || node.casts_to_floats())
}

impl<'a> Tracer<'a> {
    pub fn operand(&mut self, value: &'a str) -> Result<Option<Operand>> {
        self.graph.operand(self.source, value)
    }

    /// A tensor that the caller has named, and that no node uses as that end.
    pub fn named(&mut self, name: &'a str) -> Result<End> {
        let operand = self.operand(name)?.ok_or_else(|| error!(Model, "there is no tensor {name:?}"))?;
        Ok(End::plain(Weights::Floats(operand)))
    }

    pub fn constant(&mut self, value: &'a str) -> Result<Option<Constant>> {
        Constant::find(self.graph, self.source, value)
    }

    pub fn value(&mut self, name: &'a str) -> Result<Value> {
        self.value_within(name, MOST_DEPTH)
    }

    fn value_within(&mut self, name: &'a str, depth: usize) -> Result<Value> {
        if let Some(constant) = self.constant(name)? {
            return Ok(match (constant.count == 1, constant.has_floats(self.source)?) {
                (true, true) => {
                    constant.values(self.source)?.first().map_or(Value::Fixed, |&number| Value::Number(number.into()))
                }
                (true, false) => Value::Fixed,
                (false, _) => Value::Tensor,
            });
        }
        let Some(node) = self.graph.maker(name) else { return Ok(Value::Input) };
        if node.is_any("Shape Size Constant") {
            return Ok(Value::Fixed);
        }
        let Some(depth) = depth.checked_sub(1) else { return Ok(Value::Computed) };
        let mut inputs = Vec::new();
        for input in node.inputs.iter().filter(|input| !input.is_empty()).take(if node.is_any(KEEPING) { 1 } else { 3 })
        {
            match self.value_within(input, depth)? {
                Value::Input if node.is_any(KEEPING) => return Ok(Value::Input),
                Value::Input | Value::Computed => return Ok(Value::Computed),
                value => inputs.push(value),
            }
        }
        Ok(match (&node.op[..], &inputs[..]) {
            (_, &[value]) if passes_on(node) && node.is_any(KEEPING) => value,
            ("Sqrt", &[Value::Number(a)]) => Value::Number(a.sqrt()),
            ("Reciprocal", &[Value::Number(a)]) => Value::Number(a.recip()),
            ("Mul", &[Value::Number(a), Value::Number(b)]) => Value::Number(a * b),
            ("Div", &[Value::Number(a), Value::Number(b)]) => Value::Number(a / b),
            ("Pow", &[Value::Number(a), Value::Number(b)]) => Value::Number(a.powf(b)),
            _ if inputs.contains(&Value::Tensor) && node.is_any("Add Mul DequantizeLinear") => Value::Tensor,
            _ => Value::Fixed,
        })
    }

    /// The factor of a node that multiplies or divides by one number, and its other input.
    pub fn factor(&mut self, node: &'a Node) -> Result<Option<(f64, &'a str)>> {
        let places: &[usize] = match &node.op[..] {
            "Mul" => &[1, 0],
            "Div" => &[1],
            _ => &[],
        };
        for &place in places {
            if let Value::Number(number) = self.value(node.input(place))? {
                return Ok(Some((if node.op == "Div" { number.recip() } else { number }, node.input(1 - place))));
            }
        }
        Ok(None)
    }

    /// The matrix that a value is: a tensor, or what `DequantizeLinear` makes of one. `None` if it is computed.
    pub fn matrix(&mut self, mut value: &'a str) -> Result<Option<Weights>> {
        if let Some(operand) = self.operand(value)? {
            return Ok((operand.shape.len() == 2).then_some(Weights::Floats(operand)));
        }
        let mut is_transposed = false;
        for _ in 0..MOST_STEPS {
            let Some(node) = self.graph.maker(value) else { break };
            if node.op == "DequantizeLinear" {
                let weights = self.dequantised(node)?;
                return Ok(weights.map(|weights| if is_transposed { weights.transposed() } else { weights }));
            }
            if !(node.op == "Transpose" || node.is_any("Identity Cast") && passes_on(node)) {
                break;
            }
            is_transposed ^= node.op == "Transpose" && node.exchanges_two_axes();
            value = node.input(0);
        }
        Ok(None)
    }

    fn dequantised(&mut self, node: &'a Node) -> Result<Option<Weights>> {
        // Quantisers put a pair after a transposed table too.
        let twin = self.graph.rounding_before(node);
        let codes = match twin {
            None => self.operand(node.input(0))?.filter(|codes| codes.shape.len() == 2),
            Some(twin) => match self.operand(twin.input(0))? {
                Some(floats) => Some(floats).filter(|floats| floats.shape.len() == 2),
                None => return self.rounded_again(twin),
            },
        };
        let Some(codes) = codes else { return Ok(None) };
        let axis = node.int("axis", 1).rem_euclid(2) as usize ^ usize::from(codes.is_transposed);
        let linear = self.linear(codes, [node.input(1), node.input(2)], axis)?;
        let block = node.int("block_size", 0).max(0) as u64;
        ensure!(
            block == 0 || !linear.codes.is_transposed,
            Unsupported,
            "its codes are transposed apart from their scales"
        );
        Ok(Some(Weights::Linear(Linear { block, rounds: twin.is_some(), ..linear })))
    }

    /// The matrix before a `QuantizeLinear`, if that is a transposed one with the same scales, and so is not changed.
    fn rounded_again(&mut self, node: &'a Node) -> Result<Option<Weights>> {
        let Some(transpose) = self.graph.maker(node.input(0)).filter(|maker| maker.op == "Transpose") else {
            return Ok(None);
        };
        let has_same_scales =
            |first: &&Node| first.op == "DequantizeLinear" && first.inputs.get(1..) == node.inputs.get(1..);
        let Some(first) = self.graph.maker(transpose.input(0)).filter(has_same_scales) else { return Ok(None) };
        let Some(codes) = self.operand(first.input(0))?.filter(|codes| codes.shape.len() == 2) else { return Ok(None) };
        let is_per_tensor = matches!(self.value(first.input(1))?, Value::Number(_));
        let weights = Weights::Linear(self.linear(codes, [first.input(1), first.input(2)], 0)?);
        Ok(is_per_tensor.then(|| if transpose.exchanges_two_axes() { weights.transposed() } else { weights }))
    }

    /// Codes with the values that are their scale and their zero point, which may be empty.
    pub fn linear(&mut self, codes: Operand, [scale, zero]: [&'a str; 2], axis: usize) -> Result<Linear> {
        let mut stored = |value: &'a str| {
            let lack = || error!(Unsupported, "the scale or the zero point {value:?} of {:?} is computed", codes.name);
            Ok(self.operand(value)?.filter(|operand| !operand.is_transposed).ok_or_else(lack)?.name)
        };
        let scale: Result<String> = stored(scale);
        let zero = Some(zero).filter(|zero| !zero.is_empty()).map(stored).transpose()?;
        Ok(Linear { scale: scale?, zero, codes, axis, block: 0, rounds: false })
    }
}
