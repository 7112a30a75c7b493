//! Loads small models, written in the text format, from files.

mod files;
mod graphs;
mod variables;

use std::fs;

use super::*;
use crate::diagnostic::join;

/// Knows one op with several outputs.
struct TestCatalog;

impl Catalog for TestCatalog {
    fn output_names(&self, op: &str) -> &[&'static str] {
        if op == "TopKV2" { &["values", "indices"] } else { &[] }
    }

    fn is_stock_op(&self, op: &str) -> bool {
        !op.contains("Custom")
    }

    fn output_value(&self, _: &Graph) -> Option<crate::tensor::Tensor> {
        None
    }
}

const FLOAT_PAIR: &str = "attr { key: 'dtype' value { type: DT_FLOAT } }
    attr { key: 'shape' value { shape { dim { size: 2 } } } }";

/// Nodes from lines such as `y = Add x ^other`. `key=f` names a function, and fields may follow a `|`.
fn nodes(field: &str, lines: &str) -> String {
    let node = |line: &str| {
        let (words, fields) = line.split_once('|').unwrap_or((line, ""));
        let [name, "=", op, ref inputs @ ..] = words.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let input = |input: &&str| match input.split_once('=') {
            Some((key, function)) => format!("attr {{ key: '{key}' value {{ func {{ name: '{function}' }} }} }}"),
            None => format!("input: '{input}'"),
        };
        let typed = if matches!(op, "Placeholder" | "VarHandleOp" | "VariableV2") { FLOAT_PAIR } else { "" };
        format!("{field} {{ name: '{name}' op: '{op}' {} {typed} {fields} }}\n", join(inputs.iter().map(input), " "))
    };
    lines.split(';').filter(|line| !line.trim().is_empty()).map(node).collect()
}

fn graph(lines: &str, functions: &[String]) -> String {
    format!("{} library {{ {} }}", nodes("node", lines), functions.concat())
}

fn function(name: &str, arguments: &str, lines: &str, results: &str) -> String {
    let arguments = join(arguments.split_whitespace().map(|name| format!("input_arg {{ name: '{name}' }}")), " ");
    let results = || results.split_whitespace().enumerate();
    let outputs = join(results().map(|(at, _)| format!("output_arg {{ name: 'r{at}' }}")), " ");
    let returned = join(results().map(|(at, tensor)| format!("ret {{ key: 'r{at}' value: '{tensor}' }}")), " ");
    format!(
        "function {{ signature {{ name: '{name}' {arguments} {outputs} }} {} {returned} }}",
        nodes("node_def", lines)
    )
}

/// A signature from lists such as `name=tensor:0 other=tensor:1`.
fn signature(key: &str, inputs: &str, outputs: &str) -> String {
    let side = |field: &str, ends: &str| {
        let ends = ends.split_whitespace().filter_map(|end| end.split_once('='));
        join(ends.map(|(key, tensor)| format!("{field} {{ key: '{key}' value {{ name: '{tensor}' }} }}")), " ")
    };
    format!("signature_def {{ key: '{key}' value {{ {} {} }} }}", side("inputs", inputs), side("outputs", outputs))
}

fn saved_model(graph: &str, fields: &[String]) -> String {
    format!("meta_graphs {{ graph_def {{ {graph} }} {} }}", fields.concat())
}

fn words(text: &str) -> Vec<String> {
    text.split_whitespace().map(str::to_owned).collect()
}

fn between(inputs: &str, outputs: &str) -> Selection {
    Selection { inputs: words(inputs), outputs: words(outputs), ..Selection::default() }
}

/// Takes every op before a cut to keep the type of the graph's first input.
fn load_path(path: &Path, selection: &Selection) -> Result<Source, String> {
    let typed = |reading: Reading| {
        let types = reading.graphs_before_cuts().map(|graph| graph.inputs.first().cloned()).collect();
        reading.with_types(types)
    };
    super::read(path, selection, &TestCatalog).and_then(typed).map_err(|error| error.to_string())
}

fn load_contents(contents: impl AsRef<[u8]>, selection: &Selection) -> Result<Source, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), contents).unwrap();
    load_path(file.path(), selection)
}

/// The first signature's nodes in the notation of [`nodes`], and its outputs.
fn listing(loaded: Result<Source, String>) -> String {
    let graph = &loaded.unwrap().signatures[0].graph;
    let names = |edges: &[Edge]| join(edges.iter().map(|edge| graph.nodes[edge.node].tensor_name(edge.output)), " ");
    let line = |node: &Node| format!("{} = {} {}", node.name, node.op, names(&node.inputs)).trim().to_owned();
    format!("{} -> {}", join(graph.nodes.iter().map(line), "; "), names(&graph.outputs))
}

#[track_caller]
fn assert_refused(loaded: Result<Source, String>, expected: &str) {
    let error = loaded.unwrap_err();
    assert!(error.contains(expected), "{error}");
}
