//! Keeps the runtime from overwriting a tensor that is still needed.
//!
//! A reshape shares its operand's memory, and some operators write their result over an operand that only they read.
//! Before it allows that, the runtime counts the readers of that operand and of the first tensor to own the memory,
//! but not those of the tensors in between. Where one of those has another reader, the operator gets a copy.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::ir::{Graph, Name, Op, Value, tfl};

fn is_view(op: &Op) -> bool {
    op.is_reshape() || matches!(op, Op::Bitcast(_))
}

/// How many of its first operands an operator may write over.
fn overwritable(op: &Op) -> usize {
    match op {
        Op::Add(_) | Op::Sub(_) | Op::Mul(_) | Op::Div(_) => 2,
        Op::Softmax(_) | Op::DynamicUpdateSlice(_) => 1,
        _ => 0,
    }
}

/// The operands whose overwriting could spoil another tensor.
fn endangered(graph: &Graph) -> FxHashSet<Value> {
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
        if is_view(&node.op) {
            let source = node.inputs[0];
            borrows[output.index()] = graph.producer(source).is_some();
            hides[output.index()] = hides[source.index()] || borrows[source.index()] && readers[source.index()] > 1;
        }
        for &operand in node.inputs.iter().take(overwritable(&node.op)) {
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
fn fresh_copy(graph: &mut Graph, x: Value, origin: &Name) -> Value {
    let (maximum, facts) = (Op::from(tfl::Maximum {}), graph[x].clone());
    match facts.dtype {
        _ if facts.quantization.is_some() => graph.add_operator(tfl::Quantize {}, &[x], facts, origin),
        dtype if maximum.spec().dtypes.contains(&dtype) && facts.rank() <= maximum.spec().max_rank => {
            graph.add_operator(maximum, &[x, x], facts, origin)
        }
        dtype => graph.add_operator(tfl::Cast { from: dtype, to: dtype }, &[x], facts, origin),
    }
}

pub fn protect(graph: Graph) -> Result<Graph> {
    let endangered = endangered(&graph);
    if endangered.is_empty() {
        return Ok(graph);
    }
    let mut protected = graph.without_nodes();
    for mut node in graph.nodes().iter().cloned() {
        for operand in node.inputs.iter_mut().filter(|operand| endangered.contains(operand)) {
            *operand = fresh_copy(&mut protected, *operand, &node.origin);
        }
        protected.add_node(node);
    }
    Ok(protected)
}
