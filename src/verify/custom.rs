//! Sets aside the outputs that hang on custom or Flex operators, which neither side can run.

use std::collections::BTreeSet;

use super::pairing::Pair;
use crate::diagnostic::quoted_list;
use crate::import::{self, Edge};
use crate::ir::{Builder, Effect, Graph, Op};

fn custom_names(op: &Op) -> BTreeSet<String> {
    let name = |op: &Op| if let Op::Custom(custom) = op { Some(custom.name.clone()) } else { None };
    let inner: Vec<String> = op
        .subgraphs()
        .flat_map(|graph| graph.all_nodes().filter_map(|node| name(&node.op)).collect::<Vec<_>>())
        .collect();
    name(op).into_iter().chain(inner).collect()
}

/// What is left of a signature that has such operators.
pub struct Remainder {
    pub source: import::Signature,
    pub graph: Graph,
    /// Why the other outputs are not verified.
    pub reason: String,
}

pub fn set_aside(pair: &Pair) -> Option<Remainder> {
    let (graph, mut names) = (&pair.graph, BTreeSet::new());
    graph.all_nodes().find(|node| matches!(node.op, Op::Custom(_)))?;
    let (mut tainted, mut taints_state) = (vec![false; graph.value_count()], false);
    for node in graph.nodes() {
        let own = custom_names(&node.op);
        let is_tainted = !own.is_empty() || node.inputs.iter().any(|input| tainted[input.index()]);
        node.outputs.iter().for_each(|output| tainted[output.index()] = is_tainted);
        taints_state |= is_tainted && node.op.effect() == Effect::Writes;
        names.extend(own);
    }
    let (kept, lost): (Vec<usize>, Vec<usize>) =
        (0..graph.outputs.len()).partition(|&at| !taints_state && !tainted[graph.outputs[at].index()]);
    let (source, lost) = (pair.source, quoted_list(lost.iter().map(|&at| &pair.source.outputs[at].name)));
    Some(Remainder {
        source: import::Signature {
            key: source.key.clone(),
            inputs: source.inputs.clone(),
            outputs: kept.iter().map(|&at| source.outputs[at].clone()).collect(),
            graph: needed_part(&source.graph, kept.iter().map(|&at| source.graph.outputs[at]).collect()),
        },
        graph: Builder::resume(graph.clone()).finish(kept.iter().map(|&at| graph.outputs[at]).collect()),
        reason: format!("tf2lite cannot run {}, and so cannot check {lost}", quoted_list(names)),
    })
}

fn needed_part(graph: &import::Graph, outputs: Vec<Edge>) -> import::Graph {
    let roots = (0..graph.nodes.len()).filter(|&at| at < graph.inputs.len() || graph.nodes[at].writes);
    let (mut pending, mut needed): (Vec<usize>, _) =
        (roots.chain(outputs.iter().map(|edge| edge.node)).collect(), BTreeSet::new());
    while let Some(at) = pending.pop() {
        if needed.insert(at) {
            pending.extend(graph.nodes[at].inputs.iter().chain(&graph.nodes[at].controls).map(|edge| edge.node));
        }
    }
    let needed = Vec::from_iter(needed);
    let moved = |edges: &[Edge]| {
        edges.iter().map(|&edge| Edge { node: needed.partition_point(|&at| at < edge.node), ..edge }).collect()
    };
    let nodes = needed.iter().map(|&at| &graph.nodes[at]);
    let nodes =
        nodes.map(|node| import::Node { inputs: moved(&node.inputs), controls: moved(&node.controls), ..node.clone() });
    import::Graph { inputs: graph.inputs.clone(), nodes: nodes.collect(), outputs: moved(&outputs) }
}
