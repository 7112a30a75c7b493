//! The gradient of a broadcast sums over axes that only the run-time shapes tell, and then reshapes.

use std::borrow::Cow;

use crate::import::{Attr, Graph};

/// Makes each such sum keep its axes, so that its rank is known. The reshape that follows hides the difference.
pub fn with_known_ranks(graph: &Graph) -> Cow<'_, Graph> {
    let sums_gradient = |at: &usize| match (&*graph.nodes[*at].op, &graph.nodes[*at].inputs[..]) {
        ("Sum", [_, axes]) => &*graph.nodes[axes.node].op == "BroadcastGradientArgs",
        _ => false,
    };
    let mut sums: rustc_hash::FxHashSet<usize> = (0..graph.nodes.len()).filter(sums_gradient).collect();
    if sums.is_empty() {
        return Cow::Borrowed(graph);
    }
    let other_reads = graph.nodes.iter().flat_map(|node| node.inputs.iter().skip(usize::from(&*node.op == "Reshape")));
    other_reads.chain(&graph.outputs).for_each(|edge| _ = sums.remove(&edge.node));
    let mut graph = graph.clone();
    for attrs in graph.nodes.iter_mut().enumerate().filter(|(at, _)| sums.contains(at)).map(|(_, sum)| &mut sum.attrs) {
        attrs.retain(|(name, _)| &**name != "keep_dims");
        attrs.push(("keep_dims".into(), Attr::Bool(true)));
    }
    Cow::Owned(graph)
}
