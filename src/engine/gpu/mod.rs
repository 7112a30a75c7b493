//! The GPU engine: WGSL kernels for float32, int32 and bool, through wgpu. What has no kernel runs on the CPU.

mod call;
mod context;
mod held;
mod map;
mod movement;
mod product;
mod reduce;
mod split;
#[cfg(test)]
mod tests;
mod window;

use std::collections::BTreeMap;

use anyhow::Result;
use call::{Call, Weights};
use context::Context;
use held::Held;

use super::interpreter::Backend;
use super::{Precision, cpu};
use crate::diagnostic::join;
use crate::ir::{Graph, Node};
use crate::tensor::{DType, Tensor};

pub struct Gpu {
    context: Context,
    weights: Weights,
    precision: Precision,
    /// How many operators have run, and how many of each kind had to run on the CPU.
    total: usize,
    on_cpu: BTreeMap<&'static str, usize>,
    first_overflow: Option<String>,
}

impl Gpu {
    pub fn new(precision: Precision) -> Result<Self> {
        let (weights, on_cpu) = Default::default();
        Ok(Self { context: Context::new()?, weights, precision, total: 0, on_cpu, first_overflow: None })
    }

    fn has_infinity(&mut self, tensors: &[Held]) -> Result<bool> {
        for floats in tensors.iter().filter(|held| held.dtype() == DType::F32) {
            if floats.tensor(&mut self.context)?.values::<f32>()?.iter().any(|value| !value.is_finite()) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Backend for Gpu {
    type Handle = Held;

    fn upload(&mut self, tensor: &Tensor) -> Result<Held> {
        Ok(tensor.clone().into())
    }

    fn download(&mut self, held: &Held) -> Result<Tensor> {
        held.tensor(&mut self.context)
    }

    fn run(&mut self, graph: &Graph, node: &Node, operands: &[Held]) -> Result<Vec<Held>> {
        let constant: Vec<bool> = node.inputs.iter().map(|&input| graph[input].constant.is_some()).collect();
        let (gpu, weights, precision) = (&mut self.context, &mut self.weights, self.precision);
        let call = Call { gpu, weights, precision, op: &node.op, operands, constant: &constant, results: Vec::new() };
        self.total += 1;
        let Some(results) = call.run().ok().filter(|results| results.len() == node.outputs.len()) else {
            *self.on_cpu.entry(node.op.name()).or_default() += 1;
            let tensors: Vec<Tensor> =
                operands.iter().map(|operand| operand.tensor(&mut self.context)).collect::<Result<_>>()?;
            return Ok(cpu::run_node(graph, node, &tensors)?.into_iter().map(Held::from).collect());
        };
        if precision == Precision::F16
            && self.first_overflow.is_none()
            && self.has_infinity(&results)?
            && !self.has_infinity(operands)?
        {
            let name = graph.name(node.outputs[0]).unwrap_or(&node.origin);
            self.first_overflow =
                Some(format!("`{name}` ({}) is the first tensor that overflows float16", node.op.name()));
        }
        Ok(results)
    }

    fn describe(&self) -> String {
        let adapter = &self.context.adapter;
        let kind = if adapter.device_type == wgpu::DeviceType::Cpu { "a software GPU adapter" } else { "the GPU" };
        let precision = if self.precision == Precision::F16 { " in float16" } else { "" };
        format!("{kind} ({}){precision}", adapter.name)
    }

    fn take_notes(&mut self) -> Vec<String> {
        let (total, on_cpu) = (std::mem::take(&mut self.total), std::mem::take(&mut self.on_cpu));
        let share = 100.0 * (1.0 - on_cpu.values().sum::<usize>() as f64 / total.max(1) as f64);
        let listed = (!on_cpu.is_empty()).then(|| {
            format!("{:.0}% of the operators ran there; on the CPU: {}", share.floor(), join(on_cpu.keys(), ", "))
        });
        listed.into_iter().chain(self.first_overflow.take()).collect()
    }
}
