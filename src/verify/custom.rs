//! Sets aside the outputs that hang on custom or Flex operators, where neither side can run those.

use std::collections::BTreeSet;

use super::pairing::Pair;
use crate::diagnostic::quoted_list;
use crate::import::{self, Edge};
use crate::ir::{Builder, Effect, Graph, Op};
use crate::kernels::Detection;

fn unrunnable(op: &Op) -> Option<&str> {
    let Op::Custom(custom) = op else { return None };
    (!custom.can_run()).then_some(&custom.name)
}

fn custom_names(op: &Op) -> BTreeSet<String> {
    let name = |op: &Op| unrunnable(op).map(str::to_owned);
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
    let graph = &pair.graph;
    graph.all_nodes().find_map(|node| unrunnable(&node.op))?;
    let mut names = BTreeSet::new();
    let mut tainted = vec![false; graph.value_count()];
    let mut taints_state = false;
    for node in graph.nodes() {
        let own = custom_names(&node.op);
        let is_tainted = !own.is_empty() || node.inputs.iter().any(|input| tainted[input.index()]);
        node.outputs.iter().for_each(|output| tainted[output.index()] = is_tainted);
        taints_state |= is_tainted && node.op.effect() == Effect::Writes;
        names.extend(own);
    }
    let (kept, lost): (Vec<usize>, Vec<usize>) =
        (0..graph.outputs.len()).partition(|&at| !taints_state && !tainted[graph.outputs[at].index()]);
    let source = pair.source;
    let lost = match &lost[..] {
        [] => "the effects".into(),
        _ => quoted_list(lost.iter().map(|&at| &source.outputs[at].name)),
    };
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

/// For each output, whether it follows from which boxes a detector picks. Their sorted scores hardly do.
pub fn follow_detections(graph: &import::Graph) -> Vec<bool> {
    const SCORES: usize = 2;
    let mut follows = vec![false; graph.nodes.len()];
    let carries = |follows: &[bool], edge: &Edge| {
        follows[edge.node] || &*graph.nodes[edge.node].op == Detection::NAME && edge.output != SCORES
    };
    for (at, node) in graph.nodes.iter().enumerate() {
        follows[at] = node.inputs.iter().any(|edge| carries(&follows, edge));
    }
    graph.outputs.iter().map(|edge| carries(&follows, edge)).collect()
}

fn needed_part(graph: &import::Graph, outputs: Vec<Edge>) -> import::Graph {
    let writes_variables = |node: &import::Node| node.writes && !node.only_acts_outside;
    let roots = (0..graph.nodes.len()).filter(|&at| at < graph.inputs.len() || writes_variables(&graph.nodes[at]));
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
