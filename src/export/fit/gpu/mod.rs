//! Conversion for a GPU: operators that it declines are spelled with ones that it takes.
//!
//! If some operator must stay on the CPU, the spellings are kept only where they pay.

mod arithmetic;
mod linear;
mod moves;
mod pieces;
mod unroll;
mod views;

use anyhow::Result;
use rustc_hash::FxHashSet;

pub use self::pieces::{Piece, pieces};
use super::search::{self, Misfit, Spelling};
use super::{one, protect, widen};
use crate::ir::{Builder, Class, Effect, Graph, Name, Node, Op, Value, Values};
use crate::rewrite::{self, Pass, Step};
use crate::runtimes::{GPU, Objection, Target};
use crate::tensor::{DType, Tensor};

const SPELLINGS: &[Spelling] =
    &[apart_from_pads, stored, as_slices, with_plain_layers, with_plain_moves, with_plain_arithmetic];

/// The GPU computes nothing from constants alone, so results up to this many elements are stored in the file.
const MOST_STORED: i64 = 1 << 22;

/// A graph that computes the same, in the form that suits the GPU.
pub fn adapt(graph: Graph, target: &Target) -> Result<Graph> {
    let mut graph = unroll::unroll(widen(graph, target)?, target)?;
    graph.change_subgraphs(|inner, _| adapt(inner.clone(), target))?;
    let everywhere = rewritten(&graph, target, &FxHashSet::default())?;
    if everywhere.nodes().iter().all(|node| GPU.objection(&everywhere, node).is_none()) {
        return Ok(everywhere);
    }
    let where_it_pays = rewritten(&graph, target, &pieces::better_on_cpu(&everywhere))?;
    Ok(pieces::cheapest([where_it_pays, everywhere]))
}

/// Respells each node that the GPU declines, but for those that come from the `spared` nodes.
fn rewritten(graph: &Graph, target: &Target, spared: &FxHashSet<Name>) -> Result<Graph> {
    let mut adapting = Adapting { target, spared };
    let graph = with_own_outputs(rewrite::settle(graph.clone(), &mut adapting)?)?;
    // The copies that protect tensors from the runtime are made here, so that they too get a form that the GPU takes.
    rewrite::settle(protect(graph, target), &mut adapting)
}

/// The GPU merges an operator with its only reader even where the result between them is an output, so that is copied.
fn with_own_outputs(graph: Graph) -> Result<Graph> {
    let on_gpu = graph.nodes().iter().filter(|node| GPU.objection(&graph, node).is_none());
    let read: FxHashSet<Value> = on_gpu.flat_map(|node| node.inputs.iter().copied()).collect();
    let (mut outputs, mut b) = (graph.outputs.clone(), Builder::resume(graph));
    for output in outputs.iter_mut().filter(|output| read.contains(output)) {
        let producer =
            b.producer(*output).filter(|node| GPU.objection(&b, node).is_none() && b[*output].dtype == DType::F32);
        if let Some(origin) = producer.map(|node| node.origin.clone()) {
            b.set_origin(origin);
            *output = views::copy(&mut b, *output)?;
        }
    }
    Ok(b.finish(outputs))
}

struct Adapting<'a> {
    target: &'a Target,
    spared: &'a FxHashSet<Name>,
}

impl Pass for Adapting<'_> {
    fn begin(&mut self, _: &Graph) -> bool {
        true
    }

    fn step(&mut self, b: &mut Builder, graph: &Graph, node: &Node, inputs: &[Value]) -> Result<Step> {
        let shapes: Option<Vec<_>> = node.outputs.iter().map(|&output| graph[output].fixed_shape()).collect();
        let shapes = shapes.unwrap_or_default();
        if let (true, [shape]) = (node.op.is_reshape(), &shapes[..]) {
            return views::view(b, inputs[0], shape).map(|view| Step::Kept(one(view)));
        }
        let objection = GPU.objection(graph, node).filter(|&own| !shapes.is_empty() && self.answers(graph, node, own));
        if let Some(objection) = objection
            && let misfit =
                (Misfit { target: self.target, op: &node.op, inputs, results: &graph.facts(&node.outputs), objection })
            && let Some(outputs) = search::cheapest(b, &misfit, SPELLINGS)?
        {
            // A spelling may leave its results in any shape.
            let outputs = outputs.into_iter().zip(&shapes).map(|(x, shape)| views::view(b, x, shape));
            return outputs.collect::<Result<_>>().map(Step::Replaced);
        }
        b.emit_all(node.op.clone(), inputs).map(Step::Kept)
    }
}

impl Adapting<'_> {
    fn is_kept_from_delegates(&self, graph: &Graph, node: &Node) -> bool {
        matches!(node.inputs[..], [x] if graph[x].rank() == self.target.undelegated_rank(&node.op))
            && self.target.faults(&node.op).next().is_some()
    }

    /// Whether the objection is worth another spelling.
    fn answers(&self, graph: &Graph, node: &Node, objection: Objection) -> bool {
        let is_wanted = match objection {
            Objection::OpenDimension | Objection::DType(_) => false,
            // A guard gave it that rank, so that no delegate would take it.
            Objection::Rank(_) if self.is_kept_from_delegates(graph, node) => false,
            // One of the delegates may take such a node as it is and misread it, so it is never spared.
            Objection::Unless(_) | Objection::WrongUnless(_) | Objection::MergedPad => true,
            _ => !self.spared.contains(&node.origin),
        };
        let tensors = || node.inputs.iter().chain(&node.outputs).filter(|&&x| x != Value::ABSENT).map(|&x| &graph[x]);
        is_wanted
            && node.op.effect() == Effect::Pure
            && node.op.subgraphs().next().is_none()
            && tensors().all(|tensor| tensor.element_count().known() != Some(0))
            && (objection.is_wrong_answer()
                || graph[node.outputs[0]].dtype == DType::Bool
                || tensors().any(|tensor| tensor.dtype == DType::F32))
    }
}

/// The shapes of the results, if the operator computes them from data.
fn computed_shapes(b: &Builder, misfit: &Misfit) -> Option<Vec<Vec<usize>>> {
    let is_computed =
        misfit.objection != Objection::MergedPad && misfit.inputs.iter().any(|&x| b[x].constant.is_none());
    is_computed.then(|| misfit.results.iter().map(|result| result.fixed_shape()).collect())?
}

/// With a copy between the operator and each pad that it reads.
fn apart_from_pads(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let Objection::MergedPad = misfit.objection else { return Ok(None) };
    let operand = |&x: &Value| match b.producer(x).map(|node| &node.op) {
        Some(Op::Pad(_) | Op::PadV2(_)) => views::copy(b, x),
        _ => Ok(x),
    };
    let operands: Values = misfit.inputs.iter().map(operand).collect::<Result<_>>()?;
    b.emit_all(misfit.op.clone(), operands).map(Some)
}

fn stored(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let count: i64 = misfit.results.iter().filter_map(|result| result.element_count().known()).sum();
    if count > MOST_STORED || misfit.inputs.iter().any(|&x| b[x].constant.is_none()) {
        return Ok(None);
    }
    let tensors: Vec<Tensor> = misfit.inputs.iter().filter_map(|&x| b[x].tensor().cloned()).collect();
    let results = crate::kernels::portably(|| misfit.op.semantics().run(&tensors))?;
    Ok(Some(results.into_iter().map(|result| b.constant(result)).collect()))
}

fn is_split(op: &Op) -> bool {
    matches!(op, Op::Unpack(_) | Op::Split(_) | Op::SplitV(_))
}

fn as_slices(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let Some(shapes) = computed_shapes(b, misfit).filter(|_| is_split(misfit.op)) else { return Ok(None) };
    Ok(moves::split(b, misfit.op, misfit.inputs, &shapes)?.map(Values::from))
}

fn with_plain_layers(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let Some(shapes) = computed_shapes(b, misfit).filter(|_| misfit.op.is_layer()) else { return Ok(None) };
    Ok(linear::rewrite(b, misfit.op, misfit.inputs, &shapes[0])?.map(one))
}

fn with_plain_moves(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let is_move = misfit.op.spec().class == Class::Moves && !is_split(misfit.op);
    let Some(shapes) = computed_shapes(b, misfit).filter(|_| is_move) else { return Ok(None) };
    Ok(moves::rewrite(b, misfit.op, misfit.inputs, &shapes[0])?.map(one))
}

fn with_plain_arithmetic(b: &mut Builder, misfit: &Misfit) -> Result<Option<Values>> {
    let Some(shapes) = computed_shapes(b, misfit) else { return Ok(None) };
    Ok(arithmetic::rewrite(b, misfit.op, misfit.inputs, &shapes[0])?.map(one))
}
