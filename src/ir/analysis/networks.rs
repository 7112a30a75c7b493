//! The axes that a network runs over: its batch, its image and its sequence.

use rustc_hash::FxHashSet;

use crate::ir::{Class, Dim, Graph, Node, Op};

/// The sizes that a convolution, a pool or a recurrent layer sweeps, also inside a branch or loop.
pub fn swept_axes<'a>(graph: &'a Graph, node: &'a Node) -> Vec<&'a Dim> {
    let shape = |at: usize| Vec::from_iter(&graph[node.inputs[at]].shape);
    match &node.op {
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) | Op::Conv3D(_) | Op::AveragePool2D(_) | Op::MaxPool2D(_) => shape(0),
        Op::SequenceLstm(_) => shape(0),
        Op::TransposeConv(_) | Op::Conv3DTranspose(_) => shape(2),
        Op::If(op) => [&op.then, &op.otherwise].into_iter().flat_map(|inner| passed_out(graph, node, inner)).collect(),
        Op::While(op) => passed_out(graph, node, &op.body),
        _ => Vec::new(),
    }
}

/// The sizes of the operands of `node` that its subgraph `inner` runs over.
fn passed_out<'a>(graph: &'a Graph, node: &Node, inner: &Graph) -> Vec<&'a Dim> {
    let is_dense = |node: &Node| matches!(node.op, Op::FullyConnected(_));
    let is_recurrent = matches!(node.op, Op::While(_)) && inner.nodes().iter().any(is_dense);
    let mut swept = FxHashSet::default();
    for node in inner.nodes() {
        swept.extend(swept_axes(inner, node));
        swept.extend(attention_axes(inner, node).into_iter().flat_map(|axes| &axes[..axes.len() - 1]));
        match (&node.op, &node.inputs[..]) {
            (Op::FullyConnected(_), &[rows, ..]) if is_recurrent => swept.extend(inner[rows].shape.first()),
            (Op::Gather(_), &[steps, at]) if is_recurrent && inner[at].rank() == 0 => swept.extend(&inner[steps].shape),
            _ => {}
        }
    }
    let arguments = &node.inputs[node.inputs.len() - inner.inputs.len()..];
    let sizes =
        inner.inputs.iter().zip(arguments).flat_map(|(&own, &given)| inner[own].shape.iter().zip(&graph[given].shape));
    sizes.filter(|(own, _)| swept.contains(own)).map(|(_, given)| given).collect()
}

/// The shape of an attention's weights, where they meet its values. The last axis is that of the keys.
pub fn attention_axes<'a>(graph: &'a Graph, node: &Node) -> Option<&'a [Dim]> {
    const MOST_STEPS: usize = 4;
    let (Op::BatchMatMul(_), &[weights, values]) = (&node.op, &node.inputs[..]) else { return None };
    let softmax = |x| {
        let passes_on = |node: &&Node| matches!(node.op.spec().class, Class::Moves | Class::Elementwise);
        let back = |node: &&Node| {
            Some(*node).filter(passes_on).and_then(|node| graph.producer(node.inputs[node.op.spec().first_data()]))
        };
        std::iter::successors(graph.producer(x), back).take(MOST_STEPS).find(|node| matches!(node.op, Op::Softmax(_)))
    };
    let softmax = softmax(weights).or_else(|| softmax(values))?;
    Some(&graph[softmax.inputs[0]].shape[..]).filter(|axes| axes.len() > 2)
}
