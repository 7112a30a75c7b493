//! Lists a `.tflite` file, a line for each operator.

use anyhow::Result;
use bytes::Bytes;
use indexmap::IndexSet;

use super::registers::Registers;
use super::weights::{self, MOST_LISTED, Weight};
use super::{Dump, Entry, uncounted, word};
use crate::diagnostic::join;
use crate::ir::{Facts, Field, Graph, Node, Op, Port, Signature, Subgraph, Type, Value};
use crate::tensor::Tensor;
use crate::tflite::{self, Placement};

impl Dump {
    /// Lists the bytes of a `.tflite` file: the signatures with the `wanted` keys, or all if there are none.
    pub fn of(file: &Bytes, wanted: &[String]) -> Result<Self> {
        let (model, envelope) = tflite::read_part(file, wanted)?;
        let mut listing = Listing::default();
        let mut signatures: Vec<_> = model.signatures.iter().zip(&envelope.placements).collect();
        signatures.sort_by_key(|(_, placement)| placement.subgraph);
        signatures.into_iter().for_each(|(signature, placement)| listing.signature(signature, placement));
        for (name, version) in &envelope.operators {
            listing.line(0, format!("uses {} version={version}", word(name)));
        }
        for (name, contents) in &envelope.metadata {
            let text = str::from_utf8(contents).ok().filter(|text| text.len() <= 32);
            let summary = match text {
                Some(text) => word(text.trim_end_matches('\0')),
                None => weights::summary(&Tensor::vector(contents.to_vec())),
            };
            listing.line(0, format!("metadata {} {summary}", word(name)));
        }
        let mut dump = Self { entries: listing.entries, is_parsed: false };
        dump.describe_weights(weights::identity);
        Ok(dump)
    }
}

/// Spelt out here, since dumps must not change when messages do.
pub fn type_text(ty: &Type) -> String {
    let size = |size: i64| if size < 0 { "?".into() } else { size.to_string() };
    format!("{}[{}]", ty.dtype, join(ty.sizes().into_iter().map(size), ","))
}

/// The options that are not at their defaults, each as `name=value`. Subgraphs are left out.
pub fn options(op: &Op) -> Vec<String> {
    let settings = op.settings().into_iter().filter(|setting| !setting.is_default);
    let texts = settings.filter_map(|setting| match setting.value.to_field() {
        Field::Graph(_) => None,
        Field::Text(text) => Some(format!("{}={}", setting.name, word(&text))),
        _ => Some(format!("{}={}", setting.name, setting.value.text())),
    });
    texts.collect()
}

/// Each subgraph with the name of its option.
pub fn subgraphs(op: &Op) -> impl Iterator<Item = (&'static str, Subgraph)> {
    op.settings().into_iter().filter_map(|setting| match setting.value.to_field() {
        Field::Graph(graph) => Some((setting.name, graph)),
        _ => None,
    })
}

#[derive(Default)]
struct Listing {
    entries: Vec<Entry>,
    listed: IndexSet<Subgraph>,
}

/// One graph that is being listed.
struct Scope<'a> {
    graph: &'a Graph,
    registers: Registers,
    depth: usize,
}

impl<'a> Scope<'a> {
    fn new(graph: &'a Graph, depth: usize) -> Self {
        Self { graph, registers: Registers::of(graph), depth }
    }

    fn quantizations(&self, values: &[Value]) -> impl Iterator<Item = Weight> {
        values.iter().filter_map(|&value| Weight::of_quantization(self.registers.name(value)?, &self.graph[value]))
    }

    fn declare(&self, values: &[Value]) -> String {
        let name = |value| self.registers.name(value).unwrap_or_default();
        join(values.iter().map(|&value| format!("{}: {}", name(value), type_text(&self.graph[value]))), ", ")
    }

    /// A few integers are sizes, axes or the like, and are written in place. Other constants are weights.
    fn operands(&self, values: &[Value]) -> (String, Vec<Weight>) {
        let mut weights = Vec::new();
        let operand = |(at, &value): (usize, &Value)| {
            let facts = &self.graph[value];
            let is_plain_integer = facts.dtype.integer_range().is_some() && facts.quantization.is_none();
            match (self.registers.name(value), facts.tensor().filter(|_| value != Value::ABSENT)) {
                (Some(name), _) => name,
                (_, None) => "none".into(),
                (_, Some(tensor)) if tensor.len() <= MOST_LISTED && is_plain_integer => {
                    type_text(facts) + &weights::listed(tensor)
                }
                (_, Some(tensor)) => {
                    weights.push(Weight { text: format!("weight {at} "), contents: Some(tensor.clone()) });
                    weights.extend(Weight::of_quantization(at, facts));
                    type_text(facts)
                }
            }
        };
        (join(values.iter().enumerate().map(operand), ", "), weights)
    }
}

impl Listing {
    fn line(&mut self, depth: usize, text: String) -> &mut Entry {
        let text = text.trim_end().replace('#', "\\u{23}");
        self.entries.push_mut(Entry { depth, text, ..Entry::default() })
    }

    fn signature(&mut self, signature: &Signature, placement: &Placement) {
        let graph = &signature.graph;
        self.line(0, format!("signature {}", word(&signature.key)));
        let scope = Scope::new(graph, 1);
        for &at in &placement.inputs {
            let (port, declared) = (&signature.inputs[at], scope.declare(&graph.inputs[at..=at]));
            self.port(format!("input {} {declared}", word(&port.name)), port, &graph[graph.inputs[at]]);
        }
        for &at in &placement.outputs {
            let (port, facts) = (&signature.outputs[at], &graph[graph.outputs[at]]);
            self.port(format!("output {} {}", word(&port.name), type_text(facts)), port, facts);
        }
        self.body(&scope, &placement.outputs.iter().map(|&at| graph.outputs[at]).collect::<Vec<_>>());
    }

    fn port(&mut self, start: String, port: &Port, facts: &Facts) {
        let scale = facts.quantization.as_deref().map(weights::quantization).unwrap_or_default();
        self.line(1, format!("{start} tensor={} {scale}", word(&port.tensor_name)));
    }

    fn body(&mut self, scope: &Scope, outputs: &[Value]) {
        scope.graph.nodes().iter().for_each(|node| self.node(scope, node));
        let (operands, weights) = scope.operands(outputs);
        self.line(scope.depth, format!("return {operands}")).weights = weights;
    }

    fn node(&mut self, scope: &Scope, node: &Node) {
        let (operands, mut weights) = scope.operands(&node.inputs);
        weights.extend(scope.quantizations(&node.outputs));
        let results = if node.outputs.is_empty() { "do".into() } else { scope.declare(&node.outputs) + " =" };
        let text = format!("{results} {}({operands}) {}", node.op.name(), options(&node.op).join(" "));
        let entry = self.line(scope.depth, text);
        entry.weights = weights;
        if !node.origin.is_empty() {
            entry.comment = word(&uncounted(tflite::unnumbered(&node.origin)));
        }
        for (role, graph) in subgraphs(&node.op) {
            if let (number, false) = self.listed.insert_full(graph.clone()) {
                self.line(scope.depth + 1, format!("subgraph {role} repeats={}", number + 1));
                continue;
            }
            let inner = Scope::new(&graph, scope.depth + 2);
            self.line(scope.depth + 1, format!("subgraph {role}"));
            self.line(inner.depth, format!("takes {}", inner.declare(&graph.inputs))).weights =
                inner.quantizations(&graph.inputs).collect();
            self.body(&inner, &graph.outputs);
        }
    }
}
