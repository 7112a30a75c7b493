//! Fits a graph to the dtypes, ranks and other limits of the runtimes' kernels.
//!
//! A rewrite takes one step toward the limits and may itself emit operators that do not fit. Rounds of rewrites
//! run until every node fits; most graphs need none.

mod carriers;
mod extremes;
pub mod float64;
mod floats;
pub mod gpu;
mod in_place;
mod operands;
pub mod ranks;
mod recipes;
#[cfg(test)]
mod tests;
mod windows;

use anyhow::{Result, bail};

pub use self::floats::{widen, widened_dtypes};
pub use self::in_place::protect;
use crate::diagnostic::Diagnostic;
use crate::ir::{Builder, Graph, Node, Op, Usage, Value, Values};
use crate::tensor::DType;

/// No chain of rewrites is this long.
const MAX_ROUNDS: usize = 12;

/// A graph that computes the same, in which every node is within the limits of the table of builtins.
pub fn fit(graph: Graph) -> Result<Graph> {
    let mut graph = extremes::keep_broadcasts(widen(graph)?)?;
    for _ in 0..MAX_ROUNDS {
        if graph.nodes().iter().all(|node| check(&graph, node).is_ok()) {
            return in_place::protect(graph);
        }
        graph = graph.rebuilt(&mut |b, node, inputs| match check(&graph, node) {
            Ok(()) => copy(b, node, inputs),
            Err(error) => rewrite(b, &graph, node, inputs)?.ok_or_else(|| refusal(error).into()),
        })?;
    }
    for node in graph.nodes() {
        if let Err(error) = check(&graph, node) {
            bail!(refusal(error).at_node(&node.origin));
        }
    }
    in_place::protect(graph)
}

fn check(graph: &Graph, node: &Node) -> Result<()> {
    let usage = Usage { inputs: &graph.facts(&node.inputs), outputs: &graph.facts(&node.outputs) };
    node.op.spec().check_limits(&usage)?;
    operands::check(&node.op, &usage)
}

fn refusal(error: anyhow::Error) -> Diagnostic {
    Diagnostic::from_error("runtime-limit", error)
        .help("cast or reshape the operands in the model, or end the graph before this node with --outputs")
}

/// A node that an earlier pass left unfolded stays so.
pub(super) fn copy(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
    match inputs.iter().all(|&input| b[input].constant.is_some()) {
        true => b.emit_as_is(node.op.clone(), inputs),
        false => b.emit_all(node.op.clone(), inputs),
    }
}

/// `None` if no rewrite helps.
fn rewrite(b: &mut Builder, graph: &Graph, node: &Node, inputs: &[Value]) -> Result<Option<Values>> {
    let op = &node.op;
    if let Some(outputs) = operands::rewrite(b, op, inputs)? {
        return Ok(Some(outputs));
    }
    let Some(dtype) = missing_dtype(b, op, inputs) else {
        return Ok(ranks::rewrite(b, op, inputs, op.spec().max_rank)?.map(one));
    };
    let wanted: Vec<DType> = node.outputs.iter().map(|&output| graph[output].dtype).collect();
    match carriers::rewrite(b, op, inputs, dtype, &wanted)? {
        None => recipes::rewrite(b, op, inputs, dtype),
        outputs => Ok(outputs),
    }
}

/// The dtype of the data, if the operator has no kernel for it.
fn missing_dtype(graph: &Graph, op: &Op, inputs: &[Value]) -> Option<DType> {
    let dtype = graph[*inputs.get(op.spec().first_data())?].dtype;
    (!op.spec().dtypes.contains(&dtype)).then_some(dtype)
}

/// Emits `op` with each data operand changed. `change` is also given the operand's position.
fn emit_changed(
    b: &mut Builder,
    op: &Op,
    inputs: &[Value],
    change: &mut dyn FnMut(&mut Builder, usize, Value) -> Result<Value>,
) -> Result<Values> {
    let mut operands = Values::from_slice(inputs);
    for (at, operand) in operands.iter_mut().enumerate() {
        if op.spec().is_data(at) && *operand != Value::ABSENT {
            *operand = change(b, at, *operand)?;
        }
    }
    b.emit_all(op.clone(), operands)
}

pub(super) fn one(output: Value) -> Values {
    Values::from_slice(&[output])
}
