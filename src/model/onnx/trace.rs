//! Finding the ends in a graph: what gathers by the ids, and what the logits are a product with.

use super::blocks::Blocks;
use super::operand::Operand;
use super::weights::Weights;
use crate::error::{Result, ensure, error};
use crate::model::graph::proto::Node;
use crate::model::graph::{Graph, KEEPING, MOST_STEPS};
use crate::model::tensors::Tensors;

/// What is done around the gather or the product. A string is the name of a tensor.
pub(super) enum Step {
    Times(String),
    Over(String),
    Plus(String),
    Tanh,
}

pub(super) struct End {
    pub weights: Weights,
    /// The node's own factor.
    pub scale: f32,
    pub steps: Vec<Step>,
    pub doubt: Option<String>,
}

impl End {
    fn plain(weights: Weights) -> End {
        End { weights, scale: 1.0, steps: Vec::new(), doubt: None }
    }
}

pub(super) struct Tracer<'a> {
    pub graph: &'a Graph,
    pub source: &'a mut dyn Tensors,
}

impl<'a> Tracer<'a> {
    fn operand(&mut self, value: &'a str) -> Result<Option<Operand>> {
        self.graph.operand(self.source, value)
    }

    /// A tensor that the caller has named, and that no node uses as that end.
    fn named(&mut self, name: &'a str) -> Result<End> {
        let operand = self.operand(name)?.ok_or_else(|| error!(Model, "there is no tensor {name:?}"))?;
        Ok(End::plain(Weights::Floats(operand)))
    }

    /// The step that a node takes by a constant, with that constant, and its other input.
    fn step(&mut self, node: &'a Node) -> Result<Option<(Step, Operand, &'a str)>> {
        let (step, places): (fn(String) -> Step, &[usize]) = match &node.op[..] {
            "Mul" => (Step::Times, &[1, 0]),
            "Add" => (Step::Plus, &[1, 0]),
            "Div" => (Step::Over, &[1]),
            _ => return Ok(None),
        };
        for &place in places {
            if let Some(constant) = self.operand(node.input(place))? {
                return Ok(Some((step(constant.name.clone()), constant, node.input(1 - place))));
            }
        }
        Ok(None)
    }

    /// The step of a node that multiplies or divides by one number.
    fn factor(&mut self, node: &'a Node) -> Result<Option<Step>> {
        let is_factor =
            |(step, constant, _): &(Step, Operand, &str)| !matches!(step, Step::Plus(_)) && constant.count() == 1;
        Ok(self.step(node)?.filter(is_factor).map(|(step, ..)| step))
    }

    pub fn embedding(&mut self, chosen: Option<&'a str>) -> Result<End> {
        let mut best: Option<((bool, bool, u64), _, _)> = None;
        for node in self.graph.nodes() {
            let ids = match &node.op[..] {
                "Gather" if node.int("axis", 0) == 0 => self.graph.origin(node.input(1)),
                "GatherBlockQuantized" => self.graph.origin(node.input(1)),
                _ => continue,
            };
            let Some(table) = self.operand(node.input(0))?.filter(|table| table.shape.len() == 2) else { continue };
            let is_by_input = self.graph.maker(ids).is_none() && !self.source.has(ids);
            let is_by_tokens = is_by_input && !["pos", "type", "segment"].iter().any(|mark| ids.contains(mark));
            // Gemma 3n also gathers a wider row for its layers, by the same ids.
            let rank = (ids.ends_with("input_ids"), !table.name.contains("per_layer"), table.shape[0]);
            if chosen.map_or(is_by_tokens, |name| name == table.name)
                && best.as_ref().is_none_or(|(other, ..)| rank > *other)
            {
                best = Some((rank, node, table));
            }
        }
        let Some((_, node, table)) = best else {
            let lack = || error!(Unsupported, "the model has no embedding: no node gathers a tensor's rows by the ids");
            return self.named(chosen.ok_or_else(lack)?);
        };
        let mut end = End::plain(match &node.op[..] {
            "Gather" => Weights::Floats(table),
            _ => Weights::Blocks(Blocks::gathered(self.graph, self.source, node, table)?),
        });
        let mut last = node;
        for _ in 0..MOST_STEPS {
            let Some(next) = last.outputs.first().and_then(|value| self.graph.only_taker(value)) else { break };
            if let Some(factor) = self.factor(next)? {
                end.steps.push(factor);
            } else if !KEEPING.contains(&&next.op[..]) {
                let doubt =
                    "the graph multiplies the embedding by more than a constant number; the rows are without that";
                end.doubt = ["Mul", "Div"].contains(&&next.op[..]).then(|| doubt.into());
                break;
            }
            last = next;
        }
        Ok(end)
    }

    /// `None` unless the node multiplies by a tensor.
    fn product(&mut self, node: &'a Node) -> Result<Option<End>> {
        let bias = match &node.op[..] {
            "MatMul" => "",
            "Gemm" => node.input(2),
            "MatMulNBits" => node.input(5),
            _ => return Ok(None),
        };
        let Some(table) = self.operand(node.input(1))? else { return Ok(None) };
        let weights = match &node.op[..] {
            "MatMulNBits" => Weights::Blocks(Blocks::multiplied(self.graph, self.source, node, table)?),
            // A product's rows are the table's columns.
            _ => {
                Weights::Floats(Operand { is_transposed: table.is_transposed ^ (node.int("transB", 0) == 0), ..table })
            }
        };
        let mut end = End { scale: node.float("alpha", 1.0), ..End::plain(weights) };
        // T5 and MiniCPM scale the state after its final norm, and not the logits.
        if let Some(before) = self.graph.maker(self.graph.origin(node.input(0))) {
            end.steps.extend(self.factor(before)?);
        }
        if !bias.is_empty() {
            let constant = self.operand(bias)?.filter(|_| node.float("beta", 1.0) == 1.0);
            let constant =
                constant.ok_or_else(|| error!(Unsupported, "the head's bias is computed, or has a factor"))?;
            end.steps.push(Step::Plus(constant.name));
        }
        Ok(Some(end))
    }

    pub fn head(&mut self, chosen: Option<&'a str>) -> Result<End> {
        let traced = self.head_of_logits();
        let Some(name) = chosen else { return traced };
        if let Some(end) = traced.ok().filter(|end| end.weights.name() == name) {
            return Ok(end);
        }
        for node in self.graph.nodes().iter().filter(|node| self.graph.origin(node.input(1)) == name) {
            if let Some(end) = self.product(node)? {
                return Ok(end);
            }
        }
        self.named(name)
    }

    fn head_of_logits(&mut self) -> Result<End> {
        let outputs = &self.graph.outputs;
        let logits =
            outputs.iter().find(|name| *name == "logits").or(outputs.iter().find(|name| name.contains("logits")));
        let lack = "the model has no head: the graph has no output \"logits\"";
        let (mut value, mut later) = (&logits.ok_or_else(|| error!(Unsupported, "{lack}"))?[..], Vec::new());
        while let Some(node) = self.graph.maker(self.graph.origin(value)) {
            if let Some(mut end) = self.product(node)? {
                end.steps.extend(later.into_iter().rev());
                return Ok(end);
            }
            let (step, earlier) = match self.step(node)? {
                Some((step, _, earlier)) => (step, earlier),
                None if node.op == "Tanh" => (Step::Tanh, node.input(0)),
                None => {
                    let read = "a product with floats, or MatMulNBits, and then factors, a bias and a soft-cap";
                    return Err(error!(Unsupported, "the logits come from a node {:?}; bookend reads {read}", node.op));
                }
            };
            ensure!(later.len() < MOST_STEPS, Unsupported, "more than {MOST_STEPS} nodes follow the head");
            later.push(step);
            value = earlier;
        }
        Err(error!(Unsupported, "the model has no head: the logits are no product with a tensor"))
    }
}
