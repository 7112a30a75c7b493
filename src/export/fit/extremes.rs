//! Keeps XNNPACK from dropping the broadcast in a MAXIMUM or MINIMUM.
//!
//! It works out that a tensor such as `x * 0` holds only zeros, or only ones, and then clamps the other operand to that
//! number, which leaves the result in the other operand's shape. So that operand is stretched beforehand.

use anyhow::Result;

use super::copy;
use crate::ir::{Graph, Node, Op, Value, tfl};
use crate::runtimes::{Fault, Target};
use crate::tensor::DType;

/// For each value, whether it is computed and yet XNNPACK may see that all its elements are the same.
fn seen_as_numbers(graph: &Graph) -> Vec<bool> {
    let mut is_seen = vec![false; graph.value_count()];
    for node in graph.nodes() {
        let is_zero = |x: Value| is_seen[x.index()] || graph[x].number() == Some(0.0);
        let seen = match (&node.op, &node.inputs[..]) {
            (Op::Mul(_), &[x, y]) => is_zero(x) || is_zero(y),
            (Op::Sub(_) | Op::Div(_) | Op::SquaredDifference(_), &[x, y]) if x == y => true,
            (Op::Div(_), &[x, _]) => is_zero(x),
            (_, inputs) => {
                let is_settled = |x: &Value| is_seen[x.index()] || graph[*x].constant.is_some();
                inputs.iter().all(is_settled) && inputs.iter().any(|x| is_seen[x.index()])
            }
        };
        node.outputs.iter().for_each(|output| is_seen[output.index()] = seen);
    }
    is_seen
}

pub fn keep_broadcasts(graph: Graph, target: &Target) -> Result<Graph> {
    let is_seen = seen_as_numbers(&graph);
    let falls_short = |node: &Node, at: usize| {
        let (&[first, second], &[output]) = (&node.inputs[..], &node.outputs[..]) else { return false };
        if !is_seen[first.index()] && !is_seen[second.index()] || !target.has_fault(&node.op, Fault::DropsBroadcast) {
            return false;
        }
        let (own, other) = (&graph[node.inputs[at]], node.inputs[1 - at]);
        let is_bound = at == 1 && own.number().is_some();
        is_seen[other.index()] && own.dtype == DType::F32 && own.shape != graph[output].shape && !is_bound
    };
    if !graph.nodes().iter().any(|node| falls_short(node, 0) || falls_short(node, 1)) {
        return Ok(graph);
    }
    graph.rebuilt(&mut |b, node, inputs| {
        let mut operands = inputs.to_vec();
        for at in (0..2).filter(|&at| falls_short(node, at)) {
            let shapes = [b.shape_of(inputs[0])?, b.shape_of(inputs[1])?];
            let shape = b.emit(tfl::BroadcastArgs {}, shapes)?;
            operands[at] = b.emit(tfl::BroadcastTo {}, [inputs[at], shape])?;
        }
        copy(b, node, &operands)
    })
}
