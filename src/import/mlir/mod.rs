//! StableHLO. Each `XlaCallModule` node is replaced by one node for each op of its MLIR bytecode, with calls inlined.

mod bytecode;
mod cursor;
mod draft;
mod flow;
#[cfg(any(test, fuzzing))]
pub mod standalone;
#[cfg(test)]
mod tests;
mod vhlo;

use anyhow::{Context, Result, bail, ensure};

use super::{Attr, Edge, Graph, Node};
use crate::diagnostic::Diagnostic;

const CALL: &str = "XlaCallModule";
const NEWEST_CALL_VERSION: i64 = 10;

pub fn spell_out(graph: Graph) -> Result<Graph> {
    if !graph.nodes.iter().any(|node| &*node.op == CALL) {
        return Ok(graph);
    }
    let mut budget = flow::MAX_WORK;
    let module = |node: &Node| {
        let module = (&*node.op == CALL).then(|| module_of(node, &mut budget)).transpose();
        module.map_err(|error| Diagnostic::from_error("bad-module", error).at_node(&node.name).into())
    };
    let modules: Vec<Option<Graph>> = graph.nodes.iter().map(module).collect::<Result<_>>()?;
    // A module's nodes go before its call, which stays to pass their results on.
    let mut places = Vec::new();
    for module in &modules {
        places.push(places.last().map_or(0, |last| last + 1) + module.as_ref().map_or(0, |module| module.nodes.len()));
    }
    let moved = |edges: &[Edge]| edges.iter().map(|edge| Edge { node: places[edge.node], ..*edge }).collect::<Vec<_>>();
    let (has_dataflow, mut nodes) = (graph.has_dataflow(), Vec::new());
    for (node, module) in graph.nodes.into_iter().zip(modules) {
        let node = Node { inputs: moved(&node.inputs), controls: moved(&node.controls), ..node };
        let Some(module) = module else {
            nodes.push(node);
            continue;
        };
        let start = nodes.len();
        let shifted = |edges: &[Edge]| edges.iter().map(|edge| Edge { node: start + edge.node, ..*edge }).collect();
        let gates = if has_dataflow { [&node.inputs[..], &node.controls].concat() } else { Vec::new() };
        nodes.extend(module.nodes.into_iter().enumerate().map(|(at, inner)| match node.inputs.get(at) {
            Some(&input) => Node { controls: node.controls.clone(), ..Node::new(inner.name, "Identity", vec![input]) },
            None if inner.inputs.is_empty() => Node { controls: gates.clone(), ..inner },
            None => Node { inputs: shifted(&inner.inputs), ..inner },
        }));
        nodes.push(Node::new(node.name, "IdentityN", shifted(&module.outputs)));
    }
    Ok(Graph { inputs: graph.inputs, outputs: moved(&graph.outputs), nodes })
}

/// The graph that a call runs. Its first nodes stand for the call's inputs.
fn module_of(call: &Node, budget: &mut usize) -> Result<Graph> {
    let (Some(&Attr::Int(version)), Some(Attr::Text(bytes))) = (call.attr("version"), call.attr("module")) else {
        bail!("the attribute `version` or `module` is missing");
    };
    if version > NEWEST_CALL_VERSION {
        let message = format!("version {version} of `{CALL}` is not supported; the newest is {NEWEST_CALL_VERSION}");
        bail!(bytecode::too_new(message));
    }
    let list = |name: &str| if let Some(Attr::List(items)) = call.attr(name) { &items[..] } else { &[] };
    ensure!(list("dim_args_spec").is_empty(), "the attribute `dim_args_spec` of `{CALL}` is not supported");
    // A module for several platforms is told which one it runs on.
    let is_cpu = |name: &Attr| matches!(name, Attr::Text(name) if name.eq_ignore_ascii_case(b"cpu"));
    let platforms = list("platforms");
    let platform = (platforms.len() > 1).then(|| platforms.iter().position(is_cpu).unwrap_or(0));
    let (tables, functions) = bytecode::read(bytes).context("the StableHLO module cannot be read")?;
    flow::main_graph(&tables, &functions, call, platform, budget)
}
