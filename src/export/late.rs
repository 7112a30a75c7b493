//! Keeps the runtime from checking the shapes in a branch that is not taken, or in a loop that never runs.
//!
//! It prepares every subgraph beforehand, as far as the first operator whose shape it cannot know yet. So a branch that
//! guards against a shape on which the other fails needs such an operator at the start of that other.

use anyhow::Result;
use rustc_hash::FxHashSet;

use crate::ir::{Class, Constant, Dim, Facts, Graph, Node, Op, Part, Type, Value, tfl};
use crate::runtimes::{Fault, Target};
use crate::tensor::{DType, Tensor};

/// Whether a node takes a fixed number of elements from an axis that may have fewer.
fn needs_elements(graph: &Graph, node: &Node) -> bool {
    let is_picking = matches!(node.op, Op::ArgMax(_) | Op::ArgMin(_) | Op::TopKV2(_) | Op::Slice(_) | Op::Squeeze(_));
    let open_sizes = |x: Value| graph[x].shape.iter().filter(|dim| dim.known().is_none()).count();
    is_picking
        && node.inputs[1..].iter().all(|&x| graph[x].constant.is_some())
        && open_sizes(node.outputs[0]) < open_sizes(node.inputs[0])
}

/// Whether some open size could make a node fail while it is prepared.
fn checks_shapes(graph: &Graph, node: &Node) -> bool {
    let is_open = |&x: &Value| graph[x].fixed_shape().is_none();
    let has_one_shape = |x: &Value| graph[*x].rank() == 0 || graph[*x].shape == graph[node.outputs[0]].shape;
    let takes_any = match node.op.spec().class {
        Class::Elementwise => node.inputs.iter().all(has_one_shape),
        Class::Reduces => true,
        _ => matches!(node.op, Op::Shape(_) | Op::FullyConnected(_) | Op::Transpose(_) | Op::Gather(_)),
    };
    !takes_any && node.inputs.iter().any(is_open)
}

/// `graph` has been fitted, and plays `part`.
pub fn prepare_when_taken(mut graph: Graph, part: Part, target: &Target) -> Result<Graph> {
    if !graph
        .nodes()
        .iter()
        .any(|node| node.op.subgraphs().next().is_some() && target.has_fault(&node.op, Fault::PreparesEarly))
    {
        return Ok(graph);
    }
    // A choice guards against no shape if the graph reads none, and has only one open size, which the caller gives.
    let reads_shapes = graph.nodes().iter().any(|node| matches!(node.op, Op::Shape(_) | Op::Where(_) | Op::Range(_)));
    let choices = graph.nodes().iter().filter(|node| matches!(node.op, Op::If(_)));
    let tensors = choices.flat_map(|node| &node.inputs).chain(&graph.inputs);
    let open: FxHashSet<&Dim> = tensors.flat_map(|&x| &graph[x].shape).filter(|dim| dim.known().is_none()).collect();
    let may_guard = part != Part::Signature || reads_shapes || open.len() > 1;
    graph.change_subgraphs(|inner, part| {
        let may_fail = match part {
            Part::Branch => may_guard && inner.nodes().iter().any(|node| checks_shapes(inner, node)),
            Part::LoopBody => inner.nodes().iter().any(|node| needs_elements(inner, node)),
            _ => false,
        };
        Ok(if may_fail { super::fit::protect(with_late_shapes(inner), target) } else { inner.clone() })
    })?;
    Ok(graph)
}

/// Each input with an open size goes through a RESHAPE to its own shape, which a SELECT_V2 keeps from being known early.
fn with_late_shapes(graph: &Graph) -> Graph {
    let origin = &graph.nodes()[0].origin;
    let mut delayed = graph.without_nodes();
    let always = delayed.add_value(Constant::from(Tensor::scalar(true)).into());
    let mut late = vec![None; graph.value_count()];
    for &x in graph.inputs.iter().filter(|&&x| graph[x].fixed_shape().is_none()) {
        let sizes = Facts::from(Type::fixed(DType::I32, &[graph[x].rank()]));
        let shape = delayed.add_operator(tfl::Shape { out_type: DType::I32 }, &[x], sizes.clone(), origin);
        let shape = delayed.add_operator(tfl::SelectV2 {}, &[always, shape, shape], sizes, origin);
        late[x.index()] = Some(delayed.add_operator(tfl::Reshape::default(), &[x, shape], graph[x].clone(), origin));
    }
    for mut node in graph.nodes().iter().cloned() {
        node.inputs.iter_mut().for_each(|x| *x = late[x.index()].unwrap_or(*x));
        delayed.add_node(node);
    }
    delayed.drop_dead_nodes();
    delayed
}
