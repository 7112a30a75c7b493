//! Brings a model into a form that the runtimes take and run rightly.

mod effects;
pub mod fit;
pub mod guards;
mod late;
mod loops;
mod outputs;

use anyhow::Result;

use crate::ir::{Graph, Model, Op, Part, tfl};
use crate::runtimes::{Fault, Target};

/// Rewrites each graph into one that the runtimes take, or says which node they do not.
pub fn prepare(model: Model, target: &Target) -> Result<Model> {
    model.with_graphs(|mut graph| {
        if target.accelerator.is_some() {
            graph = fit::gpu::adapt(graph, target)?;
        }
        prepare_graph(graph, Part::Signature, target)
    })
}

/// Quantizing changes who reads each tensor, and with that which ones the runtime may overwrite.
pub fn prepare_quantized(model: Model, target: &Target) -> Result<Model> {
    model.with_graphs(|graph| Ok(fit::protect(graph, target)))
}

/// The writer takes only a model that passes this.
pub fn check(model: &Model, target: &Target) -> Result<()> {
    model.graphs().into_iter().try_for_each(|graph| graph.debug_check().and_then(|()| fit::check(graph, target)))
}

fn prepare_graph(graph: Graph, part: Part, target: &Target) -> Result<Graph> {
    let graph = effects::keep_in_order(graph, target)?;
    let mut graph = loops::add_spares(graph, target)?;
    graph.change_subgraphs(|inner, part| prepare_graph(inner.clone(), part, target))?;
    if part == Part::Branch && target.has_fault(&Op::from(tfl::If::default()), Fault::CrashesOnEarlyResults) {
        graph = outputs::compute_late(graph, |_| true)?;
    }
    let graph = fit::fit(graph, target)?;
    let graph = loops::clear_lstm_states(graph, target)?;
    let graph = late::prepare_when_taken(graph, part, target)?;
    outputs::separate(graph, part, target)
}
