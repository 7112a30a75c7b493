//! Runs any quantized operator by its float kernel: operands become real numbers, and results are rounded.
//! Where the runtime's own kernel loses more than that, its arithmetic is used.

use anyhow::{Result, ensure};

use super::interpreter::Backend;
use super::shortcuts;
use crate::ir::{Facts, Graph, Node, Op, Usage, Value, Values, tfl};
use crate::kernels;
use crate::runtimes::{Fault, Shortcut, Target};
use crate::tensor::Tensor;

pub fn applies_to(graph: &Graph, node: &Node) -> bool {
    let is_quantized = |&value: &Value| graph[value].quantization.is_some();
    // Looking up rows is exact on integers, and spares a pass over the whole table.
    let looks_up = || {
        matches!(node.op, Op::Gather(_) | Op::GatherNd(_))
            && node.outputs.iter().all(|&output| graph[output].quantization == graph[node.inputs[0]].quantization)
    };
    node.inputs.iter().chain(&node.outputs).any(is_quantized) && !looks_up()
}

pub fn run<B: Backend>(backend: &mut B, graph: &Graph, node: &Node, operands: &[B::Handle]) -> Result<Vec<B::Handle>> {
    let usage = Usage { inputs: &graph.facts(&node.inputs), outputs: &graph.facts(&node.outputs) };
    let mut reals = Vec::new();
    for (at, (operand, facts)) in operands.iter().zip(usage.inputs).enumerate() {
        let mut real = facts.real(&backend.download(operand)?)?;
        if at == 0 && usage.is_hybrid() {
            real = round_input(&node.op, &real, usage.inputs[1])?;
        }
        reals.push(backend.upload(&real)?);
    }
    if Target::CPU.has_fault(&node.op, Fault::FailsOnNegativeIntegers) {
        let is_negative = backend.download(&reals[0])?.values::<f32>()?.iter().any(|&real| real < 0.0);
        ensure!(!is_negative, "the runtime's integer {} fails on a negative operand", node.op.name());
    }
    if let Some((shortcut, steps)) = shortcut(&node.op, &usage) {
        let operands: Vec<Tensor> = reals.iter().map(|real| backend.download(real)).collect::<Result<_>>()?;
        reals = vec![backend.upload(&shortcuts::run(shortcut, &node.op, &operands, steps)?)?];
    } else if let (Op::SequenceLstm(op), [result]) = (&node.op, usage.outputs) {
        let operands: Vec<Tensor> = reals.iter().map(|real| backend.download(real)).collect::<Result<_>>()?;
        let outputs = op.run_with(&operands, &mut |output, _| match &result.quantization {
            Some(quantization) => result.real(&quantization.quantize(output, result.dtype)?),
            None => round_input(&node.op, output, usage.inputs[tfl::SequenceLstm::STATE_WEIGHTS.start]),
        })?;
        reals = vec![backend.upload(&outputs)?];
    } else if !matches!(node.op, Op::Quantize(_) | Op::Dequantize(_)) {
        let (mut floats, mut node) = (Graph::default(), node.clone());
        let mut declare = |tensors: &[&Facts]| -> Values {
            tensors.iter().map(|facts| floats.add_value(facts.of_reals().into())).collect()
        };
        (node.inputs, node.outputs) = (declare(usage.inputs), declare(usage.outputs));
        reals = backend.run(&floats, &node, &reals)?;
    }
    ensure!(reals.len() == node.outputs.len(), "{} cannot give {} outputs", node.op.name(), node.outputs.len());
    let store = |(real, facts): (B::Handle, &&Facts)| match &facts.quantization {
        Some(quantization) => {
            let integers = quantization.quantize(&backend.download(&real)?, facts.dtype)?;
            backend.upload(&integers)
        }
        None => Ok(real),
    };
    reals.into_iter().zip(usage.outputs).map(store).collect()
}

/// The runtime's shortcut, if it takes one, with the scales of the operand and the result.
fn shortcut(op: &Op, usage: &Usage) -> Option<(Shortcut, [f32; 2])> {
    let step = |facts: &Facts| facts.quantization.as_ref().map(|own| own.scales[0]);
    let operand = usage.inputs.first()?;
    Some((Target::CPU.shortcut(op, operand.dtype)?, [step(operand)?, step(usage.outputs.first()?)?]))
}

/// An operator with a float input and int8 weights rounds each image or row of that input to 8 bits.
fn round_input(op: &Op, x: &Tensor, weights: &Facts) -> Result<Tensor> {
    let run = match op {
        Op::Conv2D(_) | Op::DepthwiseConv2D(_) => x.shape().iter().skip(1).product(),
        Op::FullyConnected(_) | Op::SequenceLstm(_) => weights.sizes().last().map_or(1, |&depth| depth as usize),
        Op::BatchMatMul(_) => x.shape().last().copied().unwrap_or(1),
        _ => return Ok(x.clone()),
    };
    kernels::round_runs(x, run)
}
