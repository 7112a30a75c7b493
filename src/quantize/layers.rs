//! The integer forms of operators with weights: their scales, and biases that make up for the rounding.

use rayon::prelude::*;

use super::Reason;
use super::grid::Grid;
use super::integer::{Attempt, Converter, MOST_GAIN};
use super::weights::{self, Rounded, axis_first};
use crate::ir::tfl::SequenceLstm;
use crate::ir::{Constant, Facts, Node, Op, Value, Weighted};
use crate::kernels::{self, Quantization};
use crate::runtimes::INTEGER_KERNELS;
use crate::tensor::{DType, Tensor};

/// The dtype of a bias, and its greatest size.
fn bias_limit(input: Grid) -> (DType, f64) {
    INTEGER_KERNELS.biases[usize::from(input.dtype == DType::I16)]
}

fn bias_facts(bias: &[f32], input: Grid, weights: &Rounded) -> Attempt<Facts> {
    let (scales, (dtype, most)): (Vec<f32>, _) =
        (weights.scales.iter().map(|scale| scale * input.scale).collect(), bias_limit(input));
    let steps = bias.iter().zip(scales.iter().cycle()).map(|(&bias, &scale)| f64::from(bias) / f64::from(scale));
    let steps: Vec<f64> = steps.map(f64::round).collect();
    let fits = scales.iter().all(|scale| scale.is_normal()) && steps.iter().all(|steps| steps.abs() < 1.5 * most);
    let integers = kernels::from_floats(dtype, &[bias.len()], steps).ok().filter(|_| fits).ok_or(Reason::NoRange)?;
    Ok(Facts::from(Constant::from(integers)).quantized(Quantization::symmetric(scales, 0)))
}

/// What rounding the weights adds to each output on average, given the mean of each channel of the input.
fn drift(op: &Op, weights: &Constant, rounded: &Rounded, axis: usize, means: &[f32]) -> Option<Vec<f32>> {
    let order = axis_first(weights.shape().len(), axis);
    let rows = |constant: &Constant| kernels::transpose(constant.tensor(), &order).ok();
    let (reals, integers) = (rows(weights)?, rows(&rounded.integers)?);
    let (outputs, depth) = (reals.shape()[0], if axis == 0 { *reals.shape().last()? } else { 1 });
    // A group of outputs reads a run of the channels. A flattened input repeats them instead.
    let (run, row_len) = (depth.min(means.len()), reals.len() / outputs);
    let groups = means.len().checked_div(run).filter(|groups| outputs % groups == 0 && row_len % run == 0)?;
    let share = match op {
        Op::FullyConnected(_) if groups > 1 => return None,
        Op::TransposeConv(op) => 1.0 / (op.stride_h as f32 * op.stride_w as f32),
        _ => 1.0,
    };
    let (reals, integers) = (reals.values::<f32>().ok()?, integers.values::<i8>().ok()?);
    let of_row = |(row, (reals, integers)): (usize, (&[f32], &[i8]))| {
        let (scale, means) = (rounded.scale(row), &means[row / (outputs / groups) * run..][..run]);
        let taps = reals.chunks_exact(run).zip(integers.chunks_exact(run));
        let terms = taps.flat_map(|(reals, integers)| reals.iter().zip(integers).zip(means));
        share * terms.map(|((real, &integer), mean)| (f32::from(integer) * scale - real) * mean).sum::<f32>()
    };
    Some(reals.par_chunks_exact(row_len).zip(integers.par_chunks_exact(row_len)).enumerate().map(of_row).collect())
}

impl Converter<'_> {
    fn constant(&self, value: Value) -> Attempt<Constant> {
        self.old[value].constant.clone().filter(|constant| !constant.is_empty()).ok_or(Reason::Operands)
    }

    /// Zeros where there is no bias.
    fn bias(&self, value: Value, outputs: usize) -> Attempt<Vec<f32>> {
        let mut bias =
            self.old[value].tensor().and_then(|bias| bias.values().ok()).ok_or(Reason::Operands)?.into_owned();
        bias.resize(outputs, 0.0);
        Ok(bias)
    }

    /// Takes from `bias` what rounding `weights` adds on average, when they meet `input`.
    fn correct(&self, bias: &mut [f32], op: &Op, input: Value, weights: &Constant, rounded: &Rounded) {
        let axis = op.weighted().map_or(0, |layer| layer.axis);
        let drift = self.plan.seen(input).and_then(|seen| drift(op, weights, rounded, axis, &seen.channel_means()));
        bias.iter_mut().zip(drift.unwrap_or_default()).for_each(|(bias, drift)| *bias -= drift);
    }

    pub fn layer(&mut self, node: &Node, layer: Weighted) -> Attempt<()> {
        let mut node = node.clone();
        node.inputs.resize(layer.bias + 1, Value::ABSENT);
        let [x, old_weights, old_bias] = [layer.input, Weighted::WEIGHTS, layer.bias].map(|at| node.inputs[at]);
        let (weights, input, output) = (self.constant(old_weights)?, self.grid(x)?, self.grid(node.outputs[0])?);
        let mut bias = self.bias(old_bias, weights.shape()[layer.axis])?;
        let mut rounded = self.weights.rounded(&weights, Some(layer.axis)).ok_or(Reason::NoRange)?;
        // A filter that is all but zero would leave its bias no room.
        let most = bias_limit(input).1 as f32;
        let least =
            bias.iter().map(|bias| (bias.abs() / most).max(output.scale * INTEGER_KERNELS.gain.start) / input.scale);
        let least: Vec<f32> = least.collect();
        if least.iter().enumerate().any(|(at, &least)| rounded.scale(at) < least) {
            rounded = weights::round(&weights, Some(layer.axis), &least, 0.0).ok_or(Reason::NoRange)?;
        }
        self.correct(&mut bias, &node.op, x, &weights, &rounded);
        let bias = bias_facts(&bias, input, &rounded)?;
        let output = output.at_least(input.scale * rounded.scales.iter().copied().fold(0.0, f32::max) / MOST_GAIN);
        node.inputs[layer.input] = self.form(x, Some(input));
        node.inputs[Weighted::WEIGHTS] = self.add_like(old_weights, rounded.facts());
        node.inputs[layer.bias] = self.add_like(old_bias, bias);
        self.add_on(node, output);
        Ok(())
    }

    /// The output is fed back, so its grid is its own whoever reads it. The cell is int16, in steps of a power of two.
    pub fn lstm(&mut self, old: &Node) -> Attempt<()> {
        let (x, y, mut node) = (old.inputs[0], old.outputs[0], old.clone());
        let fitted = self.plan.seen(y).and_then(|seen| Grid::fitting(seen, None, self.plan.dtype));
        let (input, output) = (self.grid(x)?, fitted.ok_or(Reason::NoRange)?);
        let cells = self.plan.seen(old.inputs[SequenceLstm::STATES.end - 1]).and_then(|seen| seen.range());
        let [low, high] = cells.ok_or(Reason::NoRange)?;
        let holds = |bits: &i32, margin: f32| (1 << bits) as f32 >= margin * high.max(-low);
        let bits = [2.0, 1.0]
            .into_iter()
            .find_map(|margin| INTEGER_KERNELS.cell_bits.clone().find(|bits| holds(bits, margin)));
        let cell = Grid::of_steps((1 << bits.ok_or(Reason::Operands)?) as f32 / 32768.0, 0, DType::I16);
        for gate in 0..SequenceLstm::BIASES.len() {
            let bias_at = SequenceLstm::BIASES.start + gate;
            let mut bias = self.bias(old.inputs[bias_at], self.constant(old.inputs[1])?.shape()[0])?;
            for (first, source) in [(SequenceLstm::STATE_WEIGHTS.start, y), (SequenceLstm::INPUT_WEIGHTS.start, x)] {
                let weights = self.constant(old.inputs[first + gate])?;
                let rounded = self.weights.rounded(&weights, None).ok_or(Reason::NoRange)?;
                self.correct(&mut bias, &old.op, source, &weights, &rounded);
                node.inputs[first + gate] = self.add_like(old.inputs[first + gate], rounded.facts());
                if source == x {
                    node.inputs[bias_at] = self.add_like(old.inputs[bias_at], bias_facts(&bias, input, &rounded)?);
                }
            }
        }
        for (at, grid) in SequenceLstm::STATES.zip([output, cell]) {
            let clearing = self.old.producer(old.inputs[at]).filter(|node| matches!(node.op, Op::Fill(_)));
            let (fill, zero) = clearing.zip(grid.constant(&Tensor::scalar(0f32)).ok()).ok_or(Reason::Operands)?;
            let (operands, state) =
                ([fill.inputs[0], self.graph.add_value(zero)], grid.variable(&self.old[old.inputs[at]]));
            node.inputs[at] = self.graph.add_operator(fill.op.clone(), &operands, state, &old.origin);
        }
        node.inputs[0] = self.form(x, Some(input));
        self.add_on(node, output);
        Ok(())
    }
}
