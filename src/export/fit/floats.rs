//! Computes float16, bfloat16 and float64 in float32.

use anyhow::Result;

use super::{copy, emit_changed, missing_dtype, one};
use crate::ir::{Builder, Class, Graph, Node, Op, Value, Values};
use crate::tensor::DType::{self, BF16, F16, F32, F64};

/// The float types whose arithmetic fitting will do in float32.
pub fn widened_dtypes(graphs: &[&Graph]) -> Vec<DType> {
    let mut dtypes: Vec<DType> = graphs
        .iter()
        .flat_map(|graph| graph.nodes().iter().filter_map(|node| missing_arithmetic(graph, node)))
        .collect();
    dtypes.sort();
    dtypes.dedup();
    dtypes
}

fn missing_arithmetic(graph: &Graph, node: &Node) -> Option<DType> {
    missing_dtype(graph, &node.op, &node.inputs)
        .filter(|dtype| dtype.is_float() && *dtype != F32 && !only_moves(&node.op))
}

pub fn only_moves(op: &Op) -> bool {
    op.spec().class == Class::Moves || matches!(op, Op::Select(_) | Op::SelectV2(_) | Op::ZerosLike(_))
}

/// Whether the last bit of an operand can change the result by much.
fn has_steps(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::Floor(_) | Op::Ceil(_) | Op::Round(_) | Op::Sign(_) | Op::FloorDiv(_) | Op::FloorMod(_))
        || node.outputs.iter().any(|&output| !graph[output].dtype.is_float())
}

/// The graph with its arithmetic in the float types that the runtimes have.
///
/// Each result is cast back to its own type, but its users take the float32 one where they can, so that most of
/// those casts go unused. The model's own casts to a narrow type still round.
pub fn widen(graph: Graph) -> Result<Graph> {
    if graph.nodes().iter().all(|node| missing_arithmetic(&graph, node).is_none()) {
        return Ok(graph);
    }
    let mut widening = Widening { graph: &graph, in_float32: vec![None; graph.value_count()] };
    graph.rebuilt(&mut |b, node, inputs| widening.emit(b, node, inputs))
}

struct Widening<'a> {
    graph: &'a Graph,
    /// For a value of the old graph, the float32 one in the new graph that it is cast from.
    in_float32: Vec<Option<Value>>,
}

impl Widening<'_> {
    fn source(&self, node: &Node, operand: usize) -> Option<Value> {
        let value = node.inputs[operand];
        let must_round = matches!(self.graph[value].dtype, F16 | BF16) && has_steps(self.graph, node);
        self.in_float32[value.index()].filter(|_| !must_round)
    }

    fn emit(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
        match &node.op {
            Op::Cast(cast) => {
                let x = self.source(node, 0).unwrap_or(inputs[0]);
                let result = b.cast(x, cast.to)?;
                self.in_float32[node.outputs[0].index()] = match cast.to {
                    F64 if b[x].dtype == F32 => Some(x),
                    F16 | BF16 => Some(b.cast(result, F32)?),
                    _ => None,
                };
                return Ok(one(result));
            }
            Op::Shape(_) => return copy(b, node, &[self.in_float32[node.inputs[0].index()].unwrap_or(inputs[0])]),
            _ => {}
        }
        let follows = only_moves(&node.op) && (0..inputs.len()).any(|at| self.source(node, at).is_some());
        if !follows && missing_arithmetic(self.graph, node).is_none() {
            return copy(b, node, inputs);
        }
        let mut widened = |b: &mut Builder, at, input| self.source(node, at).map_or_else(|| b.cast(input, F32), Ok);
        let mut outputs = emit_changed(b, &node.op, inputs, &mut widened)?;
        for (output, &old) in outputs.iter_mut().zip(&node.outputs) {
            self.in_float32[old.index()] = (b[*output].dtype == F32).then_some(*output);
            *output = b.cast(*output, self.graph[old].dtype)?;
        }
        Ok(outputs)
    }
}
