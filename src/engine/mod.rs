//! Runs graphs of builtins, as LiteRT would.

mod cpu;
mod data;
#[cfg(feature = "gpu")]
mod gpu;
mod interpreter;
pub mod litert;
mod quantized;
pub mod shortcuts;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
pub use data::bind_data;

use crate::diagnostic::Diagnostic;
use crate::ir::{Graph, Node, Value};
use crate::tensor::Tensor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    Gpu(Precision),
    /// The runtime itself, on the CPU.
    LiteRt,
}

/// The arithmetic of the GPU that a result is verified on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Precision {
    #[default]
    F32,
    /// Rounds weights and every tensor to float16, as a phone's GPU does
    F16,
}

/// Is shown each tensor that an operator computes.
pub type Watcher<'a> = &'a mut (dyn FnMut(&Node, Value, &Tensor) + Send);

/// Runs the graphs of one model on one device. Variables keep their values from call to call.
pub trait Engine: Send {
    fn call(&mut self, graph: &Graph, inputs: &[Tensor], watcher: Option<Watcher>) -> Result<Vec<Tensor>>;

    /// Forgets all state, as if the model had just been loaded.
    fn reset(&mut self);

    /// Why the device does not load the model at all.
    fn refusal(&mut self) -> Option<String> {
        None
    }

    /// Whether any inputs may be tried. Otherwise a bad index may crash it, and an endless loop hold it up.
    fn checks_inputs(&self) -> bool {
        true
    }

    /// Whether it takes the subnormal numbers of float32 for zero.
    fn flushes_subnormals(&self) -> bool {
        false
    }

    /// Where the calls so far have run, for the summary.
    fn describe(&self) -> String;

    /// What else the user should know about the calls since this was last asked.
    fn take_notes(&mut self) -> Vec<String>;
}

/// Counts the trips of all the loops in one call, to stop one that does not end.
#[derive(Clone, Default)]
pub struct Trips(usize);

impl Trips {
    pub const ERROR_CODE: &str = "endless-loop";
    const MOST: usize = 100_000;

    pub fn count_one(&mut self) -> Result<()> {
        self.0 += 1;
        let error = || Diagnostic::new(Self::ERROR_CODE, format!("a loop does not end within {} trips", Self::MOST));
        ensure!(
            self.0 <= Self::MOST,
            error().help("check the loop's condition, or give inputs on which it ends sooner")
        );
        Ok(())
    }
}

impl Device {
    /// An engine for `graphs`, which stand for the signatures of `file` that have these keys.
    pub fn engine_for<'a>(self, file: &Bytes, graphs: Vec<(&'a str, &'a Graph)>) -> Result<Box<dyn Engine + 'a>> {
        match self {
            Self::LiteRt => Ok(Box::new(litert::LiteRt::new(file, graphs)?)),
            _ => self.engine(),
        }
    }

    /// An engine for any graph.
    pub fn engine(self) -> Result<Box<dyn Engine>> {
        match self {
            Self::LiteRt => bail!("LiteRT runs only a written file"),
            Self::Cpu => Ok(Box::new(interpreter::Interpreter::new(cpu::Cpu))),
            #[cfg(feature = "gpu")]
            Self::Gpu(precision) => Ok(Box::new(interpreter::Interpreter::new(gpu::Gpu::new(precision)?))),
            #[cfg(not(feature = "gpu"))]
            Self::Gpu(_) => Err(Diagnostic::new("no-gpu", "this build has no GPU engine").help("use the CPU").into()),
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
