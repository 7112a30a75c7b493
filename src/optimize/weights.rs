//! Layers with weights, and the scales and shifts that fold into them.

use super::layer_norm::is_normalized;
use super::matching::{is_plain, replacing};
use super::rewriter::{Rewriter, Site};
use crate::ir::{Activation, Dim, Op, Value, matrix_swap, tfl};
use crate::tensor::Tensor;

/// Weights of more elements than this that several layers read are not copied for the sake of one operator.
const MOST_COPIED: usize = 1 << 14;
const WEIGHTS: usize = 1;

/// A convolution or fully connected layer, taken apart so that it can be changed and emitted again.
struct Layer {
    op: Op,
    inputs: Vec<Value>,
    bias_at: usize,
    /// The axis of the weights that runs over the outputs.
    output_axis: usize,
    outputs: usize,
}

impl Layer {
    fn of(r: &Rewriter, op: &Op, inputs: &[Value]) -> Option<Self> {
        let (bias_at, output_axis) = match op {
            Op::FullyConnected(_) | Op::Conv2D(_) => (2, 0),
            Op::DepthwiseConv2D(_) => (2, 3),
            Op::TransposeConv(_) => (3, 0),
            _ => return None,
        };
        let (mut inputs, outputs) = (inputs.to_vec(), r[inputs[WEIGHTS]].shape[output_axis].known()? as usize);
        inputs.resize(bias_at + 1, Value::ABSENT);
        r[inputs[bias_at]].constant.as_ref()?;
        Some(Self { op: op.clone(), inputs, bias_at, output_axis, outputs })
    }

    /// The layer that gives `value`, if it has no activation and nothing else reads that.
    fn behind(r: &Rewriter, value: Value) -> Option<Self> {
        let node = r.sole_producer(value).filter(|node| is_plain(&node.op))?;
        Self::of(r, &node.op, &node.inputs)
    }

    fn may_change_weights(&self, r: &Rewriter) -> bool {
        let weights = self.inputs[WEIGHTS];
        r[weights].constant.as_ref().is_some_and(|constant| r.uses(weights) <= 1 || constant.len() <= MOST_COPIED)
    }

    fn scale_weights(&mut self, r: &mut Rewriter, axis: usize, factors: &[f32]) -> Option<()> {
        let scaled = r[self.inputs[WEIGHTS]]
            .constant
            .as_ref()
            .filter(|_| self.may_change_weights(r))?
            .scaled(axis, factors)
            .ok()?;
        self.inputs[WEIGHTS] = r.builder.constant(scaled);
        Some(())
    }

    /// Combines each element of the bias with its one of `values`, which may also be a single one.
    fn update_bias(&mut self, r: &mut Rewriter, values: &[f32], combine: fn(f32, f32) -> f32) -> Option<()> {
        let mut bias = r[self.inputs[self.bias_at]].tensor()?.values::<f32>().ok()?.into_owned();
        bias.resize(self.outputs, 0.0);
        bias.iter_mut().zip(values.iter().cycle()).for_each(|(bias, &value)| *bias = combine(*bias, value));
        self.inputs[self.bias_at] = r.builder.constant(Tensor::vector(bias));
        Some(())
    }

    fn emit(mut self, r: &mut Rewriter, activation: Activation) -> Option<Value> {
        *self.op.activation_mut()? = activation;
        r.emit(self.op, self.inputs)
    }
}

/// matmul(x, constant) => FULLY_CONNECTED.
pub fn use_fully_connected(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::BatchMatMul(op), &[x, matrix]) = (site.op, site.inputs) else { return None };
    let constant =
        r[matrix].constant.as_ref().filter(|constant| constant.dtype().is_float() && !constant.is_empty())?;
    let weights =
        constant.reshaped(constant.shape().last_chunk::<2>()?).ok().filter(|_| r[matrix].rank() <= r[x].rank())?;
    let weights = r.builder.constant(if op.adj_y { weights } else { weights.transposed(&[1, 0]) });
    r.expect_uses(weights, r.uses(matrix));
    let x = if op.adj_x { r.transposed(x, &matrix_swap(r[x].rank()))? } else { x };
    r.emit(tfl::FullyConnected { keep_num_dims: r[x].rank() > 2, ..Default::default() }, [x, weights, Value::ABSENT])
}

/// A convolution with one group for each channel => DEPTHWISE_CONV_2D.
pub fn use_depthwise(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Conv2D(op), &[x, filter, bias]) = (site.op, site.inputs) else { return None };
    let channels = r[x].shape[3].known().filter(|&channels| channels > 1 && r[filter].shape[3] == Dim::ONE)?;
    let tfl::Conv2D { padding, stride_w, stride_h, activation, dilation_w, dilation_h } = *op;
    let depth_multiplier = (r[filter].shape[0].known()? / channels) as i32;
    let filter = r.transposed(filter, &[3, 1, 2, 0])?;
    r.emit(
        tfl::DepthwiseConv2D { padding, stride_w, stride_h, depth_multiplier, activation, dilation_w, dilation_h },
        [x, filter, bias],
    )
}

/// layer(x) + c => layer(x), with c in the bias.
pub fn fold_following_shift(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (Op::Add(op), &[y, shift]) = (site.op, site.inputs) else { return None };
    let mut layer = Layer::behind(r, y)?;
    layer.update_bias(r, &r.channel_values(shift, y, layer.outputs)?, |bias, shift| bias + shift)?;
    layer.emit(r, op.activation)
}

/// The factors by which `op` scales the last `channels` elements of its first operand.
fn factors(r: &Rewriter, op: &Op, inputs: &[Value], channels: usize) -> Option<Vec<f32>> {
    let values = matches!(op, Op::Mul(_) | Op::Div(_)).then(|| r.channel_values(inputs[1], inputs[0], channels))??;
    let factors: Vec<f32> =
        values.into_iter().map(|value| if matches!(op, Op::Div(_)) { 1.0 / value } else { value }).collect();
    // An extreme factor could take the weights out of float32's range, though the results are within it.
    factors.iter().all(|factor| *factor == 0.0 || (1e-20..1e20).contains(&factor.abs())).then_some(factors)
}

/// layer(x) * c => layer(x), with c in the weights and the bias.
pub fn fold_following_scale(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let mut layer = matches!(site.op, Op::Mul(_) | Op::Div(_)).then(|| Layer::behind(r, site.inputs[0]))??;
    let factors = factors(r, site.op, site.inputs, layer.outputs)?;
    layer.scale_weights(r, layer.output_axis, &factors)?;
    if layer.inputs[layer.bias_at] != Value::ABSENT {
        layer.update_bias(r, &factors, |bias, factor| bias * factor)?;
    }
    layer.emit(r, site.op.activation()?)
}

/// A layer in which each output reads every channel of the input, and the number of those.
fn dense_layer(r: &Rewriter, site: &Site) -> Option<(Layer, usize)> {
    let layer =
        matches!(site.op, Op::FullyConnected(_) | Op::Conv2D(_)).then(|| Layer::of(r, site.op, site.inputs))??;
    let channels = r[site.inputs[0]].shape.last()?.known()?;
    (r[site.inputs[WEIGHTS]].shape.last()?.known()? == channels && layer.may_change_weights(r))
        .then_some((layer, channels as usize))
}

/// layer(x * c) => layer(x), with c in the weights.
pub fn fold_preceding_scale(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (mut layer, channels) = dense_layer(r, site)?;
    let scaling = r.plain_producer(site.inputs[0], |_| r.only_dense_layers_read(site.inputs[0]))?;
    let factors = factors(r, &scaling.op, &scaling.inputs, channels)?;
    layer.inputs[0] = scaling.inputs[0];
    layer.scale_weights(r, r[site.inputs[WEIGHTS]].rank() - 1, &factors)?;
    layer.emit(r, site.op.activation()?)
}

/// layer(x + c) => layer(x), with the layer's answer to c in the bias. Only after a normalization is x known to be
/// of a size that c does not drown.
pub fn fold_preceding_shift(r: &mut Rewriter, site: &Site) -> Option<Value> {
    let (mut layer, channels) = dense_layer(r, site).filter(|_| matches!(site.op, Op::FullyConnected(_)))?;
    let shifting =
        r.plain_producer(site.inputs[0], |op| matches!(op, Op::Add(_)) && r.only_dense_layers_read(site.inputs[0]))?;
    let (x, shifts) = (shifting.inputs[0], r.channel_values(shifting.inputs[1], shifting.inputs[0], channels)?);
    let scaling = r.plain_producer(x, |op| matches!(op, Op::Mul(_)));
    if !is_normalized(r, x)
        && !scaling.is_some_and(|node| is_normalized(r, node.inputs[0]) && r[node.inputs[1]].constant.is_some())
    {
        return None;
    }
    let shifts: Vec<f32> = shifts.into_iter().cycle().take(channels).collect();
    let answer = r[site.inputs[WEIGHTS]].constant.as_ref()?.times_vector(&shifts).ok()?;
    layer.update_bias(r, &answer, |bias, shift| bias + shift)?;
    layer.inputs[0] = x;
    layer.emit(r, site.op.activation()?)
}

/// matmul(layer(x), y) * c => matmul(layer(x) * c, y) for a single c, as in attention.
pub fn move_scale_before_product(r: &mut Rewriter, site: &Site) -> Option<Value> {
    factors(r, site.op, site.inputs, 1).filter(|_| is_plain(site.op) && r[site.inputs[1]].rank() == 0)?;
    let product = r.sole_plain_producer(site.inputs[0], |op| matches!(op, Op::BatchMatMul(_)))?.clone();
    let leads_to_layer = |&operand: &Value| {
        let moved = |&value: &Value| {
            Some(r.sole_plain_producer(value, |op| op.is_reshape() || matches!(op, Op::Transpose(_)))?.inputs[0])
        };
        let start = std::iter::successors(Some(operand), moved).take(4).last();
        start.and_then(|start| Layer::behind(r, start)).is_some_and(|layer| layer.may_change_weights(r))
    };
    let at = product.inputs.iter().position(leads_to_layer)?;
    let scaled = r.emit(site.op.clone(), replacing(site.inputs, 0, product.inputs[at]))?;
    r.emit(product.op, replacing(&product.inputs, at, scaled))
}
