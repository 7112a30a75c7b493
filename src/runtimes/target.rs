//! The sets of runtimes that a file can be made for, and the questions that passes ask of them.

use super::kernel::{Kernel, Site};
use super::litert_2_3::{self, LITERT_2_3};
use super::tensorflow_2_21::TENSORFLOW_2_21;
use super::xnnpack::{XNNPACK_2_3, XNNPACK_2_21};
use super::{Fault, GPU, Kind, Objection, Runtime, Shortcut, Speed, steps};
use crate::ir::{Facts, Graph, Node, Op};
use crate::tensor::{DType, MAX_RANK};

/// Where a converted model will run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum Device {
    #[default]
    Cpu,
    Gpu,
}

pub struct Target {
    /// Each must take every operator. The newest comes first.
    pub interpreters: &'static [Runtime],
    /// Each must be right in what it takes. The newest comes first.
    pub delegates: &'static [Runtime],
    /// It should take all that it can.
    pub accelerator: Option<&'static Runtime>,
}

impl Target {
    pub const CPU: &Self = &Self {
        interpreters: &[LITERT_2_3, TENSORFLOW_2_21],
        delegates: &[XNNPACK_2_3, XNNPACK_2_21],
        accelerator: None,
    };
    pub const GPU: &Self = &Self { accelerator: Some(&GPU), ..*Self::CPU };

    pub fn of(device: Device) -> &'static Self {
        match device {
            Device::Cpu => Self::CPU,
            Device::Gpu => Self::GPU,
        }
    }

    fn kernels(&self, op: &Op) -> impl Iterator<Item = Kernel> {
        self.interpreters.iter().map(|runtime| (runtime.kernel)(op).unwrap_or(Kernel::of(&[])))
    }

    pub fn takes(&self, op: &Op, dtype: DType) -> bool {
        self.kernels(op).all(|kernel| kernel.dtypes.contains(&dtype))
    }

    pub fn takes_quantized(&self, op: &Op, dtype: DType) -> bool {
        self.kernels(op).all(|kernel| kernel.quantized.contains(&dtype))
    }

    /// What an interpreter's kernel loses on quantized data of `dtype`, beyond rounding. A delegate may do better.
    pub fn shortcut(&self, op: &Op, dtype: DType) -> Option<Shortcut> {
        let mut shortcuts = self.kernels(op).filter_map(|kernel| kernel.shortcut);
        shortcuts.find(|(dtypes, _)| dtypes.contains(&dtype)).map(|(_, shortcut)| shortcut)
    }

    /// Whether `op` can clamp a quantized result that has `scale`.
    pub fn reaches_bounds(&self, op: &Op, scale: f32) -> bool {
        litert_2_3::reaches_bounds(op, scale)
    }

    /// The dtypes of unquantized data that it takes.
    pub fn dtypes(&self, op: &Op) -> Vec<DType> {
        self.kernels(op).take(1).flat_map(|kernel| kernel.dtypes).copied().filter(|&own| self.takes(op, own)).collect()
    }

    pub fn max_rank(&self, op: &Op) -> usize {
        self.kernels(op).fold(MAX_RANK, |most, kernel| most.min(kernel.max_rank))
    }

    /// The lowest rank at which every delegate leaves `op` to the interpreter.
    pub fn undelegated_rank(&self, op: &Op) -> usize {
        let kernels = self.delegates.iter().filter_map(|runtime| (runtime.kernel)(op).ok());
        kernels.fold(1, |least, kernel| least.max(kernel.max_rank + 1))
    }

    /// The dtype that an operand of sizes, axes or indices must be given, if it has another.
    pub fn index_dtype(&self, op: &Op, at: usize, operand: &Facts) -> Option<DType> {
        self.kernels(op).find_map(|kernel| kernel.index_dtype(op, at, operand))
    }

    pub fn faults(&self, op: &Op) -> impl Iterator<Item = Fault> {
        let runtimes = self.interpreters.iter().chain(self.delegates);
        runtimes.filter_map(|runtime| (runtime.kernel)(op).ok()).flat_map(|kernel| kernel.faults).copied()
    }

    pub fn has_fault(&self, op: &Op, fault: Fault) -> bool {
        self.faults(op).any(|own| own == fault)
    }

    /// A runtime that could not run a node on the CPU, or would answer wrongly, and why.
    pub fn objection(&self, graph: &Graph, node: &Node) -> Option<(&'static Runtime, Objection)> {
        let objection = |runtime: &Runtime| match runtime.kind {
            Kind::Interpreter => runtime.objection(graph, node),
            _ => runtime.wrong_answer(graph, node),
        };
        self.interpreters.iter().chain(self.delegates).find_map(|runtime| Some((runtime, objection(runtime)?)))
    }

    /// The delegate that runs a node in the newest release, if one does.
    pub fn delegate(&self, graph: &Graph, node: &Node) -> Option<&'static Runtime> {
        self.delegates.first().filter(|runtime| runtime.objection(graph, node).is_none())
    }

    /// Whether a layer on floats is fast with the integer weights that it has.
    pub fn multiplies_by_integers(&self, graph: &Graph, node: &Node) -> bool {
        let is_fast =
            |runtime: &Runtime| (runtime.kernel)(&node.op).is_ok_and(|kernel| (kernel.hybrid)(&Site { graph, node }));
        self.delegates.iter().all(is_fast)
    }

    /// That of what the CPU runs fastest.
    pub fn best_speed(&self) -> Speed {
        self.delegates.first().unwrap_or(&self.interpreters[0]).speed
    }

    /// The estimated time of a node, in the fastest runtime that takes it.
    pub fn cost(&self, graph: &Graph, node: &Node) -> f64 {
        let accelerator = self.accelerator.filter(|runtime| runtime.objection(graph, node).is_none());
        let speed = accelerator.or_else(|| self.delegate(graph, node)).unwrap_or(&self.interpreters[0]).speed;
        speed.dispatch + speed.step * steps(graph, node)
    }
}
