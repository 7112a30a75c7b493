//! Conversion for a GPU: operators that it declines are spelled with ones that it takes.
//!
//! As in fitting, a rewrite takes one step and may emit operators that need another. If some operator must stay on
//! the CPU, the rewrites are kept only where they pay.

mod arithmetic;
mod linear;
mod moves;
mod pieces;
mod unroll;
mod views;

use anyhow::Result;
use rustc_hash::FxHashSet;

pub use self::pieces::{Device, Piece, pieces};
use crate::export::fit;
use crate::ir::{Builder, Class, Effect, Graph, Model, Name, Node, Op, Refusal, Value, Values};
use crate::tensor::{DType, Tensor};

/// No chain of rewrites is this long. The graph is right after any number of rounds.
const MOST_ROUNDS: usize = 12;
/// The GPU computes nothing from constants alone, so results up to this many elements are stored in the file.
const MOST_STORED: usize = 1 << 22;

/// A model that computes the same, in the form that suits `device`.
pub fn adapt(mut model: Model, device: Device) -> Result<Model> {
    for signature in model.signatures.iter_mut().filter(|_| device == Device::Gpu) {
        signature.graph = for_gpu(std::mem::take(&mut signature.graph))?;
    }
    Ok(model)
}

fn for_gpu(graph: Graph) -> Result<Graph> {
    let mut graph = unroll::unroll(fit::widen(graph)?)?;
    graph.change_subgraphs(|inner, _| for_gpu(inner.clone()))?;
    let everywhere = rewritten(&graph, &FxHashSet::default())?;
    if everywhere.nodes().iter().all(|node| everywhere.gpu_refusal(node).is_none()) {
        return Ok(everywhere);
    }
    let where_it_pays = rewritten(&graph, &pieces::better_on_cpu(&everywhere))?;
    Ok(pieces::cheapest([where_it_pays, everywhere]))
}

/// Rewrites each node that the GPU declines, but for those that come from the `spared` nodes.
fn rewritten(graph: &Graph, spared: &FxHashSet<Name>) -> Result<Graph> {
    // The copies that protect tensors from the runtime are made here, so that they too get a form that the GPU takes.
    settled(fit::protect(with_own_outputs(settled(graph.clone(), spared)?)?)?, spared)
}

/// The GPU merges an operator with its only reader even where the result between them is an output, so that is copied.
fn with_own_outputs(graph: Graph) -> Result<Graph> {
    let on_gpu = graph.nodes().iter().filter(|node| graph.gpu_refusal(node).is_none());
    let read: FxHashSet<Value> = on_gpu.flat_map(|node| node.inputs.iter().copied()).collect();
    let (mut outputs, mut b) = (graph.outputs.clone(), Builder::resume(graph));
    for output in outputs.iter_mut().filter(|output| read.contains(output)) {
        let producer =
            b.producer(*output).filter(|node| b.gpu_refusal(node).is_none() && b[*output].dtype == DType::F32);
        if let Some(origin) = producer.map(|node| node.origin.clone()) {
            b.set_origin(origin);
            *output = views::copy(&mut b, *output)?;
        }
    }
    Ok(b.finish(outputs))
}

/// Emits `op` with a copy between it and each pad that it reads.
fn apart_from_pads(b: &mut Builder, op: &Op, inputs: &[Value]) -> Result<Values> {
    let operand = |&x: &Value| match b.producer(x).map(|node| &node.op) {
        Some(Op::Pad(_) | Op::PadV2(_)) => views::copy(b, x),
        _ => Ok(x),
    };
    let operands: Values = inputs.iter().map(operand).collect::<Result<_>>()?;
    b.emit_all(op.clone(), operands)
}

fn settled(mut graph: Graph, spared: &FxHashSet<Name>) -> Result<Graph> {
    for _ in 0..MOST_ROUNDS {
        let mut changed = false;
        graph = graph.rebuilt(&mut |b, node, inputs| {
            let shapes: Option<Vec<_>> = node.outputs.iter().map(|&output| graph[output].fixed_shape()).collect();
            let shapes = shapes.unwrap_or_default();
            if let (true, [shape]) = (node.op.is_reshape(), &shapes[..]) {
                return Ok([views::view(b, inputs[0], shape)?][..].into());
            }
            let is_wanted = !shapes.is_empty() && is_worth_rewriting(&graph, node, spared);
            let outputs = match is_wanted.then(|| graph.gpu_refusal(node)) {
                Some(Some(Refusal::MergedPad)) => Some(apart_from_pads(b, &node.op, inputs)?),
                Some(_) => rewrite(b, &node.op, inputs, &shapes)?,
                None => None,
            };
            changed |= outputs.is_some();
            outputs.map_or_else(|| b.emit_all(node.op.clone(), inputs), Ok)
        })?;
        if !changed {
            break;
        }
    }
    Ok(graph)
}

fn is_worth_rewriting(graph: &Graph, node: &Node, spared: &FxHashSet<Name>) -> bool {
    let is_wanted = match graph.gpu_refusal(node) {
        None | Some(Refusal::OpenDimension | Refusal::DType(_)) => false,
        // One of the delegates may take such a node as it is and misread it, so it is never spared.
        Some(Refusal::Unless(_) | Refusal::WrongUnless(_) | Refusal::MergedPad) => true,
        Some(_) => !spared.contains(&node.origin),
    };
    let tensors = || node.inputs.iter().chain(&node.outputs).filter(|&&at| at != Value::ABSENT).map(|&at| &graph[at]);
    is_wanted
        && node.op.effect() == Effect::Pure
        && node.op.subgraphs().next().is_none()
        && tensors().all(|tensor| tensor.element_count().known() != Some(0))
        && (graph[node.outputs[0]].dtype == DType::Bool || tensors().any(|tensor| tensor.dtype == DType::F32))
}

/// `shapes` are those of the outputs. `None` if no rewrite helps.
fn rewrite(b: &mut Builder, op: &Op, inputs: &[Value], shapes: &[Vec<usize>]) -> Result<Option<Values>> {
    if inputs.iter().all(|&input| b[input].constant.is_some()) {
        if shapes.iter().map(|shape| shape.iter().product::<usize>()).sum::<usize>() > MOST_STORED {
            return Ok(None);
        }
        let tensors: Vec<Tensor> = inputs.iter().filter_map(|&input| b[input].tensor().cloned()).collect();
        let results = crate::kernels::portably(|| op.semantics().run(&tensors))?;
        return Ok(Some(results.into_iter().map(|result| b.constant(result)).collect()));
    }
    let results = match op {
        Op::Unpack(_) | Op::Split(_) | Op::SplitV(_) => moves::split(b, op, inputs, shapes)?,
        Op::FullyConnected(_)
        | Op::BatchMatMul(_)
        | Op::Conv2D(_)
        | Op::DepthwiseConv2D(_)
        | Op::Conv3D(_)
        | Op::TransposeConv(_) => linear::rewrite(b, op, inputs, &shapes[0])?.map(|x| vec![x]),
        _ if op.spec().class == Class::Moves => moves::rewrite(b, op, inputs, &shapes[0])?.map(|x| vec![x]),
        _ => arithmetic::rewrite(b, op, inputs, &shapes[0])?.map(|x| vec![x]),
    };
    // A rewrite may leave its results in any shape.
    results.map(|all| all.into_iter().zip(shapes).map(|(x, shape)| views::view(b, x, shape)).collect()).transpose()
}
