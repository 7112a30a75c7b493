//! How much a call of a graph costs, which decides how many calls a check can afford.

use rustc_hash::FxHashSet;

use super::{Check, Verdict};
use crate::ir::{Graph, Op, Type};

/// Whether a call costs so little that several more do not matter. Open sizes are taken as large.
pub fn is_small(graph: &Graph) -> bool {
    const FEW_ELEMENTS: i64 = 1 << 16;
    let elements =
        |ty: &Type| ty.shape.iter().fold(16i64, |count, dim| count.saturating_mul(dim.known().unwrap_or(4))) / 16 + 16;
    // It stops early, since each of many signatures leads to one initializer for them all.
    let mut pending = vec![graph];
    let mut seen = FxHashSet::default();
    let mut total = 0i64;
    while let Some(graph) = pending.pop() {
        for node in graph.nodes() {
            let tensors = node.inputs.iter().chain(&node.outputs);
            total = tensors.fold(total, |total, &value| total.saturating_add(elements(&graph[value].ty)));
            if total >= FEW_ELEMENTS {
                return false;
            }
            pending.extend(
                node.op.subgraphs().map(|inner| &**inner).filter(|&inner| seen.insert(std::ptr::from_ref(inner))),
            );
        }
    }
    true
}

/// Declines to make inputs where one of them, or a result, is so large that it could exhaust the memory.
pub fn oversized(graph: &Graph) -> Option<Check> {
    const MOST_ELEMENTS: i64 = 1 << 28;
    let least_count = |ty: &Type| ty.sizes().iter().fold(1i64, |count, size| count.saturating_mul(size.abs()));
    let computed = graph.inputs.iter().chain(graph.nodes().iter().flat_map(|node| &node.outputs));
    // Weights that are only dequantized are as large as they need to be.
    let is_weight = |value| graph.producer(value).is_some_and(|node| matches!(node.op, Op::Dequantize(_)));
    let ty = computed
        .filter(|&&value| !is_weight(value))
        .map(|&value| &graph[value].ty)
        .find(|ty| least_count(ty) > MOST_ELEMENTS)?;
    let reason = format!("a tensor of {ty} is too large to be made up");
    Some(Check::new(Verdict::NotVerified { reason, remedy: "verify a smaller shape, with --shape" }))
}
