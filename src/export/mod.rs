//! Brings a model into a form that the runtimes take and run rightly.

mod effects;
pub mod fit;
pub mod guards;
mod late;
mod loops;
mod outputs;

use anyhow::Result;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::ir::{Graph, Model, Part, Usage};

/// Rewrites each graph into one that the runtimes take, or says which nodes they do not.
pub fn prepare(mut model: Model) -> Result<Model> {
    let mut found = Diagnostics::default();
    for signature in &mut model.signatures {
        signature.graph = prepare_graph(std::mem::take(&mut signature.graph), Part::Signature)?;
    }
    model.graphs().into_iter().for_each(|graph| found.absorb(check_limits(graph)));
    found.into_result().map(|()| model)
}

/// Quantizing changes who reads each tensor, and with that which ones the runtime may overwrite.
pub fn prepare_quantized(mut model: Model) -> Result<Model> {
    for signature in &mut model.signatures {
        signature.graph = fit::protect(std::mem::take(&mut signature.graph))?;
    }
    Ok(model)
}

fn prepare_graph(graph: Graph, part: Part) -> Result<Graph> {
    let mut graph = loops::add_spares(effects::keep_in_order(graph)?)?;
    graph.change_subgraphs(|inner, part| prepare_graph(inner.clone(), part))?;
    if part == Part::Branch {
        graph = outputs::compute_late(graph, |_| true)?;
    }
    let graph = loops::clear_lstm_states(fit::fit(graph)?)?;
    outputs::separate(late::prepare_when_taken(graph, part)?, part)
}

fn check_limits(graph: &Graph) -> Diagnostics {
    const SHOWN: usize = 20;
    let faults = graph.nodes().iter().filter_map(|node| {
        let usage = Usage { inputs: &graph.facts(&node.inputs), outputs: &graph.facts(&node.outputs) };
        let error = Diagnostic::from_error("runtime-limit", node.op.spec().check_limits(&usage).err()?);
        Some(
            error
                .at_node(&node.origin)
                .help("change the dtype or rank in the model, or leave the node out with --outputs"),
        )
    });
    Diagnostics(faults.take(SHOWN).collect())
}
