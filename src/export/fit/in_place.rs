//! Keeps the runtime from overwriting a tensor that is still needed.
//!
//! A reshape shares its operand's memory, and some operators write their result over an operand that only they read.
//! Before it allows that, the runtime counts the readers of that operand and of the first tensor to own the memory,
//! but not those of the tensors in between. Where one of those has another reader, the operator gets a copy.

use rustc_hash::FxHashSet;

use crate::ir::{Graph, Name, Op, Value, tfl};
use crate::runtimes::{Fault, Target};

/// The operands whose overwriting could spoil another tensor.
fn endangered(graph: &Graph, target: &Target) -> FxHashSet<Value> {
    let uses = graph.use_counts();
    let mut readers = uses.clone();
    for node in graph.nodes().iter().filter(|node| matches!(node.op, Op::Shape(_))) {
        readers[node.inputs[0].index()] -= 1;
    }
    let is_output: FxHashSet<Value> = graph.outputs.iter().copied().collect();
    // Whether a value may lie in memory that it does not own, and whether that holds an overlooked tensor.
    let (mut borrows, mut hides) = (vec![false; graph.value_count()], vec![false; graph.value_count()]);
    let mut found = FxHashSet::default();
    for node in graph.nodes() {
        let Some(&output) = node.outputs.first().filter(|output| !is_output.contains(output)) else { continue };
        let mut is_view = false;
        let mut overwritable = 0;
        for fault in target.faults(&node.op) {
            match fault {
                Fault::SharesMemory => is_view = true,
                Fault::Overwrites(count) => overwritable = overwritable.max(count),
                _ => {}
            }
        }
        if is_view {
            let source = node.inputs[0];
            borrows[output.index()] = graph.producer(source).is_some();
            hides[output.index()] = hides[source.index()] || borrows[source.index()] && readers[source.index()] > 1;
        }
        for &operand in node.inputs.iter().take(overwritable) {
            let counts = graph[operand].element_count().known().zip(graph[output].element_count().known());
            let may_share =
                counts.is_none_or(|(own, result)| own == result && own * graph[operand].dtype.width() as i64 > 4);
            if may_share && uses[operand.index()] == 1 && graph.producer(operand).is_some() {
                borrows[output.index()] = true;
                found.extend(hides[operand.index()].then_some(operand));
            }
        }
    }
    found
}

/// The delegates take MAXIMUM, and CAST takes every rank.
fn fresh_copy(graph: &mut Graph, x: Value, origin: &Name, target: &Target) -> Value {
    let (maximum, facts) = (Op::from(tfl::Maximum {}), graph[x].clone());
    match facts.dtype {
        _ if facts.quantization.is_some() => graph.add_operator(tfl::Quantize {}, &[x], facts, origin),
        dtype if target.takes(&maximum, dtype) && facts.rank() <= target.max_rank(&maximum) => {
            graph.add_operator(maximum, &[x, x], facts, origin)
        }
        dtype => graph.add_operator(tfl::Cast { from: dtype, to: dtype }, &[x], facts, origin),
    }
}

pub fn protect(graph: Graph, target: &Target) -> Graph {
    let endangered = endangered(&graph, target);
    if endangered.is_empty() {
        return graph;
    }
    let mut protected = graph.without_nodes();
    for mut node in graph.nodes().iter().cloned() {
        for operand in node.inputs.iter_mut().filter(|operand| endangered.contains(operand)) {
            *operand = fresh_copy(&mut protected, *operand, &node.origin, target);
        }
        protected.add_node(node);
    }
    protected
}
