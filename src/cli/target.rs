//! The flag for the device to convert for, and what is said about where the result runs.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value as Json, json};

use crate::diagnostic::{counted, join, quoted_list};
use crate::export::fit::gpu::{Piece, pieces};
use crate::ir::{Graph, Model, Node, Signature};
use crate::runtimes::{Device, GPU, Objection};

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The device that will run the model. For gpu, operators that it declines are rewritten
    #[arg(long, value_name = "DEVICE", default_value = "cpu", help_heading = "Target")]
    pub target: Device,
}

fn name(device: Device) -> &'static str {
    if device == Device::Gpu { "GPU" } else { "CPU" }
}

/// The name of the TensorFlow node, or in a file that of the output.
fn label<'a>(graph: &'a Graph, node: &'a Node) -> &'a str {
    let output = node.outputs.first().and_then(|&output| graph.name(output));
    output.filter(|_| node.origin.is_empty()).unwrap_or(&node.origin)
}

/// The pieces of each signature, and why each operator that stays on the CPU does.
pub fn summary(model: &Model, device: Device) -> Vec<String> {
    model.signatures.iter().filter(|_| device == Device::Gpu).flat_map(of_signature).collect()
}

fn of_signature(Signature { key, inputs, graph, .. }: &Signature) -> Vec<String> {
    const NAMES_SHOWN: usize = 3;
    const PIECES_SHOWN: usize = 12;
    let mut left: IndexMap<(&str, Objection), Vec<&str>> = IndexMap::new();
    for node in graph.nodes() {
        if let Some(refusal) = GPU.objection(graph, node) {
            left.entry((node.op.name(), refusal)).or_default().push(label(graph, node));
        }
    }
    let (subject, total) = (if key.is_empty() { "the model" } else { key }, graph.nodes().len());
    if left.is_empty() {
        return vec![format!("{subject} runs wholly on the GPU")];
    }
    let (pieces, taken) = (pieces(graph), total - left.values().map(Vec::len).sum::<usize>());
    let shown = pieces.iter().take(PIECES_SHOWN).map(|piece| format!("{} {}", name(piece.device), piece.nodes.len()));
    let order = join(shown.chain((pieces.len() > PIECES_SHOWN).then(|| "...".into())), ", ");
    let mut text = vec![
        format!("{subject} runs {taken} of {} on the GPU", counted(total, "operator")),
        format!("  {}: {order}", counted(pieces.len(), "piece")),
    ];
    text.extend(left.iter().map(|((operator, refusal), nodes)| {
        let names: IndexSet<&&str> = nodes.iter().collect();
        let more = if names.len() > NAMES_SHOWN { ", ..." } else { "" };
        let names = quoted_list(names.iter().take(NAMES_SHOWN));
        let fate = if refusal.is_wrong_answer() { "must not run on the GPU" } else { "stays on the CPU" };
        format!("  {fate}: {} {operator} ({names}{more}): {}", nodes.len(), refusal.of(GPU.name))
    }));
    let open = inputs.iter().zip(&graph.inputs).filter(|(_, input)| graph[**input].fixed_shape().is_none());
    let flags = open.map(|(port, &input)| {
        format!("--shape {}={}", port.name, join(graph[input].sizes().iter().map(|size| size.abs()), ","))
    });
    let flags = join(flags, " ");
    text.extend((!flags.is_empty()).then(|| format!("  help: convert with fixed sizes, as in {flags}")));
    text
}

/// What [`summary`] says, with every operator named.
pub fn as_json(model: &Model) -> Json {
    let signature = |Signature { key, graph, .. }: &Signature| {
        let operator = |node: &&Node| {
            let reason = GPU.objection(graph, node).map(|refusal| refusal.of(GPU.name).to_string());
            json!({ "operator": node.op.name(), "node": label(graph, node), "reason": reason })
        };
        let piece = |Piece { device, nodes }: Piece| json!({ "device": name(device).to_lowercase(), "operators": Json::from_iter(nodes.iter().map(operator)) });
        (key.clone(), Json::from_iter(pieces(graph).into_iter().map(piece)))
    };
    Json::Object(model.signatures.iter().map(signature).collect())
}
