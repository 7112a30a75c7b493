//! Keeps operators with an effect outside the model in order. A delegate moves an operator ahead as soon as its operands
//! are ready, but never moves one IF or WHILE past another. So each goes into an IF of its own.

use anyhow::Result;

use crate::ir::{Builder, Graph, Node, Op, Subgraph, Value, Values, tfl};
use crate::runtimes::{Fault, Target};
use crate::tensor::Tensor;

fn acts_outside(node: &Node) -> bool {
    matches!(node.op, Op::Custom(tfl::Custom { writes: true, .. }))
}

fn reads_files(node: &Node) -> bool {
    matches!(&node.op, Op::Custom(custom) if custom.name == "FlexReadFile" || custom.name.starts_with("FlexRestore"))
}

fn has_a_turn(node: &Node) -> bool {
    acts_outside(node) || reads_files(node)
}

pub fn keep_in_order(graph: Graph, target: &Target) -> Result<Graph> {
    let waits =
        |node: &&Node| has_a_turn(node) || node.op.subgraphs().flat_map(|inner| inner.all_nodes()).any(has_a_turn);
    let may_move = |node: &Node| acts_outside(node) && target.has_fault(&node.op, Fault::RunsOutOfOrder);
    if !graph.all_nodes().any(may_move) || graph.nodes().iter().filter(waits).count() < 2 {
        return Ok(graph);
    }
    graph.rebuilt(&mut |b, node, inputs| {
        if has_a_turn(node) { in_a_branch(b, node, inputs) } else { b.emit_all(node.op.clone(), inputs) }
    })
}

fn in_a_branch(b: &mut Builder, node: &Node, inputs: &[Value]) -> Result<Values> {
    let mut operands = vec![b.constant(Tensor::scalar(true))];
    let mut branch = Builder::default();
    let mut pass = |&input: &Value| match &b[input].constant {
        Some(constant) => branch.constant(constant.clone()),
        None => branch.input_like(&b[*operands.push_mut(input)]),
    };
    let passed: Values = inputs.iter().map(&mut pass).collect();
    let idle = branch.clone().finish(Vec::new());
    branch.set_origin(node.origin.clone());
    let outputs = branch.emit_all(node.op.clone(), passed)?;
    let then = Subgraph::from(branch.finish(outputs.to_vec()));
    let otherwise = if outputs.is_empty() { idle.into() } else { then.clone() };
    b.emit_all(tfl::If { then, otherwise }, operands)
}
