//! Runs a written file in LiteRT itself, whose library is loaded at run time.

mod compiled;
mod library;
mod rewrites;
mod runner;
mod wire;
mod worker;

use anyhow::{Context, Result};
use bytes::Bytes;
pub use runner::Runner;
use rustc_hash::FxHashMap;
pub use wire::Measures;
pub use worker::{WORKER_FLAG, serve, serve_from_this_program};

use super::{Engine, Watcher, check_inputs};
use crate::diagnostic::Diagnostic;
use crate::ir::{Graph, Node, Op, Value};
use crate::tensor::Tensor;

/// A call is given up after this long.
const MOST_SECONDS: u64 = 120;
const UNABLE: &str = "litert-unable";
pub const REMEDY: &str = "use `cpu`, and try the file in LiteRT's Interpreter";

/// An error that is no fault of the file.
fn unable(reason: impl Into<String>) -> anyhow::Error {
    Diagnostic::new(UNABLE, reason.into()).help(REMEDY).into()
}

/// The reason, if `error` says only that LiteRT could not be asked.
pub fn inability(error: &anyhow::Error) -> Option<String> {
    error.downcast_ref::<Diagnostic>().filter(|error| error.code == UNABLE).map(|error| error.message.clone())
}

/// The runner as an engine.
pub struct LiteRt<'a> {
    runner: Runner,
    /// Each graph that may be called, with the key of its signature. It is that signature's graph, but may have its
    /// ends in another order, and floats in place of quantized ones.
    graphs: Vec<(&'a str, &'a Graph)>,
}

impl<'a> LiteRt<'a> {
    pub fn new(file: &Bytes, graphs: Vec<(&'a str, &'a Graph)>) -> Result<Self> {
        Ok(Self { runner: Runner::new(file, false)?, graphs })
    }
}

/// The position among the file's `ends` that `value` is, or is converted to or from.
fn end_for(graph: &Graph, value: Value, ends: &[Value]) -> Result<usize> {
    let across = |node: &Node| match node.op {
        Op::Quantize(_) if node.inputs[0] == value && graph.inputs.contains(&value) => Some(node.outputs[0]),
        Op::Dequantize(_) if node.outputs[0] == value => Some(node.inputs[0]),
        _ => None,
    };
    let position = |value: Value| ends.iter().position(|&end| end == value);
    let found = position(value).or_else(|| graph.nodes().iter().filter_map(across).find_map(position));
    found.context("a graph's ends are not those of the file")
}

/// LiteRT gives only outputs, so the layers come from a second file, which shares no state with the first.
fn show_layers(graph: &Graph, inputs: &[Tensor], watcher: Watcher) -> Result<()> {
    let (file, values) = rewrites::with_layers_as_outputs(graph)?;
    let tensors = Runner::new(&file, false)?.call(rewrites::LAYERS_KEY, inputs)?;
    let layers: FxHashMap<Value, Tensor> = values.into_iter().zip(tensors).collect();
    for node in graph.nodes() {
        for (&value, tensor) in node.outputs.iter().filter_map(|value| layers.get_key_value(value)) {
            watcher(node, value, tensor);
        }
    }
    Ok(())
}

impl Engine for LiteRt<'_> {
    fn call(&mut self, graph: &Graph, inputs: &[Tensor], watcher: Option<Watcher>) -> Result<Vec<Tensor>> {
        check_inputs(graph, inputs)?;
        let known = self.graphs.iter().find(|(_, known)| std::ptr::eq(*known, graph));
        let (key, _) =
            known.ok_or_else(|| unable("LiteRT runs only whole signatures, and lacks custom and Flex operators"))?;
        if let Some(watcher) = watcher.filter(|_| !self.runner.has_state) {
            // The layers only explain a result, so the call stands without them.
            show_layers(graph, inputs, watcher).unwrap_or_default();
        }
        let own = &self.runner.signature(key)?.graph;
        let mut given = inputs.to_vec();
        for (&value, input) in graph.inputs.iter().zip(inputs) {
            let at = end_for(graph, value, &own.inputs)?;
            let facts = &own[own.inputs[at]];
            given[at] = match &facts.quantization {
                Some(quantization) if value != own.inputs[at] => quantization.quantize(input, facts.dtype)?,
                _ => input.clone(),
            };
        }
        let results = self.runner.call(key, &given)?;
        let own = &self.runner.signature(key)?.graph;
        let result = |&value: &Value| {
            let at = end_for(graph, value, &own.outputs)?;
            if value == own.outputs[at] { Ok(results[at].clone()) } else { own[own.outputs[at]].real(&results[at]) }
        };
        graph.outputs.iter().map(result).collect()
    }

    fn reset(&mut self) {
        self.runner.reset();
    }

    fn refusal(&mut self) -> Option<String> {
        self.runner
            .load()
            .err()
            .filter(|error| inability(error).is_none())
            .map(|error| Diagnostic::from_error("", error).message)
    }

    fn checks_inputs(&self) -> bool {
        false
    }

    fn flushes_subnormals(&self) -> bool {
        true
    }

    fn describe(&self) -> String {
        "litert".into()
    }

    fn take_notes(&mut self) -> Vec<String> {
        self.runner.note().into_iter().collect()
    }
}
