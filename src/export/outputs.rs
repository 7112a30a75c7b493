//! Gives each output a tensor of its own, since a tensor has one name and the runtime must write it.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::ir::{Builder, Constant, Effect, Graph, Op, Part, Value, tfl};
use crate::tensor::Tensor;

/// Copies each output that is an input, a constant or an earlier output.
/// A loop's body may leave an input in place, and a branch may give a constant.
pub fn separate(graph: Graph, part: Part) -> Result<Graph> {
    let mut seen = FxHashSet::default();
    let stays = |at: usize| match part {
        Part::LoopBody => graph.inputs.get(at) == graph.outputs.get(at),
        Part::Branch => graph[graph.outputs[at]].constant.is_some(),
        _ => false,
    };
    // Python's runtime cannot read an empty output of IF.
    let may_be_unreadable = |value: Value| {
        let is_chosen = graph.producer(value).is_some_and(|node| matches!(node.op, Op::If(_)));
        part == Part::Signature && is_chosen && graph[value].fixed_shape().is_none()
    };
    let is_shared = |(at, &value): (usize, &Value)| {
        !stays(at) && (graph.producer(value).is_none() || !seen.insert(value) || may_be_unreadable(value))
    };
    let shared: Vec<bool> = graph.outputs.iter().enumerate().map(is_shared).collect();
    let (mut outputs, mut b) = (graph.outputs.clone(), Builder::resume(graph));
    for (output, _) in outputs.iter_mut().zip(shared).filter(|(_, shared)| *shared) {
        b.set_origin(b.name(*output).cloned().unwrap_or_default());
        *output = copy(&mut b, *output)?;
    }
    Ok(b.finish(outputs))
}

/// The runtime computes what follows from shapes and constants while it prepares a graph, and crashes if a branch
/// gives such a tensor. It never computes a SELECT_V2 early.
pub fn compute_late(branch: Graph) -> Result<Graph> {
    let mut is_late = vec![false; branch.value_count()];
    branch.inputs.iter().for_each(|input| is_late[input.index()] = true);
    for node in branch.nodes().iter().filter(|node| !matches!(node.op, Op::Shape(_) | Op::Rank(_))) {
        let late = node.op.effect() != Effect::Pure || node.inputs.iter().any(|input| is_late[input.index()]);
        node.outputs.iter().for_each(|output| is_late[output.index()] = late);
    }
    let (mut outputs, mut b) = (branch.outputs.clone(), Builder::resume(branch));
    for output in outputs.iter_mut().filter(|output| !is_late[output.index()]) {
        if let Some(origin) = b.producer(*output).map(|node| node.origin.clone()) {
            b.set_origin(origin);
            let always = b.constant(Tensor::scalar(true));
            *output = b.emit_as_is(tfl::SelectV2 {}, &[always, *output, *output])?[0];
        }
    }
    Ok(b.finish(outputs))
}

/// RESHAPE is the one copy that takes every dtype and rank.
pub fn copy(b: &mut Builder, x: Value) -> Result<Value> {
    let shape = match b[x].reshape_sizes() {
        Some(sizes) => b.ints(sizes)?,
        None => b.shape_of(x)?,
    };
    // LiteRT cannot hand over a RESHAPE of an empty constant.
    if b[x].constant.as_ref().is_some_and(Constant::is_empty)
        && Op::from(tfl::Fill {}).spec().dtypes.contains(&b[x].dtype)
    {
        let zero = b.constant(Tensor::zeros(b[x].dtype, &[])?);
        return Ok(b.emit_as_is(tfl::Fill {}, &[shape, zero])?[0]);
    }
    Ok(b.emit_as_is(tfl::Reshape::default(), &[x, shape])?[0])
}
