//! Steers round the faults that a runtime has for special values and empty tensors.
//!
//! A guard costs time, so it is written only where the analyses of the graph call for it.

mod empties;
mod specials;

use anyhow::Result;

use super::fit;
use crate::ir::analysis::{Emptiness, Inputs, Ranges, Watch};
use crate::ir::{Graph, Node, Op};
use crate::runtimes::Target;

pub fn guard(graph: Graph, target: &Target, inputs: Inputs) -> Result<Graph> {
    let graph = in_float32(graph, target)?;
    let graph = empties::guard_signature(&graph, target, &Emptiness::of_signature(&graph, inputs))?.unwrap_or(graph);
    let ranges = Ranges::of_signature(&graph, inputs);
    Ok(specials::guard(&graph, target, &ranges, Watch::OUTPUT, inputs)?.unwrap_or(graph))
}

/// The faults are those of the kernels that will run.
fn in_float32(mut graph: Graph, target: &Target) -> Result<Graph> {
    graph.change_subgraphs(|inner, _| in_float32(inner.clone(), target))?;
    fit::widen(graph, target)
}

/// The operator of a branch or loop with its graphs guarded, if that changes any. `guard` gives `None` for no change.
fn with_guarded_subgraphs(node: &Node, guard: impl Fn(&Graph) -> Result<Option<Graph>>) -> Result<Option<Op>> {
    if !matches!(node.op, Op::If(_) | Op::While(_)) {
        return Ok(None);
    }
    let mut op = node.op.clone();
    for (inner, _) in op.own_subgraphs().into_iter().flatten() {
        if let Some(guarded) = guard(inner)? {
            *inner = guarded.into();
        }
    }
    Ok((op != node.op).then_some(op))
}
