//! Spots a signature that ignores its inputs. Both sides then agree on any input, which shows nothing.

use super::hints::outputs_fed_by_inputs;
use super::pairing::Pair;
use crate::import::{self, Node};
use crate::ir::{Effect, Op};

/// Whether the op's results follow from the shapes of its operands alone.
pub fn reads_only_shapes(op: &str) -> bool {
    matches!(
        op,
        "Shape"
            | "ShapeN"
            | "Size"
            | "Rank"
            | "ZerosLike"
            | "OnesLike"
            | "TensorListLength"
            | "stablehlo.get_dimension_size"
    )
}

/// Whether there are inputs, but no output depends on them, on their shapes, on state or on chance.
pub fn ignores_inputs(pair: &Pair) -> bool {
    let graph = &pair.graph;
    let has_effect = |op: &Op| op.effect() != Effect::Pure && !matches!(op, Op::CallOnce(_));
    !graph.inputs.is_empty()
        && !outputs_fed_by_inputs(graph).contains(&true)
        // A shape that was not folded follows from an input, as the length of a range may.
        && !graph.nodes().iter().any(|node| has_effect(&node.op) || matches!(node.op, Op::Shape(_)))
        && !measures_inputs(&pair.source.graph)
}

fn measures_inputs(graph: &import::Graph) -> bool {
    let mut fed = vec![false; graph.nodes.len()];
    graph.nodes.iter().enumerate().any(|(at, node)| {
        fed[at] = at < graph.inputs.len() || node.inputs.iter().any(|edge| fed[edge.node]);
        fed[at] && measures(node)
    })
}

fn measures(node: &Node) -> bool {
    reads_only_shapes(&node.op) || node.bodies.iter().flat_map(|body| &body.nodes).any(measures)
}
