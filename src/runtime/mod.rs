//! Runs graphs of builtins, as LiteRT would.

mod cpu;

use anyhow::{Result, ensure};

use crate::diagnostic::Diagnostic;
use crate::ir::{Graph, Node, Value};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Gpu,
}

/// Is shown each tensor that an operator computes.
pub type Watcher<'a> = &'a mut (dyn FnMut(&Node, Value, &Tensor) + Send);

/// Runs the graphs of one model on one device.
pub trait Engine: Send {
    fn call(&mut self, graph: &Graph, inputs: &[Tensor], watcher: Option<Watcher>) -> Result<Vec<Tensor>>;

    /// Where the calls so far have run, for the summary.
    fn describe(&self) -> String;
}

impl Device {
    pub fn engine(self) -> Result<Box<dyn Engine>> {
        match self {
            Self::Cpu => Ok(Box::new(cpu::Cpu)),
            Self::Gpu => Err(Diagnostic::new("no-gpu", "this build has no GPU engine").help("use the CPU").into()),
        }
    }
}

fn check_inputs(graph: &Graph, inputs: &[Tensor]) -> Result<()> {
    ensure!(inputs.len() == graph.inputs.len(), "the graph takes {} inputs, not {}", graph.inputs.len(), inputs.len());
    for (&value, tensor) in graph.inputs.iter().zip(inputs) {
        ensure!(graph[value].admits(tensor), "an input is declared {}, but is given {tensor}", graph[value].ty);
    }
    Ok(())
}
