//! Computes float16, bfloat16 and float64 in float32, and complex128 in complex64.

use anyhow::Result;

use super::{copy, emit_changed, missing_dtype, one};
use crate::ir::{Builder, Class, Graph, Node, Op, Value, Values, tfl};
use crate::kernels;
use crate::runtimes::Target;
use crate::tensor::DType::{self, BF16, C64, C128, F16, F32, F64};

/// The float types whose arithmetic fitting will do in float32.
pub fn widened_dtypes(graphs: &[&Graph], target: &Target) -> Vec<DType> {
    let mut dtypes: Vec<DType> = graphs
        .iter()
        .flat_map(|graph| graph.nodes().iter().filter_map(|node| missing_arithmetic(graph, node, target)))
        .collect();
    dtypes.sort();
    dtypes.dedup();
    dtypes
}

fn missing_arithmetic(graph: &Graph, node: &Node, target: &Target) -> Option<DType> {
    match (&node.op, missing_dtype(graph, node, target)) {
        (Op::Cast(tfl::Cast { to: C128, .. }), _) | (_, Some(C128)) => Some(C128),
        (op, Some(F64)) if !moves_doubles(op) => Some(F64),
        (op, dtype) => dtype.filter(|dtype| dtype.is_float() && *dtype != F32 && !only_moves(op)),
    }
}

/// Whether it only moves, and can do that to the bits of float64, which it takes for int64.
pub fn moves_doubles(op: &Op) -> bool {
    only_moves(op) && !matches!(op, Op::ResizeNearestNeighbor(_))
}

pub fn is_double(dtype: DType) -> bool {
    matches!(dtype, F64 | C128)
}

/// CAST knows no complex128, but takes its parts.
fn cast(b: &mut Builder, x: Value, to: DType) -> Result<Value> {
    match (b[x].dtype, to) {
        (C128, C128) => Ok(x),
        (from @ C128, C64) | (from @ C64, C128) => {
            let parts = b.bitcast(x, kernels::part_dtype(from)?)?;
            let parts = b.cast(parts, kernels::part_dtype(to)?)?;
            b.bitcast(parts, to)
        }
        (C128, _) => b.formula([x], |[x]| x.apply(tfl::Real {}).cast(to)),
        (_, C128) => {
            let real = b.cast(x, F64)?;
            let zeros = b.full_like(real, 0.0)?;
            b.complex(real, zeros)
        }
        _ => b.cast(x, to),
    }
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
pub fn widen(graph: Graph, target: &Target) -> Result<Graph> {
    if graph.nodes().iter().all(|node| missing_arithmetic(&graph, node, target).is_none()) {
        return Ok(graph);
    }
    let mut widening = Widening { graph: &graph, target, in_float32: vec![None; graph.value_count()] };
    graph.rebuilt(&mut |b, node, inputs| widening.emit(b, node, inputs))
}

struct Widening<'a> {
    graph: &'a Graph,
    target: &'a Target,
    /// For a value of the old graph, the float32 or complex64 one in the new graph that it is cast from.
    in_float32: Vec<Option<Value>>,
}

impl Widening<'_> {
    fn source(&self, node: &Node, operand: usize) -> Option<Value> {
        let value = node.inputs[operand];
        let must_round = matches!(self.graph[value].dtype, F16 | BF16) && has_steps(self.graph, node);
        self.in_float32[value.index()].filter(|_| !must_round)
    }

    /// Whether a move is better done in float32. No operand loses a bit by that.
    fn follows_operands(&self, node: &Node) -> bool {
        let has_source = |at: usize| self.source(node, at).is_some();
        let is_lossless = |at: usize| {
            let operand = &self.graph[node.inputs[at]];
            let fits = |value: &f64| value.is_nan() || f64::from(*value as f32) == *value;
            let constant_fits =
                || operand.tensor().is_some_and(|own| own.to_floats().is_ok_and(|all| all.iter().all(fits)));
            !is_double(operand.dtype) || has_source(at) || constant_fits()
        };
        only_moves(&node.op) && (0..node.inputs.len()).any(has_source) && (0..node.inputs.len()).all(is_lossless)
    }

    fn emit(&mut self, b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
        match &node.op {
            &Op::Cast(tfl::Cast { to, .. }) => {
                let x = self.source(node, 0).unwrap_or(inputs[0]);
                let result = cast(b, x, to)?;
                self.in_float32[node.outputs[0].index()] = match to {
                    F64 if b[x].dtype == F32 => Some(x),
                    C128 if b[x].dtype == C64 => Some(x),
                    F16 | BF16 => Some(b.cast(result, F32)?),
                    _ => None,
                };
                return Ok(one(result));
            }
            Op::Shape(_) => return copy(b, node, &[self.in_float32[node.inputs[0].index()].unwrap_or(inputs[0])]),
            _ => {}
        }
        if !self.follows_operands(node) && missing_arithmetic(self.graph, node, self.target).is_none() {
            return copy(b, node, inputs);
        }
        let mut widened = |b: &mut Builder, at, input: Value| {
            let narrow = if b[input].dtype.is_complex() { C64 } else { F32 };
            self.source(node, at).map_or_else(|| cast(b, input, narrow), Ok)
        };
        let mut outputs = emit_changed(b, &node.op, inputs, &mut widened)?;
        for (output, &old) in outputs.iter_mut().zip(&node.outputs) {
            self.in_float32[old.index()] = matches!(b[*output].dtype, F32 | C64).then_some(*output);
            *output = cast(b, *output, self.graph[old].dtype)?;
        }
        Ok(outputs)
    }
}
