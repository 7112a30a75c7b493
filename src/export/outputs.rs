//! Gives each output a tensor of its own, since a tensor has one name and the runtime must write it.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::ir::{Builder, Constant, Effect, Graph, Op, Part, Value, tfl};
use crate::runtimes::Target;
use crate::tensor::Tensor;

/// Copies each output that is an input, a constant or an earlier output.
/// A loop's body may leave an input in place, and a branch may give a constant.
pub fn separate(graph: Graph, part: Part, target: &Target) -> Result<Graph> {
    let mut seen = FxHashSet::default();
    let stays = |at: usize| match part {
        Part::LoopBody => graph.inputs.get(at) == graph.outputs.get(at),
        Part::Branch => graph[graph.outputs[at]].constant.is_some(),
        _ => false,
    };
    let is_shared =
        |(at, &value): (usize, &Value)| !stays(at) && (graph.producer(value).is_none() || !seen.insert(value));
    let shared: Vec<bool> = graph.outputs.iter().enumerate().map(is_shared).collect();
    with_copies(graph, &shared, target)
}

/// Gives a copy in place of each output that is `chosen`.
pub fn with_copies(graph: Graph, chosen: &[bool], target: &Target) -> Result<Graph> {
    let mut outputs = graph.outputs.clone();
    let mut b = Builder::resume(graph);
    for (output, _) in outputs.iter_mut().zip(chosen).filter(|(_, is_chosen)| **is_chosen) {
        b.set_origin(b.name(*output).cloned().unwrap_or_default());
        *output = copy(&mut b, *output, target)?;
    }
    Ok(b.finish(outputs))
}

/// The runtime computes what follows from shapes and constants while it prepares a graph. It crashes if a branch gives
/// such a tensor, and Python cannot read an empty one. It never computes a SELECT_V2 early, so each `chosen` output
/// that might be gets one.
pub fn compute_late(graph: Graph, chosen: impl Fn(usize) -> bool) -> Result<Graph> {
    let mut is_late = vec![false; graph.value_count()];
    graph.inputs.iter().for_each(|input| is_late[input.index()] = true);
    for node in graph.nodes().iter().filter(|node| !matches!(node.op, Op::Shape(_) | Op::Rank(_))) {
        let late = node.op.effect() != Effect::Pure || node.inputs.iter().any(|input| is_late[input.index()]);
        node.outputs.iter().for_each(|output| is_late[output.index()] = late);
    }
    let mut outputs = graph.outputs.clone();
    let mut b = Builder::resume(graph);
    for (_, output) in outputs.iter_mut().enumerate().filter(|(at, output)| chosen(*at) && !is_late[output.index()]) {
        if let Some(origin) = b.producer(*output).map(|node| node.origin.clone()) {
            b.set_origin(origin);
            let always = b.constant(Tensor::scalar(true));
            *output = b.emit_as_is(tfl::SelectV2 {}, &[always, *output, *output])?[0];
        }
    }
    Ok(b.finish(outputs))
}

/// RESHAPE is the one copy that takes every dtype and rank.
fn copy(b: &mut Builder, x: Value, target: &Target) -> Result<Value> {
    let shape = match b[x].reshape_sizes() {
        Some(sizes) => b.ints(sizes)?,
        None => b.shape_of(x)?,
    };
    // A RESHAPE of it would be computed early.
    if b[x].constant.as_ref().is_some_and(Constant::is_empty) && target.takes(&tfl::Fill {}.into(), b[x].dtype) {
        let zero = b.constant(Tensor::zeros(b[x].dtype, &[])?);
        return Ok(b.emit_as_is(tfl::Fill {}, &[shape, zero])?[0]);
    }
    Ok(b.emit_as_is(tfl::Reshape::default(), &[x, shape])?[0])
}
