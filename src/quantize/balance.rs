//! Evens out the channels of tensors between layers, since all the channels of one share a scale.
//!
//! A layer multiplies each of its output channels by a factor, and the layers that read it divide by that.
//! What lies between must pass a positive factor on, channel by channel, as RELU, pools and sums do.

use anyhow::Result;

use super::Options;
use super::statistics::Seen;
use crate::ir::{Activation, Constant, Graph, Node, Op, Value, Weighted};
use crate::tensor::{DType, axis_index};

/// Going the whole way would cost the readers' weights more precision than the last of it gains.
const STRENGTH: f32 = 0.75;
/// A raised channel stays this far inside the range, since later inputs may exceed what calibration met.
const HEADROOM: f32 = 0.85;
/// A channel that the samples hardly stirred may be stirred by other inputs.
const MOST_FACTOR: f32 = 8.0;
/// Fewer values than this say too little about a channel.
const FEWEST_ROWS: u64 = 64;

/// Sets of tensors that must have the same factors. Those in the set of [`Value::ABSENT`] must stay as they are.
pub struct Regions(Vec<usize>);

impl Regions {
    pub fn of(graph: &Graph, options: &Options) -> Self {
        let (mut regions, uses) = (Self((0..graph.value_count()).collect()), graph.use_counts());
        let mut fixed: Vec<Value> = [&graph.inputs[..], &graph.outputs].concat();
        for node in graph.nodes() {
            let is_free = !options.spares(graph, node)
                && node.op.activation().is_none_or(|own| matches!(own, Activation::None | Activation::Relu));
            match (node.op.weighted(), passed_on(graph, node).filter(|_| is_free)) {
                (Some(layer), _) if !options.spares(graph, node) && may_scale(graph, node, layer, &uses) => {
                    fixed.extend((!reads_each_channel_once(graph, node, layer)).then_some(node.inputs[layer.input]));
                    fixed.extend((!is_free).then_some(node.outputs[0]));
                }
                (_, Some(operands)) => operands.iter().for_each(|&operand| regions.join(operand, node.outputs[0])),
                _ if matches!(node.op, Op::Shape(_)) => {}
                _ => fixed.extend(node.inputs.iter().chain(&node.outputs)),
            }
        }
        fixed.into_iter().for_each(|value| regions.join(value, Value::ABSENT));
        // Each leader is lower than its members, so one sweep points all at their first.
        (0..graph.value_count()).for_each(|at| regions.0[at] = regions.0[regions.0[at]]);
        regions
    }

    fn leader(&mut self, mut at: usize) -> usize {
        while self.0[at] != at {
            self.0[at] = self.0[self.0[at]];
            at = self.0[at];
        }
        at
    }

    fn join(&mut self, a: Value, b: Value) {
        let (a, b) = (self.leader(a.index()), self.leader(b.index()));
        self.0[a.max(b)] = a.min(b);
    }

    fn of_value(&self, value: Value) -> Option<usize> {
        Some(self.0[value.index()]).filter(|&region| region != Value::ABSENT.index())
    }

    pub fn any_is_free(&self, graph: &Graph) -> bool {
        graph.nodes().iter().any(|node| node.op.weighted().is_some() && self.of_value(node.outputs[0]).is_some())
    }

    /// For each region, one factor for each channel, or none.
    fn factors(&self, graph: &Graph, seen: &[Seen]) -> Vec<Vec<f32>> {
        // The largest share of its tensor's range that a channel fills anywhere in the region.
        let (mut shares, mut rows) = (vec![Vec::new(); self.0.len()], vec![0; self.0.len()]);
        for &output in graph.nodes().iter().flat_map(|node| &node.outputs) {
            let (seen, region) = (&seen[output.index()], self.of_value(output));
            let Some((region, [low, high])) = region.zip(seen.range().filter(|[low, high]| low < high)) else {
                continue;
            };
            shares[region].resize(seen.channel_peaks().len(), 0f32);
            for (share, peak) in shares[region].iter_mut().zip(seen.channel_peaks()) {
                *share = share.max(peak / high.max(-low));
            }
            rows[region] = seen.rows().max(rows[region]);
        }
        let factor = |share: f32| (HEADROOM * libm::powf(share, -STRENGTH)).clamp(1.0, MOST_FACTOR);
        let factors =
            |(shares, rows): (Vec<f32>, u64)| shares.into_iter().filter(|_| rows >= FEWEST_ROWS).map(factor).collect();
        shares.into_iter().zip(rows).map(factors).collect()
    }

    /// A graph with the same outputs. `seen` must be the same on every processor, since it changes the weights.
    pub fn balance(&self, graph: &Graph, seen: &[Seen]) -> Result<Graph> {
        let (factors, mut balanced) = (self.factors(graph, seen), graph.without_nodes());
        let factors_of =
            |value: Value| self.of_value(value).map(|region| &factors[region]).filter(|own| !own.is_empty());
        for mut node in graph.nodes().iter().cloned() {
            let after = node.outputs.first().and_then(|&output| factors_of(output));
            if let Some(layer) = node.op.weighted() {
                let before = factors_of(node.inputs[layer.input]);
                let mut scale = |at: usize, axis: Option<usize>, factors: &[f32]| {
                    let Some(operand) = node.inputs.get_mut(at).filter(|at| **at != Value::ABSENT) else {
                        return Ok(());
                    };
                    if let Some(constant) = &balanced[*operand].constant {
                        let scaled: Constant = constant.scaled(axis.unwrap_or(constant.shape().len() - 1), factors)?;
                        *operand = balanced.add_value(scaled.into());
                    }
                    anyhow::Ok(())
                };
                if let Some(factors) = before {
                    scale(Weighted::WEIGHTS, None, &Vec::from_iter(factors.iter().map(|factor| 1.0 / factor)))?;
                }
                if let Some(factors) = after {
                    scale(Weighted::WEIGHTS, Some(layer.axis), factors).and(scale(layer.bias, None, factors))?;
                }
            }
            balanced.add_node(node);
        }
        Ok(balanced)
    }
}

/// Whether the weights and the bias are constants that can change without a copy being left for another reader.
fn may_scale(graph: &Graph, node: &Node, layer: Weighted, uses: &[u32]) -> bool {
    let weights = node.inputs[Weighted::WEIGHTS];
    let is_plain =
        |constant: &Constant| constant.dtype() == DType::F32 && constant.steps().is_none() && !constant.is_empty();
    graph[weights].constant.as_ref().is_some_and(is_plain)
        && uses[weights.index()] == 1
        && node.inputs.get(layer.bias).is_none_or(|&bias| graph[bias].constant.is_some())
}

/// Whether the last axis of the weights runs over the channels of the input.
fn reads_each_channel_once(graph: &Graph, node: &Node, layer: Weighted) -> bool {
    let input = &graph[node.inputs[layer.input]];
    input.constant.is_none() && input.shape.last() == graph[node.inputs[Weighted::WEIGHTS]].shape.last()
}

/// The operands whose factors become those of the output.
fn passed_on<'a>(graph: &Graph, node: &'a Node) -> Option<&'a [Value]> {
    let last_axis = graph[*node.inputs.first()?].rank().checked_sub(1)?;
    let axes = || node.inputs.get(1).and_then(|&axes| graph[axes].ints());
    let is_last = |&axis: &i64| axis_index(axis, last_axis + 1).ok() == Some(last_axis);
    let count = match node.op {
        Op::Add(_) | Op::Sub(_) => 2,
        Op::Relu(_) | Op::LeakyRelu(_) | Op::Prelu(_) | Op::MaxPool2D(_) | Op::AveragePool2D(_) => 1,
        Op::Pad(_) | Op::MirrorPad(_) | Op::ResizeBilinear(_) | Op::ResizeNearestNeighbor(_) | Op::Reshape(_) => 1,
        Op::Mean(_) | Op::Sum(_) | Op::ReduceMax(_) if !axes()?.iter().any(is_last) => 1,
        Op::Transpose(_) if is_last(axes()?.last()?) => 1,
        _ => return None,
    };
    let channels = |value: Value| graph[value].shape.last()?.known().filter(|_| graph[value].constant.is_none());
    let (operands, others) = node.inputs.split_at(count);
    let keeps_channels =
        channels(node.outputs[0]).is_some_and(|own| operands.iter().all(|&at| channels(at) == Some(own)));
    let others_are_fixed =
        others.iter().all(|&other| graph[other].constant.is_some() || graph[other].dtype != DType::F32);
    (keeps_channels && others_are_fixed && graph[node.outputs[0]].dtype == DType::F32).then_some(operands)
}
