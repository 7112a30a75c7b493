//! The CPU backend: each operator's own kernel.

use anyhow::{Result, ensure};

use super::interpreter::Backend;
use crate::diagnostic::Diagnostic;
use crate::ir::{Activation, Graph, Node, Op, tfl};
use crate::kernels;
use crate::tensor::Tensor;

pub struct Cpu;

/// Runs one node, and holds its results against the types that the graph declares.
pub fn run_node(graph: &Graph, node: &Node, operands: &[Tensor]) -> Result<Vec<Tensor>> {
    checked(graph, node, node.op.semantics().run(operands))
}

fn checked(graph: &Graph, node: &Node, results: Result<Vec<Tensor>>) -> Result<Vec<Tensor>> {
    let checked = results.and_then(|results| {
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

impl Backend for Cpu {
    type Handle = Tensor;

    fn upload(&mut self, tensor: &Tensor) -> Result<Tensor> {
        Ok(tensor.clone())
    }

    fn download(&mut self, handle: &Tensor) -> Result<Tensor> {
        Ok(handle.clone())
    }

    fn run(&mut self, graph: &Graph, node: &Node, operands: &[Tensor]) -> Result<Vec<Tensor>> {
        run_node(graph, node, operands)
    }

    fn run_owned(&mut self, graph: &Graph, node: &Node, mut operands: Vec<Tensor>) -> Result<Vec<Tensor>> {
        let result = match (&node.op, operands.len()) {
            (Op::DynamicUpdateSlice(_), 3) => {
                let x = operands.remove(0);
                operands[1].to_ints().and_then(|starts| kernels::update_owned_slice(x, &operands[0], &starts))
            }
            (Op::Concatenation(tfl::Concatenation { axis: 0, activation: Activation::None }), 2) => {
                kernels::append(operands)
            }
            _ => return run_node(graph, node, &operands),
        };
        checked(graph, node, result.map(|result| vec![result]))
    }

    fn describe(&self) -> String {
        "the CPU".into()
    }
}
