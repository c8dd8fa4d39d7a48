//! An ONNX graph's nodes.

pub(super) mod proto;

use std::collections::BTreeMap;

use proto::Node;

/// The most nodes that are followed from one value. It also ends the cycles of a damaged graph.
pub(super) const MOST_STEPS: usize = 32;
/// The nodes that change only a type or a shape.
pub(super) const KEEPING: &str = "Identity Cast Reshape Flatten Squeeze Unsqueeze";

#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    /// The node that makes each value.
    makers: BTreeMap<String, usize>,
    pub(super) outputs: Vec<String>,
}

impl Graph {
    pub(super) fn add(&mut self, node: Node) {
        for output in node.outputs.iter().filter(|output| !output.is_empty()) {
            self.makers.insert(output.clone(), self.nodes.len());
        }
        self.nodes.push(node);
    }

    pub(super) fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub(super) fn maker(&self, value: &str) -> Option<&Node> {
        self.makers.get(value).map(|&index| &self.nodes[index])
    }

    /// The node that takes a value, if only one does for more than its shape.
    pub(super) fn only_taker(&self, value: &str) -> Option<&Node> {
        let takes = |node: &&Node| node.op != "Shape" && node.inputs.iter().any(|input| input == value);
        let mut takers = self.nodes.iter().filter(takes);
        takers.next().filter(|_| takers.next().is_none())
    }

    /// The value that this one is a new type or shape of, or else itself.
    pub(super) fn origin<'a>(&'a self, mut value: &'a str) -> &'a str {
        for _ in 0..MOST_STEPS {
            match self.maker(value) {
                Some(node) if node.is_any(KEEPING) => value = node.input(0),
                _ => break,
            }
        }
        value
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Graph({} nodes)", self.nodes.len())
    }
}
