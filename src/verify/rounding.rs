//! Looks for a fault that hides within the tolerance of a quantized file whose float graph is unknown.
//!
//! The file's twin computes in float from the same weights, so only their rounding should part it from the model.
//! What that can do is seen by moving each weight by half a step.

use anyhow::Result;
use fastrand::Rng;

use super::deviation::Deviation;
use crate::engine::Device;
use crate::ir::{Class, Constant, Effect, Facts, Graph, Node, Op, Scales, Value, tfl};
use crate::kernels;
use crate::tensor::{DType, Tensor};

/// A smaller error is always taken for rounding.
pub const LEAST_JUDGED: f64 = 0.01;
/// So is one up to this many times what moving the weights does.
const WEIGHTS_MARGIN: f64 = 3.0;
/// And one up to this many times the gap between file and twin: the model may itself round or cut off its tensors.
const ACTIVATIONS_MARGIN: f64 = 1.5;

/// One call on both sides.
#[derive(Clone, Debug)]
pub struct Call {
    pub inputs: Vec<Tensor>,
    pub answers: Vec<Tensor>,
    pub results: Vec<Tensor>,
}

pub struct Excess {
    pub output: usize,
    pub error: f64,
    pub allowed: f64,
}

/// The first output whose error rounding does not explain. None is judged if a choice in the graph may turn on rounding.
pub fn find_excess(graph: &Graph, calls: &[Call]) -> Result<Option<Excess>> {
    if graph.nodes().iter().any(|node| may_jump(graph, node)) {
        return Ok(None);
    }
    let plain = twin(graph, 0.0)?;
    let moved = twin(graph, 0.5)?;
    let mut engine = Device::Cpu.engine()?;
    let mut gaps = vec![<[Deviation; 3]>::default(); graph.outputs.len()];
    for call in calls {
        let Ok(plain) = engine.call(&plain, &call.inputs, None) else { return Ok(None) };
        let Ok(moved) = engine.call(&moved, &call.inputs, None) else { return Ok(None) };
        for (at, [model, weights, activations]) in gaps.iter_mut().enumerate() {
            model.add(&call.answers[at], &plain[at])?;
            weights.add(&plain[at], &moved[at])?;
            activations.add(&plain[at], &call.results[at])?;
        }
    }
    let excess = |(output, [model, weights, activations]): (usize, &[Deviation; 3])| {
        let allowed = (WEIGHTS_MARGIN * weights.error()).max(ACTIVATIONS_MARGIN * activations.error()) + LEAST_JUDGED;
        (model.error() > allowed).then(|| Excess { output, error: model.error(), allowed })
    };
    Ok(gaps.iter().enumerate().find_map(excess))
}

fn may_jump(graph: &Graph, node: &Node) -> bool {
    let spec = node.op.spec();
    let is_real = |value: &Value| graph[*value].of_reals().dtype.is_float();
    let is_rounded = |value: &Value| graph[*value].constant.is_some() && graph[*value].quantization.is_some();
    match node.op {
        Op::Shape(_) | Op::Rank(_) => false,
        Op::Floor(_) | Op::Ceil(_) | Op::Round(_) | Op::Sign(_) | Op::FloorDiv(_) | Op::FloorMod(_) => true,
        _ if node.op.effect() != Effect::Pure || node.op.subgraphs().next().is_some() => true,
        // A bound that shares its operand's range may have been cut off by more than a step.
        _ if spec.scales == Scales::Picks && spec.class != Class::Moves => node.inputs.iter().any(is_rounded),
        _ => spec.scales == Scales::Recurrent || node.inputs.iter().any(is_real) && !node.outputs.iter().all(is_real),
    }
}

/// The graph in float, with each rounded constant moved up or down by `steps`.
fn twin(graph: &Graph, steps: f32) -> Result<Graph> {
    let mut twin = graph.without_nodes();
    let mut reals: Vec<Option<Value>> = vec![None; graph.value_count()];
    let mut rng = Rng::with_seed(0);
    for node in graph.nodes() {
        let mut node = node.clone();
        let converts = matches!(node.op, Op::Quantize(_) | Op::Dequantize(_));
        for value in node.inputs.iter_mut().chain(&mut node.outputs) {
            let facts = &graph[*value];
            let is_halved = converts && facts.dtype == DType::F16 && facts.constant.is_some();
            if reals[value.index()].is_none() && (facts.quantization.is_some() || is_halved) {
                let real = match facts.tensor() {
                    Some(stored) => Constant::from(moved(facts, stored, steps, &mut rng)?).into(),
                    None => facts.of_reals().into(),
                };
                reals[value.index()] = Some(twin.add_value(real));
            }
            *value = reals[value.index()].unwrap_or(*value);
        }
        if converts {
            node.op = tfl::Cast { from: twin[node.inputs[0]].dtype, to: DType::F32 }.into();
        }
        twin.add_node(node);
    }
    Ok(twin)
}

fn moved(facts: &Facts, stored: &Tensor, steps: f32, rng: &mut Rng) -> Result<Tensor> {
    let mut reals = kernels::cast(&facts.real(stored)?, DType::F32)?.values::<f32>()?.into_owned();
    let scaling = facts.quantization.as_ref().map(|own| own.run_in(stored.shape()).map(|run| (&own.scales, run)));
    let scaling = scaling.transpose()?;
    for (at, real) in reals.iter_mut().enumerate() {
        let step = match scaling {
            Some((scales, run)) => scales[at / run % scales.len()],
            None => (real.abs() * half::f16::EPSILON.to_f32()).max(half::f16::MIN_POSITIVE_SUBNORMAL.to_f32()),
        };
        *real += step * if rng.bool() { steps } else { -steps };
    }
    Ok(Tensor::new(stored.shape(), reals))
}
