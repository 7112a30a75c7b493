//! Gives a computation that was replicated for TPUs its plain meaning: one copy for each replica.

use anyhow::{Result, bail, ensure};

use super::{Attr, Edge, Graph, Node};
use crate::diagnostic::Diagnostic;

const INPUT: &str = "TPUReplicatedInput";
const OUTPUT: &str = "TPUReplicatedOutput";
const MAX_REPLICAS: i64 = 1024;
const MAX_COPIED_NODES: usize = 2_000_000;

pub fn spell_out(graph: Graph) -> Result<Graph> {
    if !graph.nodes.iter().any(|node| matches!(&*node.op, INPUT | OUTPUT)) {
        return Ok(graph);
    }
    let copies = copies_of_each(&graph)?;
    let starts: Vec<usize> =
        copies.iter().scan(0, |next, count| Some(std::mem::replace(next, *next + count))).collect();
    let copy = |edge: &Edge, replica: usize| Edge { node: starts[edge.node] + replica % copies[edge.node], ..*edge };
    let mut nodes = Vec::new();
    for (node, &count) in graph.nodes.iter().zip(&copies) {
        for replica in 0..count {
            let (op, inputs) = match (&*node.op, &node.inputs[..]) {
                (INPUT, [_, ..]) => ("Identity".into(), vec![copy(&node.inputs[replica], 0)]),
                (OUTPUT, [input]) => {
                    let count = match node.attr("num_replicas") {
                        Some(&Attr::Int(count @ 1..=MAX_REPLICAS)) => count as usize,
                        _ => bail!("`{}` needs between 1 and {MAX_REPLICAS} replicas", node.name),
                    };
                    ("IdentityN".into(), (0..count).map(|replica| copy(input, replica)).collect())
                }
                _ => (node.op.clone(), node.inputs.iter().map(|edge| copy(edge, replica)).collect()),
            };
            let controls = node.controls.iter().map(|edge| copy(edge, replica)).collect();
            let attrs = if op == node.op { node.attrs.clone() } else { Vec::new() };
            nodes.push(Node { op, inputs, controls, attrs, ..node.clone() });
        }
    }
    Ok(Graph { outputs: graph.outputs.iter().map(|edge| copy(edge, 0)).collect(), nodes, ..graph })
}

fn copies_of_each(graph: &Graph) -> Result<Vec<usize>> {
    let mut copies = vec![1; graph.nodes.len()];
    for (at, node) in graph.nodes.iter().enumerate() {
        copies[at] = match &*node.op {
            INPUT => node.inputs.len().max(1),
            OUTPUT => 1,
            _ => node.inputs.iter().map(|edge| copies[edge.node]).max().unwrap_or(1),
        };
    }
    let is_replicated = copies.iter().any(|&count| count > 1);
    for (at, node) in graph.nodes.iter().enumerate().filter(|_| is_replicated) {
        // Each replica would write its own copy of a variable.
        if node.writes || node.inputs.iter().any(|edge| edge.node > at && copies[edge.node] != copies[at]) {
            let error =
                Diagnostic::new("unsupported-flow", "state and dataflow loops do not convert with several replicas");
            bail!(error.at_node(&node.name).help("export the model for one replica"));
        }
    }
    ensure!(copies.iter().sum::<usize>() <= MAX_COPIED_NODES, "the replicas have over {MAX_COPIED_NODES} nodes");
    Ok(copies)
}
