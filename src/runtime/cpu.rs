//! The CPU engine: each operator's own kernel, in order.

use anyhow::{Context, Result, ensure};

use super::{Engine, Watcher, check_inputs};
use crate::diagnostic::Diagnostic;
use crate::ir::{Graph, Node, Value};
use crate::tensor::Tensor;

pub struct Cpu;

/// Runs one node, and holds its results against the types that the graph declares.
pub fn run_node(graph: &Graph, node: &Node, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    let checked = node.op.semantics().run(operands).and_then(|results| {
        ensure!(results.len() == node.outputs.len(), "it gives {} outputs, not {}", results.len(), node.outputs.len());
        for (result, &output) in results.iter().zip(&node.outputs) {
            // Files declare a tensor of unknown rank as a scalar.
            let declared = &graph[output].ty;
            let agrees = declared.admits(result) || declared.rank() == 0 && declared.dtype == result.dtype();
            ensure!(agrees, "it gives {result} where {declared} is declared");
        }
        Ok(results)
    });
    checked.map_err(|error| {
        Diagnostic::new("operator-failed", format!("{} fails: {error:#}", node.op.name())).at_node(&node.origin).into()
    })
}

impl Engine for Cpu {
    fn call(&mut self, graph: &Graph, inputs: &[Tensor], mut watcher: Option<Watcher>) -> Result<Vec<Tensor>> {
        check_inputs(graph, inputs)?;
        let (mut held, mut reads_left) = (vec![None; graph.value_count()], graph.use_counts());
        graph.inputs.iter().zip(inputs).for_each(|(input, tensor)| held[input.index()] = Some(tensor.clone()));
        let mut read = |held: &mut [Option<Tensor>], values: &[Value]| -> Result<Vec<Tensor>> {
            let one = |&value: &Value| {
                reads_left[value.index()] -= 1;
                let slot = &mut held[value.index()];
                let tensor = if reads_left[value.index()] == 0 { slot.take() } else { slot.clone() };
                tensor.or_else(|| graph[value].tensor().cloned()).context("a tensor is read before it is written")
            };
            values.iter().map(one).collect()
        };
        for node in graph.nodes() {
            let results = run_node(graph, node, &read(&mut held, &node.inputs)?)?;
            for (&output, result) in node.outputs.iter().zip(results) {
                watcher.iter_mut().for_each(|watch| watch(node, output, &result));
                held[output.index()] = Some(result);
            }
        }
        read(&mut held, &graph.outputs)
    }

    fn describe(&self) -> String {
        "the CPU".into()
    }
}
