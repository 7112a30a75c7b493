//! Gives each output a tensor of its own, since a tensor has one name and the runtime must write it.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::ir::{Builder, Constant, Graph, Op, Value, tfl};
use crate::tensor::Tensor;

/// Copies each output that is an input, a constant or an earlier output. A loop's body may leave an input in place.
pub fn separate(graph: &Graph, is_loop_body: bool) -> Result<Graph> {
    let mut seen = FxHashSet::default();
    let stays = |at: usize| is_loop_body && graph.inputs.get(at) == graph.outputs.get(at);
    let is_shared =
        |(at, &value): (usize, &Value)| !stays(at) && (graph.producer(value).is_none() || !seen.insert(value));
    let shared: Vec<bool> = graph.outputs.iter().enumerate().map(is_shared).collect();
    let mut b = Builder::resume(graph.clone());
    let mut outputs = graph.outputs.clone();
    for (output, _) in outputs.iter_mut().zip(shared).filter(|(_, shared)| *shared) {
        b.set_origin(graph.name(*output).cloned().unwrap_or_default());
        *output = copy(&mut b, *output)?;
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
