//! Fits a model to the runtimes' limits, and writes it as a `.tflite` file.

mod buffers;
pub mod fit;
mod flatbuffer;
mod outputs;

use std::io::{self, Seek, Write};

use anyhow::Result;

use crate::diagnostic::{Diagnostic, Diagnostics};
use crate::ir::{Graph, Model, Usage};

/// Rewrites each graph into one that the runtimes take, or says which nodes they do not.
pub fn prepare(mut model: Model) -> Result<Model> {
    let mut found = Diagnostics::default();
    for signature in &mut model.signatures {
        signature.graph = prepare_graph(std::mem::take(&mut signature.graph), false)?;
    }
    model.graphs().into_iter().for_each(|graph| found.absorb(check_limits(graph)));
    found.into_result().map(|()| model)
}

fn prepare_graph(mut graph: Graph, is_loop_body: bool) -> Result<Graph> {
    graph.change_subgraphs(|inner, is_loop_body| prepare_graph(inner.clone(), is_loop_body))?;
    outputs::separate(&fit::fit(&graph)?, is_loop_body)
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

/// Writes a model that [`prepare`] gave to an empty `out`, and returns its size in bytes.
pub fn write(model: &Model, out: impl Write + Seek + Send) -> io::Result<u64> {
    let (head, buffers) = flatbuffer::build(model);
    buffers.write_after(head, out)
}
