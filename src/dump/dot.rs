//! Draws a model for Graphviz, with a box around each graph.

use rustc_hash::FxHashMap;

use super::listing::{options, subgraphs, type_text};
use crate::diagnostic::{Printable, join};
use crate::ir::{Graph, Model, Signature, Value};

/// Graphviz reads backslashes and HTML entities in a label, so both are escaped.
fn label(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let escaped =
        |line: &str| Printable(line).to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("label=\"{}\"", join(lines.into_iter().map(|line| escaped(line.as_ref())), "\\n"))
}

pub fn dot(model: &Model) -> String {
    let graphs = model.graphs();
    let numbers: FxHashMap<*const Graph, usize> =
        graphs.iter().map(|&graph| std::ptr::from_ref(graph)).zip(0..).collect();
    let mut lines = vec!["digraph model {\n  compound=true\n  node [shape=box fontname=monospace]".to_owned()];
    for (number, graph) in graphs.iter().enumerate() {
        let signature = model.signatures.get(number);
        lines.push(format!("  subgraph cluster_{number} {{\n    {}", label(signature.map(|signature| &signature.key))));
        lines.extend(cluster(graph, number, signature).into_iter().map(|line| format!("    {line}")));
        lines.push("  }".into());
        for (at, node) in graph.nodes().iter().enumerate() {
            for (role, inner) in subgraphs(&node.op) {
                let (inner, role) = (numbers[&std::ptr::from_ref(&*inner)], label([role]));
                lines.push(format!("  g{number}_op{at} -> g{inner} [lhead=cluster_{inner} style=dashed {role}]"));
            }
        }
    }
    lines.join("\n") + "\n}\n"
}

fn cluster(graph: &Graph, number: usize, signature: Option<&Signature>) -> Vec<String> {
    let mut lines = Vec::from_iter(signature.is_none().then(|| format!("g{number} [shape=point style=invis]")));
    let mut sources: FxHashMap<Value, String> = FxHashMap::default();
    let edges = |sources: &FxHashMap<Value, String>, values: &[Value], to: &str| -> Vec<String> {
        let edge =
            |value: &Value| Some(format!("{} -> {to} [{}]", sources.get(value)?, label([type_text(&graph[*value])])));
        values.iter().filter_map(edge).collect()
    };
    for (at, &input) in graph.inputs.iter().enumerate() {
        let name = signature.map_or_else(|| format!("input {at}"), |signature| signature.inputs[at].name.clone());
        lines.push(format!("g{number}_in{at} [shape=ellipse {}]", label([name])));
        sources.insert(input, format!("g{number}_in{at}"));
    }
    for (at, node) in graph.nodes().iter().enumerate() {
        let id = format!("g{number}_op{at}");
        let constants = node.inputs.iter().filter(|&input| *input != Value::ABSENT && !sources.contains_key(input));
        let text = [node.op.name().into(), node.origin.to_string()].into_iter().chain(options(&node.op));
        lines.push(format!("{id} [{}]", label(text.chain(constants.map(|&input| type_text(&graph[input]))))));
        lines.extend(edges(&sources, &node.inputs, &id));
        sources.extend(node.outputs.iter().map(|&output| (output, id.clone())));
    }
    for (at, &output) in graph.outputs.iter().enumerate() {
        let name = signature.map_or_else(|| format!("output {at}"), |signature| signature.outputs[at].name.clone());
        lines.push(format!("g{number}_out{at} [shape=ellipse {}]", label([name])));
        lines.extend(edges(&sources, &[output], &format!("g{number}_out{at}")));
    }
    lines
}
